// Package cli is the anylock command.
package cli

import (
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"strings"

	"github.com/redis/go-redis/v9/logging"
	"github.com/spf13/cobra"

	"github.com/anylock/anylock"
	_ "github.com/anylock/anylock/all" // the command takes any URL
	"github.com/anylock/anylock/internal/cli/supervise"
)

// Exit codes. Those from 64 to 77 are sysexits.h's.
const (
	exitNo          = 1
	exitUsage       = 64
	exitUnavailable = 69
	exitIO          = 74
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
	supervise.Main(sayEnded)
	logging.Disable() // go-redis would repeat on stderr what our errors say

	err := Root().ExecuteContext(context.Background())
	if i, ok := errors.AsType[interrupted](err); ok {
		defer i.Raise()
		err = i.outcome
	}
	code, cause := exitOf(err)
	if cause != nil {
		say("%s", message(cause))
	}
	return code
}

// exitOf returns the exit code for a command's outcome, and the error to print, if any.
func exitOf(err error) (code int, cause error) {
	e, isExit := errors.AsType[exit](err)
	switch {
	case err == nil:
		return 0, nil
	case isExit && (e.code == exitLost && e.err != nil || !errors.Is(err, anylock.ErrLost)):
		return e.code, e.err
	case errors.Is(err, anylock.ErrLost) && !errors.Is(err, anylock.ErrInvalid): // a handle of another store is both
		return exitLost, err
	case errors.Is(err, anylock.ErrDenied):
		return exitDenied, err
	case errors.Is(err, anylock.ErrUnavailable):
		return exitUnavailable, err
	case errors.Is(err, anylock.ErrInvalid):
		return exitUsage, err
	default:
		return exitUsage, errors.New(usageMessage(err))
	}
}

// message leaves out the prefix of the library's errors, which say adds too, and joins a driver's lines.
func message(err error) string {
	return strings.NewReplacer(":\n\t", ": ", "\n\t", "; ", "\n", "; ").Replace(strings.TrimPrefix(err.Error(), "anylock: "))
}

// releaseVersion is set by GoReleaser. The go command records the version of any other build.
var releaseVersion string

func version() string {
	build, ok := debug.ReadBuildInfo()
	if !ok || releaseVersion != "" {
		return releaseVersion
	}
	return build.Main.Version
}

// Root returns the command, with its subcommands and their help.
func Root() *cobra.Command {
	root := &cobra.Command{
		Use:   "anylock",
		Short: "One distributed lock, on Redis, Redlock, etcd, ZooKeeper, SQL, Kubernetes, NATS or S3",
		Long: `Run a command under a distributed lock, and see and free locks.

The store is --url, or ANYLOCK_URL, or --local. A URL is redis://HOST, redlock://H1,H2,H3,
etcd://H1,H2,H3, zk://H1,H2,H3, postgres://HOST/DB, mysql://HOST/DB, sqlite:///PATH,
kubernetes://NAMESPACE, nats://HOST or s3://BUCKET.

The manual is at https://github.com/anylock/anylock#manual`,
		Example: `  anylock run --local backup -- ./backup.sh
  export ANYLOCK_URL=redis://localhost:6379
  anylock run -n report -- ./report.sh
  anylock list`,
		Version:       version(),
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	root.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		return fmt.Errorf("%w; see %s --help", err, cmd.CommandPath())
	})
	s := &store{}
	root.PersistentFlags().StringVar(&s.url, "url", "", "the store's `URL` (default $ANYLOCK_URL)")
	root.PersistentFlags().BoolVar(&s.local, "local", false, "use an SQLite file in your state folder: one host, no server")
	root.AddCommand(newRun(s), newAcquire(s), newRenew(s), newUnlock(s), newWatch(s), newList(s), newRelease(s), newCheck(s), newForget(s), newServe(s), newSchema())
	return root
}
