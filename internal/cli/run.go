package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"os/signal"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/internal/cli/supervise"
	"github.com/anylock/anylock/internal/oncehook"
)

func run(ctx context.Context, s *store, f *runFlags, name string, args []string) error {
	surviveBrokenPipes()
	if err := f.check(); err != nil {
		return err
	}
	url, _ := s.resolve()
	if err := f.fitGrace(url); err != nil {
		return err
	}
	if strings.HasPrefix(strings.ToLower(url), "memory:") {
		say("warning: memory:// excludes no other process; for one host, give --local")
	}
	ttl := cmp.Or(f.ttl.Duration, urlTTL(url), backend.DefaultTTL)
	j, tick := &job{flags: f, name: name, ttl: ttl, signals: make(chan os.Signal, 8)}, f.currentTick()
	// As defaults, the options also tell the adapter which TTL to size a session for.
	err := s.with(ctx, func(client *anylock.Client) error {
		// A command that cannot run must not wait for its turn, or keep others from theirs.
		path, err := supervise.LookPath(args[0])
		if err != nil && !errors.Is(err, exec.ErrDot) {
			return cannotRun(err)
		}
		j.client, j.command = client, supervise.Command{Path: path, Args: args, Signals: j.signals, SpareLeftovers: f.spareLeftovers}
		if f.Changed("grace") {
			j.command.Grace = &f.grace.Duration
		}
		// A scheduled command is tried under the lock, just before its tick is taken.
		if f.Changed("min-hold") && !f.scheduled() {
			if err := j.tryCommand(); err != nil {
				return err
			}
		}
		return j.do(ctx, tick)
	}, anylock.WithDefaults(f.options()...), anylock.WithTrace(j.trace))
	sayEnded(j.ended) // only now, since a write to stderr can block

	// What came during the release had no command to go to.
	signal.Stop(j.signals)
	for len(j.signals) > 0 {
		j.note(<-j.signals)
	}
	if j.interrupt != 0 {
		return interrupted{j.interrupt, err}
	}
	return err
}

// surviveBrokenPipes makes a write that nobody reads fail, where it would end this process
// with its claim in the store. The signal is caught, since a command would inherit ignoring it.
func surviveBrokenPipes() { signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE) }

func cannotRun(err error) error {
	code := exitCannotRun
	if errors.Is(err, exec.ErrNotFound) || errors.Is(err, fs.ErrNotExist) {
		code = exitNotFound
	}
	// A URL that lacks its --url can end up as the command.
	return exit{code: code, err: errors.New(hidePasswords(err.Error()))}
}

// job is one anylock run.
type job struct {
	client  *anylock.Client
	flags   *runFlags
	name    string
	ttl     time.Duration
	command supervise.Command
	signals chan os.Signal
	granted time.Time
	ended   supervise.Ended
	// interrupt is the Ctrl-C to pass on to the caller, once the name is released.
	interrupt supervise.Interrupt
	// renewFailure has the store, and the error of the last renewal that failed.
	renewFailure atomic.Pointer[string]
}

func (j *job) tryCommand() error {
	if err := j.command.Try(); err != nil {
		return cannotRun(err)
	}
	return nil
}

func (j *job) trace(_ context.Context, r anylock.TraceRequest) anylock.Trace {
	j.renewFailure.Store(new(r.Store))
	return anylock.Trace{
		Quarantined: func(err error) {
			if !j.flags.quiet {
				say("waiting for %s: %v", r.Store, err)
			}
		},
		Granted: func(ctx context.Context, _ anylock.Token) context.Context {
			j.granted = time.Now()
			return ctx
		},
		RenewFailed: func(err error) { j.renewFailure.Store(new(r.Store + "; the last failure was: " + err.Error())) },
	}
}

// note takes account of a signal that the command did not get.
func (j *job) note(sig os.Signal) {
	if sig == os.Interrupt && j.interrupt == 0 {
		j.interrupt = supervise.Received
	}
}

func (j *job) do(ctx context.Context, tick time.Time) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	start := time.Now()
	endWait := j.attend(ctx, cancel)
	work := func(ctx context.Context, l anylock.Lease) error {
		endWait()
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		if j.flags.verbose {
			say("got %s after %v, with token %v; running %s", word(j.name), time.Since(start).Round(time.Millisecond), l.Token(), word(j.command.Args[0]))
		}
		warnOfShortLease(ctx, l, j.flags.grace.Duration)
		return j.execute(l)
	}

	var err error
	ran := true
	if j.flags.scheduled() {
		hook := oncehook.Hook{Ready: j.tryCommand}
		if j.flags.Changed("once-per") {
			hook.DoneFrom = earliestStart(tick, j.flags.oncePer.Duration)
		}
		ran, err = j.client.Once(oncehook.With(ctx, hook), j.name, tick, work)
	} else {
		err = j.client.Do(ctx, j.name, work)
	}
	endWait()

	switch {
	case ctx.Err() != nil:
		return context.Cause(ctx)
	case errors.Is(err, anylock.ErrBusy):
		if !j.flags.quiet {
			ctx, cancel := context.WithTimeout(ctx, time.Second)
			defer cancel()
			entries, _ := j.client.Inspect(ctx, j.name) // the holders are a courtesy
			say("%s is busy%s", word(j.name), holders(entries))
		}
		return exit{code: int(j.flags.busyCode)}
	case err == nil && !ran && !j.flags.quiet:
		say("skipped %s: its tick of %s has been taken", word(j.name), tick.Format(time.RFC3339))
	}
	return err
}

