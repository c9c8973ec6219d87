// Package command is the anylock-lab command.
package command

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"os"
	"os/signal"
	"regexp"
	"runtime/debug"
	"strings"
	"syscall"

	"github.com/go-sql-driver/mysql"
	"github.com/redis/go-redis/v9/logging"
	"github.com/spf13/cobra"

	"github.com/anylock/anylock/internal/lab/report"
	"github.com/anylock/anylock/internal/lab/worker"
)

// Exit codes. Those from 64 to 77 are sysexits.h's.
const (
	exitWrong        = 1
	exitUsage        = 64
	exitUnavailable  = 69
	exitCannotWrite  = 73
	exitNotExercised = 75
	exitDenied       = 77
	exitInterrupted  = 130
)

// exit ends the program with a code, after printing err if there is one. Any other
// error is one of usage.
type exit struct {
	code int
	err  error
}

func (e exit) Error() string { return fmt.Sprint("exit status ", e.code) }

// Main runs the command line and returns the exit code.
func Main() int {
	// The drivers would repeat on stderr what our errors say.
	logging.Disable()
	_ = mysql.SetLogger(log.New(io.Discard, "", 0)) // fails only for nil

	// The signals stay caught, so that a second Ctrl-C does not cut the clean-up short.
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	defer stop()
	err := newRoot().ExecuteContext(ctx)
	switch e, isExit := errors.AsType[exit](err); {
	case err == nil:
		return 0
	case ctx.Err() != nil:
		say("interrupted")
		return exitInterrupted
	case isExit:
		if e.err != nil {
			say(e.err.Error())
		}
		return e.code
	default:
		say(strings.Join(strings.Fields(err.Error()), " "))
		return exitUsage
	}
}

func newRoot() *cobra.Command {
	root := &cobra.Command{
		Use:   "anylock-lab",
		Short: "See which store to trust, by breaking each one",
		Example: `  anylock-lab compare --html lab.html
  anylock-lab compare --stores sentinel,etcd --faults failover
  anylock-lab bench redis://localhost postgres://app@db/shop
  anylock-lab bench --stores redis,etcd --overload --html load.html`,
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	if build, ok := debug.ReadBuildInfo(); ok {
		root.Version = build.Main.Version
	}
	root.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		return fmt.Errorf("%w; see %s --help", err, cmd.CommandPath())
	})
	root.AddCommand(newCompare(), newReport(), newBench(), &cobra.Command{
		Use: workerCommand, Hidden: true, Args: cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error { return worker.Run(os.Stdin, os.Stdout) },
	})
	return root
}

const workerCommand = "worker"

// A URL that was typed in the wrong place comes back in an error.
var (
	userinfo      = regexp.MustCompile(`(:/+[^/:]*:).*@`)
	passwordParam = regexp.MustCompile(`(?i)(password=)[^&"]*`)
)

func hidePasswords(s string) string {
	return passwordParam.ReplaceAllString(userinfo.ReplaceAllString(s, "${1}***@"), "${1}***")
}

// say prints one line on stderr.
func say(line string) { fmt.Fprintln(os.Stderr, "anylock-lab:", report.Printable(hidePasswords(line))) }
