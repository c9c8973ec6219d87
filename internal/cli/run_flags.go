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
	lockFlags
	maxHold, grace, oncePer duration
	tick                    instant
	atLeastOnce             bool
	lead, freeOnError       bool
	resume                  string
	shellCommand            string
	spareLeftovers          bool
	// unlock and noFork are flock's, and known only to be refused.
	unlock, noFork bool
}

const runSynopsis = "run [flags] NAME [--] COMMAND [ARG...]"

func runUsage(err error) error {
	return fmt.Errorf("%w; usage: anylock %s; see anylock run --help", err, runSynopsis)
}

func newRun(s *store) *cobra.Command {
	f := &runFlags{}
	cmd := &cobra.Command{
		Use:   runSynopsis,
		Short: "Run a command while holding a lock",
		Long: `Run a command while holding the lock NAME. It takes a flock(1) line as it is.
In a duration, a bare number is seconds.

The command gets ANYLOCK_NAME and ANYLOCK_TOKEN. If the lease runs out, its whole
process group gets TERM and then KILL, before another host can hold the name.

Exit codes: the command's own (128+N for a signal); 1 or -E when busy; 64 usage;
69 store unreachable; 75 lease lost; 77 denied; 126 and 127 as in the shell.`,
		Example: `  anylock run --local demo -c 'echo $ANYLOCK_TOKEN'
  anylock run -w 30 migrate ./migrate.sh --all
  anylock run --once-per 24h invoices ./send-invoices`,
		Version: version(),
		RunE: func(cmd *cobra.Command, args []string) error {
			args, err := f.withHandleName(args)
			if err != nil {
				return err
			}
			name, command, err := f.parseRest(args)
			if err == nil {
				err = f.checkHandleName(name)
			}
			if err != nil {
				return err
			}
			return run(cmd.Context(), s, f, name, command)
		},
	}
	cmd.SetVersionTemplate("anylock version {{.Version}}\n")
	cmd.SetFlagErrorFunc(func(_ *cobra.Command, err error) error { return runUsage(err) })
	f.register(cmd.Flags())
	return cmd
}

func (f *runFlags) register(set *pflag.FlagSet) {
	f.lockFlags.register(set)
	f.SetInterspersed(false) // the command's flags are its own
	f.StringVarP(&f.shellCommand, "command", "c", "", "run this `STRING` with $SHELL -c, in place of COMMAND")
	f.BoolVarP(&f.spareLeftovers, "close", "o", false, "let what the command leaves running go on, without the lock")
	f.Var(&f.grace, "grace", "the time between TERM and KILL; the TTL must be three times as long (default a twelfth of the lease)")
	f.Var(&f.maxHold, "max-hold", "end the command within this long, even if it hangs; it gets TERM a little earlier, or earlier by --grace")
	f.Var(&f.oncePer, "once-per", "run on one host only in each such period of the local clock")
	f.Var(&f.tick, "tick", "run on one host only for this scheduled time")
	f.BoolVar(&f.atLeastOnce, "at-least-once", false, "let another host run the tick if this run fails or dies")
	f.BoolVar(&f.freeOnError, "free-on-error", false, "lift --min-hold if the command fails, so that it can be tried again at once")
	f.BoolVar(&f.lead, "lead", false, "after a loss or an outage, wait for the lock and run the command again")
	f.StringVar(&f.resume, "resume", "", "run under the lock of this `HANDLE`, from anylock acquire, and then free it; NAME may be left out")
	f.BoolP("version", "V", false, "print the version")
	f.BoolVarP(&f.unlock, "unlock", "u", false, "")
	f.BoolVarP(&f.noFork, "no-fork", "F", false, "")
	f.Lookup("unlock").Hidden = true
	f.Lookup("no-fork").Hidden = true
}

// withHandleName puts in the NAME that a line with --resume may leave out.
func (f *runFlags) withHandleName(args []string) ([]string, error) {
	if !f.Changed("resume") {
		return args, nil
	}
	name, err := anylock.Handle(f.resume).Name()
	mayBeNamed := len(args) > 0 && f.ArgsLenAtDash() != 0
	switch {
	case err != nil:
		return nil, err
	case mayBeNamed && (f.Changed("command") || len(args) > 1 && (args[1] == "--" || args[0] == name && args[1] == "-c")):
		return args, nil
	case mayBeNamed && args[0] == name:
		return nil, fmt.Errorf("%s may be the lock or the command; put -- before the command", word(name))
	default:
		return append([]string{name, "--"}, args...), nil
	}
}

func (f *runFlags) checkHandleName(name string) error {
	if !f.Changed("resume") {
		return nil
	}
	own, err := anylock.Handle(f.resume).Name()
	if err == nil && own != name {
		return fmt.Errorf("the handle is for %s, and not for %s", word(own), word(name))
	}
	return err
}

func (f *runFlags) scheduled() bool { return f.Changed("once-per") || f.Changed("tick") }

// check finds the faults that the library cannot.
func (f *runFlags) check() error {
	switch {
	case f.Changed("once-per") && f.oncePer.Duration < time.Millisecond:
		return fmt.Errorf("--once-per %v: a period is at least 1ms", f.oncePer.Duration)
	case f.atLeastOnce && !f.scheduled():
		return errors.New("--at-least-once needs --once-per or --tick")
	case f.freeOnError && !f.Changed("min-hold"):
		return errors.New("--free-on-error needs --min-hold; without that, the name is freed anyway")
	case f.lead && f.scheduled():
		return errors.New("--lead runs the command again, so it cannot go with --once-per or --tick")
	}
	for _, other := range []string{"lead", "once-per", "tick", "free-on-error"} {
		if f.Changed("resume") && f.Changed(other) {
			return fmt.Errorf("give --resume or --%s, not both", other)
		}
	}
	return f.lockFlags.check()
}

func (f *runFlags) options() []anylock.Option {
	opts := f.lockFlags.options()
	if f.Changed("max-hold") {
		opts = append(opts, anylock.WithMaxHold(f.maxHold.Duration))
	}
	if f.atLeastOnce {
		opts = append(opts, anylock.AtLeastOnce())
	}
	if f.freeOnError {
		opts = append(opts, anylock.FreeOnError())
	}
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
