package cli

import (
	"cmp"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/spf13/pflag"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/backend"
)

// lockFlags say how to take a lock. A command that takes one embeds them.
type lockFlags struct {
	*pflag.FlagSet
	noWait, shared     bool
	quiet, verbose     bool
	wait, ttl, minHold duration
	busyCode, permits  number
	owner              string
}

func (f *lockFlags) register(set *pflag.FlagSet) {
	f.FlagSet = set
	f.SortFlags = false
	f.SetNormalizeFunc(flockSpelling)
	f.busyCode = exitNo

	f.BoolVarP(&f.noWait, "nonblock", "n", false, "do not wait if the name is busy (also --nb)")
	f.VarP(&f.wait, "wait", "w", "wait at most this long (also --timeout)")
	f.VarP(&f.busyCode, "conflict-exit-code", "E", "exit with this code when the name is busy")
	f.BoolVarP(&f.shared, "shared", "s", false, "take a read lock")
	f.BoolFuncP("exclusive", "x", "take a write lock, which is the default (also -e)", f.setExclusive)
	f.BoolFuncP("exclusive-e", "e", "", f.setExclusive) // a flag has only one letter
	f.Lookup("exclusive-e").Hidden = true
	f.Var(&f.permits, "permits", "take one of this many permits")
	f.Var(&f.ttl, "ttl", "how long the lock outlives a dead host (default 15s, or the URL's ttl)")
	f.Var(&f.minHold, "min-hold", "keep the name busy for this long, even if the work ends sooner")
	f.StringVar(&f.owner, "owner", "", "the `TEXT` that others see as the holder (default host:pid)")
	f.BoolVarP(&f.quiet, "quiet", "q", false, "do not say what is waited for, or why nothing ran")
	f.BoolVar(&f.verbose, "verbose", false, "say how long it took to get the lock")
}

// setExclusive undoes -s, so that the last of the two counts, as it does for flock.
func (f *lockFlags) setExclusive(value string) error {
	exclusive, err := strconv.ParseBool(value)
	if exclusive {
		f.shared = false
	}
	return err
}

// ttlOn returns the TTL of a lock in the store at url.
func (f *lockFlags) ttlOn(url string) time.Duration {
	return cmp.Or(f.ttl.Duration, urlTTL(url), backend.DefaultTTL)
}

// check finds the faults that the library cannot.
func (f *lockFlags) check() error {
	exclusive := f.Changed("exclusive") || f.Changed("exclusive-e")
	switch {
	case f.shared && f.Changed("permits"):
		return errors.New("give -s or --permits, not both")
	case exclusive && f.Changed("permits"):
		return errors.New("give -x or --permits, not both")
	case f.quiet && f.verbose:
		return errors.New("give -q or --verbose, not both")
	case f.busyCode < 0 || f.busyCode > 255:
		return fmt.Errorf("-E %d: an exit code is between 0 and 255", f.busyCode)
	}
	return nil
}

func (f *lockFlags) options() []anylock.Option {
	var opts []anylock.Option
	add := func(given bool, opt anylock.Option) {
		if given {
			opts = append(opts, opt)
		}
	}
	add(f.Changed("wait"), anylock.WithMaxWait(f.wait.Duration))
	add(f.noWait, anylock.WithMaxWait(0)) // it overrides -w, as it does for flock
	add(f.shared, anylock.Shared())
	add(f.Changed("permits"), anylock.Permits(int(f.permits)))
	add(f.Changed("ttl"), anylock.WithTTL(f.ttl.Duration))
	add(f.Changed("min-hold"), anylock.WithMinHold(f.minHold.Duration))
	add(f.Changed("owner"), anylock.WithOwner(f.owner))
	return opts
}
