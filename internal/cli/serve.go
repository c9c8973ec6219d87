package cli

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/signal"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/internal/serve"
)

// minToken is the length of the shortest bearer token. Nothing slows a guesser down.
const minToken = 16

type serveFlags struct {
	socket, listen, tokenFile, certFile, keyFile string
	private                                      bool
}

func newServe(s *store) *cobra.Command {
	var f serveFlags
	cmd := &cobra.Command{
		Use:   "serve",
		Short: "Offer the store's locks over HTTP, to programs in other languages",
		Example: `  anylock serve --url redis://localhost --socket ~/anylock.sock &
  curl --unix-socket ~/anylock.sock localhost/v1/lock -d '{"name": "report"}'`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if f.private {
				return servePrivately(cmd, s)
			}
			ctx, stop := signal.NotifyContext(cmd.Context(), os.Interrupt, syscall.SIGTERM)
			defer stop()
			return s.with(ctx, func(client *anylock.Client) error { return f.serve(ctx, client) })
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&f.socket, "socket", "", "listen on the Unix socket at `PATH` (default anylock.sock in $XDG_RUNTIME_DIR, or in your state folder)")
	flags.StringVar(&f.listen, "listen", "", "listen on TCP at `HOST:PORT`; it needs --token-file, and beyond loopback TLS")
	flags.StringVar(&f.tokenFile, "token-file", "", "demand the bearer token in `FILE`")
	flags.StringVar(&f.certFile, "tls-cert", "", "use TLS, with the PEM certificate in `FILE`")
	flags.StringVar(&f.keyFile, "tls-key", "", "the certificate's key, in `FILE`")
	flags.BoolVar(&f.private, "private", false, "serve the parent process: print a new socket's path, and stop when stdin closes")
	cmd.MarkFlagsRequiredTogether("tls-cert", "tls-key")
	cmd.MarkFlagsMutuallyExclusive("socket", "listen", "private")
	cmd.MarkFlagsMutuallyExclusive("private", "token-file")
	cmd.MarkFlagsMutuallyExclusive("private", "tls-cert")
	return cmd
}

func (f serveFlags) serve(ctx context.Context, client *anylock.Client) error {
	token, err := f.token()
	if err != nil {
		return err
	}
	open := f.listenOnSocket
	if f.listen != "" {
		open = f.listenOnTCP
	}
	listener, address, err := open()
	if err != nil {
		return err
	}
	server := serve.New(client, token)
	say("serving on %s", word(address))
	go func() {
		if err := client.Ping(ctx); err != nil && ctx.Err() == nil {
			say("warning: %s", message(err))
		}
	}()
	if err := server.Serve(ctx, listener); err != nil {
		return exit{code: exitIO, err: err}
	}
	return nil
}

func (f serveFlags) token() (string, error) {
	if f.tokenFile == "" {
		return "", nil
	}
	content, err := os.ReadFile(f.tokenFile)
	if err != nil {
		return "", fmt.Errorf("--token-file: %w", err)
	}
	token := strings.TrimSpace(strings.TrimPrefix(string(content), "\ufeff"))
	if len(token) < minToken || strings.ContainsFunc(token, func(r rune) bool { return r <= ' ' || r > '~' }) {
		return "", fmt.Errorf("--token-file must hold one word of at least %d ASCII characters; make one with: openssl rand -hex 16", minToken)
	}
	return token, nil
}

func (f serveFlags) listenOnSocket() (_ net.Listener, path string, err error) {
	if f.certFile != "" {
		return nil, "", errors.New("--tls-cert is for --listen")
	}
	path = f.socket
	if path == "" {
		folder := os.Getenv("XDG_RUNTIME_DIR")
		if !filepath.IsAbs(folder) {
			if folder, err = stateFolder(); err != nil {
				return nil, "", fmt.Errorf("give --socket, since there is no state folder: %w", err)
			}
		}
		path = filepath.Join(folder, "anylock.sock")
	}
	listener, err := serve.ListenSocket(path)
	if err != nil {
		return nil, "", exit{code: exitIO, err: fmt.Errorf("cannot listen: %w", err)}
	}
	return listener, path, nil
}

func (f serveFlags) listenOnTCP() (_ net.Listener, url string, _ error) {
	addr, err := net.ResolveTCPAddr("tcp", strings.TrimSpace(f.listen))
	switch {
	case err != nil:
		return nil, "", fmt.Errorf("--listen takes HOST:PORT, as in 127.0.0.1:7878: %w", err)
	case f.tokenFile == "":
		return nil, "", errors.New("--listen needs --token-file, since any user of the host can reach a port")
	case f.certFile == "" && !addr.IP.IsLoopback():
		return nil, "", errors.New("beyond loopback, --listen needs --tls-cert and --tls-key; for this host alone, write 127.0.0.1:PORT")
	}
	// The files are read at each handshake, so that they can be renewed.
	certificate := func(*tls.ClientHelloInfo) (*tls.Certificate, error) {
		pair, err := tls.LoadX509KeyPair(f.certFile, f.keyFile)
		return &pair, err
	}
	if _, err := certificate(nil); err != nil && f.certFile != "" {
		return nil, "", fmt.Errorf("--tls-cert and --tls-key: %w", err)
	}
	listener, err := net.ListenTCP("tcp", addr)
	if err != nil {
		return nil, "", exit{code: exitIO, err: fmt.Errorf("cannot listen: %w", err)}
	}
	if f.certFile == "" {
		return listener, "http://" + listener.Addr().String(), nil
	}
	return tls.NewListener(listener, &tls.Config{GetCertificate: certificate}), "https://" + listener.Addr().String(), nil
}

// servePrivately prints one line of JSON for its parent: the socket's path, or a failure.
func servePrivately(cmd *cobra.Command, s *store) error {
	runtime.GOMAXPROCS(1) // for one parent, more threads only wake each other
	// These reach the parent too, which still has locks to free.
	signal.Ignore(os.Interrupt, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGPIPE)
	ctx, stop := context.WithCancel(cmd.Context())
	defer stop()
	go func() {
		_, _ = io.Copy(io.Discard, cmd.InOrStdin())
		stop()
	}()

	err := s.with(ctx, func(client *anylock.Client) error {
		folder, err := os.MkdirTemp("", "anylock-")
		if err != nil {
			return err
		}
		defer os.RemoveAll(folder)
		path := filepath.Join(folder, "socket")
		listener, err := serve.ListenSocket(path)
		if err != nil {
			return err
		}
		if err := printJSON(cmd.OutOrStdout(), map[string]string{"socket": path}); err != nil {
			return errors.Join(err, listener.Close())
		}
		return serve.New(client, "").Serve(ctx, listener)
	})
	if err == nil {
		return nil
	}
	if errors.Is(err, errNoStore) {
		err = fmt.Errorf("%w URL: it is empty", anylock.ErrInvalid) // the parent's user knows of no flags
	}
	_, failure := serve.Describe(err)
	code, _ := exitOf(err)
	return exit{code: code, err: printJSON(cmd.OutOrStdout(), failure)}
}
