package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/internal/cli/supervise"
)

// request is a command's asking for a lock. It tells the user what it waits for, and a signal ends the wait.
type request struct {
	client  *anylock.Client
	flags   *lockFlags
	name    string
	signals chan os.Signal
	// interrupt is the Ctrl-C to pass on to the caller, once the name is released.
	interrupt supervise.Interrupt
}

func newRequest(flags *lockFlags, name string) request {
	surviveBrokenPipes()
	return request{flags: flags, name: name, signals: make(chan os.Signal, 8)}
}

// surviveBrokenPipes makes a write that nobody reads fail, where it would end this process
// with its claim in the store. The signal is caught, since a command would inherit ignoring it.
func surviveBrokenPipes() { signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE) }

// underLock is what runs under a lease.
type underLock = func(context.Context, anylock.Lease) error

// hold runs work through do, which is Client.Do or its like.
func (r *request) hold(ctx context.Context, do func(context.Context, underLock) error, work underLock) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	start := time.Now()
	endWait := r.attend(ctx, cancel)
	err := do(ctx, func(ctx context.Context, l anylock.Lease) error {
		endWait()
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		if r.flags.verbose {
			say("got %s after %v, with token %v", word(r.name), time.Since(start).Round(time.Millisecond), l.Token())
		}
		return work(ctx, l)
	})
	endWait()

	switch {
	case ctx.Err() != nil:
		return context.Cause(ctx)
	case errors.Is(err, anylock.ErrBusy):
		if !r.flags.quiet {
			ctx, cancel := context.WithTimeout(ctx, time.Second)
			defer cancel()
			entries, _ := r.client.Inspect(ctx, r.name) // the holders are a courtesy
			say("%s is busy%s", word(r.name), holders(entries))
		}
		return exit{code: int(r.flags.busyCode)}
	}
	return err
}

// do is Client.Do for the request's name.
func (r *request) do(ctx context.Context, work underLock) error {
	return r.client.Do(ctx, r.name, work)
}

func (r *request) trace(_ context.Context, asked anylock.TraceRequest) anylock.Trace {
	return anylock.Trace{Quarantined: func(err error) {
		if !r.flags.quiet {
			say("waiting for %s: %v", asked.Store, err)
		}
	}}
}

// finish returns the command's outcome, which is err and any Ctrl-C.
func (r *request) finish(err error) error {
	// What came during the release had no command to go to.
	signal.Stop(r.signals)
	for len(r.signals) > 0 {
		r.note(<-r.signals)
	}
	if r.interrupt != 0 {
		return interrupted{r.interrupt, err}
	}
	return err
}

// note takes account of a signal that the command did not get.
func (r *request) note(sig os.Signal) {
	if sig == os.Interrupt && r.interrupt == 0 {
		r.interrupt = supervise.Received
	}
}

// attend looks after the wait until the function that it returns is called: a
// signal ends it, as does finding that it could never end, and the user is told what
// it is for. Later signals are kept for the command.
func (r *request) attend(ctx context.Context, cancel context.CancelCauseFunc) (end func()) {
	for _, sig := range supervise.Forwarded {
		if !signal.Ignored(sig) { // as under nohup
			signal.Notify(r.signals, sig)
		}
	}

	ctx, stop := context.WithCancel(ctx)
	var helpers sync.WaitGroup
	helpers.Go(func() {
		select {
		case sig := <-r.signals:
			r.note(sig)
			cancel(exit{code: 128 + int(sig.(syscall.Signal))})
		case <-ctx.Done():
		}
	})
	if !r.flags.quiet && !r.flags.noWait {
		helpers.Go(func() { r.announce(ctx) })
	}
	if mayBeNested(r.name) {
		helpers.Go(func() {
			if err := awaitDeadlock(ctx, r.client, r.name); err != nil {
				cancel(err)
			}
		})
	}
	return func() {
		stop()
		helpers.Wait()
	}
}

func (r *request) announce(ctx context.Context) {
	var toldOfStore bool
	for pause := 100 * time.Millisecond; ; pause *= 2 {
		select {
		case <-time.After(pause):
		case <-ctx.Done():
			return
		}
		switch entries, err := r.client.Inspect(ctx, r.name); {
		case errors.Is(err, anylock.ErrUnavailable) && ctx.Err() == nil && !toldOfStore:
			say("waiting for the store: %s", message(err))
			toldOfStore = true
		case waitsForEnclosingRun(entries):
			return
		case len(entries) > 1 && holders(entries) != "": // with fewer, this one is not waiting behind another
			say("waiting for %s%s", word(r.name), holders(entries))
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
			owners = append(owners, fmt.Sprintf("%s (%s, for %s)", word(e.Owner), modeOf(e), span(ageFrom(e), time.Now())))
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
