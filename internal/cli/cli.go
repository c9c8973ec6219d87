// Package cli is the anylock command.
package cli

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"runtime/debug"
	"strings"

	"github.com/redis/go-redis/v9/logging"
	"github.com/spf13/cobra"

	"github.com/anylock/anylock"
	_ "github.com/anylock/anylock/all" // the command takes any URL
	"github.com/anylock/anylock/internal/supervise"
)

// Exit codes. Those from 64 to 77 are sysexits.h's.
const (
	exitNo          = 1
	exitUsage       = 64
	exitUnavailable = 69
	exitLost        = 75
	exitDenied      = 77
	exitCannotRun   = 126
	exitNotFound    = 127
)

// exit ends the program with a code, after printing err if there is one.
type exit struct {
	code int
	err  error
}

func (e exit) Error() string { return fmt.Sprint("exit status ", e.code) }

// interrupted is an outcome, nil included, that Ctrl-C came with.
type interrupted struct {
	supervise.Interrupt
	outcome error
}

func (interrupted) Error() string { return "interrupted" }

// Main runs the command line and returns the exit code.
func Main() int {
	supervise.Main()
	logging.Disable() // go-redis would repeat on stderr what our errors say

	err := newRoot().ExecuteContext(context.Background())
	if i, ok := errors.AsType[interrupted](err); ok {
		defer i.Raise()
		err = i.outcome
	}
	code := exitUsage
	e, isExit := errors.AsType[exit](err)
	switch {
	case err == nil:
		return 0
	case isExit && (e.code == exitLost && e.err != nil || !errors.Is(err, anylock.ErrLost)):
		code, err = e.code, e.err
	case errors.Is(err, anylock.ErrLost):
		code = exitLost
	case errors.Is(err, anylock.ErrDenied):
		code = exitDenied
	case errors.Is(err, anylock.ErrUnavailable):
		code = exitUnavailable
	case !errors.Is(err, anylock.ErrInvalid):
		err = errors.New(usageMessage(err))
	}
	if err != nil {
		say("%s", strings.TrimPrefix(err.Error(), "anylock: "))
	}
	return code
}

func newRoot() *cobra.Command {
	root := &cobra.Command{
		Use:   "anylock",
		Short: "One distributed lock, on Redis, Redlock, etcd, ZooKeeper or SQL",
		Example: `  anylock run --local backup -- ./backup.sh
  export ANYLOCK_URL=redis://localhost:6379
  anylock run -n report -- ./report.sh
  anylock list`,
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	if build, ok := debug.ReadBuildInfo(); ok {
		root.Version = build.Main.Version
	}
	root.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		return fmt.Errorf("%w; see %s --help", err, cmd.CommandPath())
	})
	s := &store{}
	root.PersistentFlags().StringVar(&s.url, "url", "", "the store's `URL` (default $ANYLOCK_URL)")
	root.PersistentFlags().BoolVar(&s.local, "local", false, "use an SQLite file in your state folder: one host, no server")
	root.AddCommand(newRun(s), newList(s), newRelease(s), newCheck(s), newForget(s), newSchema())
	return root
}

// store is the choice of store that every command shares.
type store struct {
	url   string
	local bool
}

// with opens the store for f, and closes it after.
func (s *store) with(ctx context.Context, f func(*anylock.Client) error, opts ...anylock.ClientOption) error {
	url, err := s.resolve()
	if err != nil {
		return err
	}
	client, err := anylock.Open(ctx, url, opts...)
	if err != nil {
		return err
	}
	defer client.Close()
	return f(client)
}

func (s *store) resolve() (string, error) {
	switch url, fromEnv := strings.TrimSpace(s.url), strings.TrimSpace(os.Getenv("ANYLOCK_URL")); {
	case s.local && url != "":
		return "", errors.New("give --local or --url, not both")
	case s.local:
		return localURL()
	case url != "":
		return url, nil
	case fromEnv != "":
		return fromEnv, nil
	default:
		// Falling back to a file would let every host of a misconfigured fleet run the job.
		return "", errors.New("no store: give --url URL or set ANYLOCK_URL, or give --local to lock on this host only")
	}
}

func localURL() (string, error) {
	state := os.Getenv("XDG_STATE_HOME")
	if !filepath.IsAbs(state) {
		home, err := os.UserHomeDir()
		if err != nil {
			return "", fmt.Errorf("--local needs a state folder: %w", err)
		}
		state = filepath.Join(home, ".local", "state")
	}
	dir := filepath.Join(state, "anylock")
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return "", exit{code: exitUnavailable, err: fmt.Errorf("--local needs a state folder: %w", err)}
	}
	path := strings.TrimPrefix(filepath.ToSlash(filepath.Join(dir, "locks.db")), "/")
	return "sqlite:///" + strings.ReplaceAll(url.QueryEscape(path), "+", "%20"), nil
}
