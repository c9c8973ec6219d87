package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/internal/connstring"
)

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
	// The command says things in its own words, where the library would log them.
	silent := []anylock.ClientOption{anylock.WithLogger(slog.New(slog.DiscardHandler))}
	client, err := anylock.Open(ctx, url, append(silent, opts...)...)
	if err != nil {
		return err
	}
	defer client.Close()
	return f(client)
}

// withExisting is with for a command that looks at what others have stored. Were it
// to create a misspelt file, it would report on a store that nobody uses.
func (s *store) withExisting(ctx context.Context, f func(*anylock.Client) error, opts ...anylock.ClientOption) error {
	url, err := s.resolve()
	if err != nil {
		return err
	}
	for _, file := range sqliteFiles(url) {
		if _, err := os.Stat(file); errors.Is(err, fs.ErrNotExist) && !s.local {
			return fmt.Errorf("%w URL: the file %q does not exist; if the path is right, the first anylock run creates it", anylock.ErrInvalid, file)
		}
	}
	return s.with(ctx, f, opts...)
}

// parsedURLs returns the URL of each store that a connection string names: in a move, the
// old one's first. It leaves faults for Open to report.
func parsedURLs(text string) (urls []*backend.URL) {
	stores, _ := connstring.Stores(text)
	for _, one := range stores {
		if u, err := backend.ParseURL(one); err == nil {
			urls = append(urls, u)
		}
	}
	return urls
}

// sqliteFiles returns the files that a URL names.
func sqliteFiles(url string) (files []string) {
	for _, u := range parsedURLs(url) {
		switch {
		case u.Scheme != "sqlite" || len(u.Hosts) > 0 || u.Path == "" || u.Path == "/:memory:":
		case filepath.VolumeName(u.Path[1:]) != "": // as in sqlite:///C:/locks.db
			files = append(files, u.Path[1:])
		default:
			files = append(files, u.Path)
		}
	}
	return files
}

// urlTTL returns the ttl that a URL sets, or zero. In a move, the new store's comes first.
func urlTTL(url string) (ttl time.Duration) {
	for _, u := range parsedURLs(url) {
		ttl = cmp.Or(u.TTL, ttl)
	}
	return ttl
}

// storeInfos describes the stores that a URL names.
func storeInfos(url string) (infos []backend.Info) {
	for _, u := range parsedURLs(url) {
		if b, err := backend.Open(u); err == nil { // it does not wait for the store
			infos = append(infos, b.Info())
			_ = b.Close()
		}
	}
	return infos
}

func warnOfMemory(url string) {
	if urls := parsedURLs(url); len(urls) == 1 && urls[0].Scheme == "memory" {
		say("warning: memory:// excludes no other process; for one host, give --local")
	}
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
		return "", errNoStore
	}
}

var errNoStore = errors.New("no store: give --url URL or set ANYLOCK_URL, or give --local to lock on this host only")

func localURL() (string, error) {
	dir, err := stateFolder()
	if _, unwritable := errors.AsType[*fs.PathError](err); unwritable {
		return "", exit{code: exitUnavailable, err: fmt.Errorf("--local needs a state folder: %w", err)}
	}
	if err != nil {
		return "", fmt.Errorf("--local needs a state folder: %w", err)
	}
	path := strings.TrimPrefix(filepath.ToSlash(filepath.Join(dir, "locks.db")), "/")
	return "sqlite:///" + strings.ReplaceAll(url.QueryEscape(path), "+", "%20"), nil
}

// stateFolder makes the folder if it is missing.
func stateFolder() (string, error) {
	state := os.Getenv("XDG_STATE_HOME")
	if !filepath.IsAbs(state) {
		home, err := os.UserHomeDir()
		if err != nil {
			return "", err
		}
		state = filepath.Join(home, ".local", "state")
	}
	dir := filepath.Join(state, "anylock")
	return dir, os.MkdirAll(dir, 0o700)
}
