package cli

import (
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/anylock/anylock"
)

type runFlags struct {
	*pflag.FlagSet
	noWait, shared, quiet, atLeastOnce   bool
	wait, ttl, minHold, maxHold, oncePer duration
	busyCode, permits                    number
	owner                                string
	tick                                 instant
}

func newRun(s *store) *cobra.Command {
	f := &runFlags{wait: duration{seconds: true}, busyCode: exitNo}
	cmd := &cobra.Command{
		Use:   "run [flags] NAME -- COMMAND [ARG...]",
		Short: "Run a command while holding a lock",
		Long: `Run a command while holding the lock NAME.

The command gets ANYLOCK_NAME and ANYLOCK_TOKEN. If the lease runs out, its whole
process group gets TERM and then KILL, before another host can hold the name.

Exit codes: the command's own (128+N for a signal); 1 or -E when busy; 64 usage;
69 store unreachable; 75 lease lost; 77 denied; 126 and 127 as in the shell.`,
		Example: `  anylock run --local demo -- sh -c 'echo $ANYLOCK_TOKEN'
  anylock run -w 30 migrate -- ./migrate.sh
  anylock run --once-per 24h invoices -- ./send-invoices`,
		RunE: func(cmd *cobra.Command, args []string) error {
			if cmd.ArgsLenAtDash() != 1 || len(args) < 2 {
				return errors.New("give one name, then --, then the command: anylock run [flags] NAME -- COMMAND [ARG...]")
			}
			return run(cmd.Context(), s, f, args[0], args[1:])
		},
	}
	cmd.SetFlagErrorFunc(func(_ *cobra.Command, err error) error {
		return fmt.Errorf("%w; usage: anylock %s; see anylock run --help", err, cmd.Use)
	})
	f.FlagSet = cmd.Flags()
	f.SortFlags = false
	f.BoolVarP(&f.noWait, "nonblock", "n", false, "do not wait if the name is busy")
	f.VarP(&f.wait, "wait", "w", "wait at most this long; a bare number is seconds")
	f.VarP(&f.busyCode, "conflict-exit-code", "E", "exit with this code when the name is busy")
	f.BoolVarP(&f.shared, "shared", "s", false, "take a read lock")
	f.Var(&f.permits, "permits", "take one of this many permits")
	f.Var(&f.ttl, "ttl", "how long the lock outlives a dead host (default 15s, or the URL's ttl)")
	f.Var(&f.minHold, "min-hold", "keep the name busy for this long, even if the command ends sooner")
	f.Var(&f.maxHold, "max-hold", "end the command within this long; TERM comes earlier by a tenth of this or of the TTL, whichever is less, and 12s at most")
	f.StringVar(&f.owner, "owner", "", "the `TEXT` that others see as the holder (default host:pid)")
	f.Var(&f.oncePer, "once-per", "run on one host only in each such period of the local clock")
	f.Var(&f.tick, "tick", "run on one host only for this scheduled time")
	f.BoolVar(&f.atLeastOnce, "at-least-once", false, "let another host run the tick if this run fails or dies")
	f.BoolVarP(&f.quiet, "quiet", "q", false, "print errors only")
	return cmd
}

func (f *runFlags) scheduled() bool { return f.Changed("once-per") || f.Changed("tick") }

// check finds the faults that the library cannot.
func (f *runFlags) check() error {
	switch {
	case f.noWait && f.wait.Duration != 0:
		return errors.New("give -n or -w, not both")
	case f.shared && f.Changed("permits"):
		return errors.New("give -s or --permits, not both")
	case f.busyCode < 0 || f.busyCode > 255:
		return fmt.Errorf("-E %d: an exit code is between 0 and 255", f.busyCode)
	case f.Changed("once-per") && f.oncePer.Duration < time.Millisecond:
		return fmt.Errorf("--once-per %v: a period is at least 1ms", f.oncePer.Duration)
	case f.atLeastOnce && !f.scheduled():
		return errors.New("--at-least-once needs --once-per or --tick")
	}
	return nil
}

func (f *runFlags) options() []anylock.Option {
	var opts []anylock.Option
	add := func(given bool, opt anylock.Option) {
		if given {
			opts = append(opts, opt)
		}
	}
	add(f.noWait || f.Changed("wait"), anylock.WithMaxWait(f.wait.Duration))
	add(f.shared, anylock.Shared())
	add(f.Changed("permits"), anylock.Permits(int(f.permits)))
	add(f.Changed("ttl"), anylock.WithTTL(f.ttl.Duration))
	add(f.Changed("min-hold"), anylock.WithMinHold(f.minHold.Duration))
	add(f.Changed("max-hold"), anylock.WithMaxHold(f.maxHold.Duration))
	add(f.Changed("owner"), anylock.WithOwner(f.owner))
	add(f.atLeastOnce, anylock.AtLeastOnce())
	return opts
}

// currentTick is --tick or now, taken back to the start of its --once-per period.
func (f *runFlags) currentTick() time.Time {
	tick := time.Now()
	if f.Changed("tick") {
		tick = f.tick.Local()
	}
	if f.Changed("once-per") {
		tick = periodStart(tick, f.oncePer.Duration)
	}
	return tick
}