// attend looks after the wait until the function that it returns is called: a
// signal ends it, as does finding that it could never end, and the user is told what
// it is for. Later signals are kept for the command.
func (j *job) attend(ctx context.Context, cancel context.CancelCauseFunc) (end func()) {
	for _, sig := range supervise.Forwarded {
		if !signal.Ignored(sig) { // as under nohup
			signal.Notify(j.signals, sig)
		}
	}

	ctx, stop := context.WithCancel(ctx)
	var helpers sync.WaitGroup
	helpers.Go(func() {
		select {
		case sig := <-j.signals:
			j.note(sig)
			cancel(exit{code: 128 + int(sig.(syscall.Signal))})
		case <-ctx.Done():
		}
	})
	if !j.flags.quiet && !j.flags.noWait {
		helpers.Go(func() { j.announce(ctx) })
	}
	if mayBeNested(j.name) {
		helpers.Go(func() {
			if err := awaitDeadlock(ctx, j.client, j.name); err != nil {
				cancel(err)
			}
		})
	}
	return func() {
		stop()
		helpers.Wait()
	}
}

func (j *job) announce(ctx context.Context) {
	var toldOfStore bool
	for pause := 100 * time.Millisecond; ; pause *= 2 {
		select {
		case <-time.After(pause):
		case <-ctx.Done():
			return
		}
		switch entries, err := j.client.Inspect(ctx, j.name); {
		case errors.Is(err, anylock.ErrUnavailable) && ctx.Err() == nil && !toldOfStore:
			say("waiting for the store: %s", strings.TrimPrefix(err.Error(), "anylock: "))
			toldOfStore = true
		case waitsForEnclosingRun(entries):
			return
		case len(entries) > 1 && holders(entries) != "": // with fewer, this one is not waiting behind another
			say("waiting for %s%s", word(j.name), holders(entries))
			return
		}
	}
}

// holders describes those of the entries that hold.
func holders(entries []anylock.Entry) string {
	var owners []string
	for _, e := range slices.DeleteFunc(slices.Clone(entries), func(e anylock.Entry) bool { return !e.Held }) {
		if e.Foreign {
			owners = append(owners, "another lock library")
		} else {
			owners = append(owners, fmt.Sprintf("%s (%s, for %s)", word(e.Owner), modeOf(e), span(e.Since, time.Now())))
		}
	}
	const most = 3
	switch {
	case len(owners) == 0:
		return ""
	case len(owners) > most:
		owners = append(owners[:most], fmt.Sprintf("and %d more", len(owners)-most))
	}
	return ", held by " + strings.Join(owners, ", ")
}

// longestNotice bounds how long before the end of --max-hold a command gets TERM. It
// is enough for the longest time between TERM and KILL.
const longestNotice = 12 * time.Second

func (j *job) execute(l anylock.Lease) error {
	j.command.Env = append(os.Environ(), "ANYLOCK_NAME="+l.Name(), "ANYLOCK_TOKEN="+l.Token().String(), heldEnv(l))
	maxHold := j.flags.maxHold.Duration
	var nearEnd time.Time // a lease that lasts past this was ended by --max-hold, not by an outage
	if maxHold > 0 {
		// The lease shows its end only at its last renewal, which can be too late to tidy up.
		notice := min(j.ttl/10, maxHold/10, longestNotice)
		end := j.granted.Add(maxHold)
		j.command.StopAt = end.Add(-notice - j.flags.grace.Duration)
		nearEnd = end.Add(-max(notice, time.Until(l.ValidUntil())/10))
	}
	result, err := supervise.Run(l, j.command)
	j.interrupt, j.ended = result.Interrupt, result.Ended
	switch _, notStarted := errors.AsType[*fs.PathError](err); {
	case notStarted:
		return cannotRun(err)
	case err != nil:
		return exit{code: exitLost, err: err}
	case result.Expired && l.Err() != nil:
		return exit{code: exitLost, err: fmt.Errorf("ended the command: %s: %w", word(j.name), l.Err())}
	case result.Expired && maxHold > 0 && l.ValidUntil().After(nearEnd):
		return exit{code: exitLost, err: fmt.Errorf("ended the command: its --max-hold of %v was nearly up", maxHold)}
	case result.Expired:
		return exit{code: exitLost, err: fmt.Errorf("ended the command: the lease on %s was running out, with no renewal from %s", word(j.name), *j.renewFailure.Load())}
	case result.Code != 0:
		return exit{code: result.Code}
	}
	return nil
}
