package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"sync/atomic"
	"time"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/internal/cli/supervise"
	"github.com/anylock/anylock/internal/oncehook"
)

func run(ctx context.Context, s *store, f *runFlags, name string, args []string) error {
	j, tick := &job{request: newRequest(&f.lockFlags, name), flags: f}, f.currentTick()
	if err := f.check(); err != nil {
		return err
	}
	url, _ := s.resolve()
	if err := f.fitGrace(url); err != nil {
		return err
	}
	warnOfMemory(url)
	j.url, j.ttl = url, f.ttlOn(url)
	// As defaults, the options also tell the adapter which TTL to size a session for.
	err := s.with(ctx, func(client *anylock.Client) error {
		// A command that cannot run must not wait for its turn, or keep others from theirs.
		path, err := supervise.LookPath(args[0])
		if err != nil && !errors.Is(err, exec.ErrDot) {
			if f.Changed("resume") { // a wrong NAME is taken for the command
				err = fmt.Errorf("%w; the handle is for %s", err, word(name))
			}
			return cannotRun(err)
		}
		j.client, j.command = client, supervise.Command{Path: path, Args: args, Signals: j.signals, SpareLeftovers: f.spareLeftovers}
		if f.Changed("grace") {
			j.command.Grace = &f.grace.Duration
		}
		// A scheduled command is tried under the lock, just before its tick is taken.
		if f.Changed("min-hold") && !f.scheduled() || f.Changed("resume") {
			if err := j.tryCommand(); err != nil {
				return err
			}
		}
		switch {
		case f.scheduled():
			return j.once(ctx, tick)
		case f.lead:
			return j.lead(ctx)
		case f.Changed("resume"):
			return j.hold(ctx, j.resume, j.execute)
		default:
			return j.hold(ctx, j.do, j.execute)
		}
	}, anylock.WithDefaults(f.options()...), anylock.WithTrace(j.request.trace), anylock.WithTrace(j.trace))
	sayEnded(j.ended) // only now, since a write to stderr can block
	return j.finish(err)
}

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
	request
	flags   *runFlags
	url     string
	ttl     time.Duration
	command supervise.Command
	granted time.Time
	ended   supervise.Ended
	// signalled means that the command was sent a signal that asks it to end.
	signalled bool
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
		Granted: func(ctx context.Context, _ anylock.Token) context.Context {
			j.granted = time.Now()
			return ctx
		},
		RenewFailed: func(err error) { j.renewFailure.Store(new(r.Store + "; the last failure was: " + err.Error())) },
	}
}

func (j *job) once(ctx context.Context, tick time.Time) error {
	hook := oncehook.Hook{Ready: j.tryCommand}
	if j.flags.Changed("once-per") {
		hook.DoneFrom = earliestStart(tick, j.flags.oncePer.Duration)
	}
	var ran bool
	err := j.hold(ctx, func(ctx context.Context, work underLock) (err error) {
		ran, err = j.client.Once(oncehook.With(ctx, hook), j.name, tick, work)
		return err
	}, j.execute)
	if err == nil && !ran && !j.flags.quiet {
		say("skipped %s: its tick of %s, or a later one, has been taken", word(j.name), tick.Format(time.RFC3339))
	}
	return err
}

// leadPause keeps a command that loses its lease at once from being started in a tight loop.
const leadPause = 250 * time.Millisecond

// lead stands again after a loss or an outage. Client.Lead would not do, since the command
// is ended before its lease is lost, and a renewal may yet come in between.
func (j *job) lead(ctx context.Context) error {
	for {
		err := j.hold(ctx, j.do, j.execute)
		code, cause := exitOf(err)
		if cause == nil || code != exitLost && code != exitUnavailable || j.signalled || j.interrupt != 0 {
			return err
		}
		sayEnded(j.ended)
		j.ended = supervise.Ended{}
		say("%s; standing again", message(cause))
		time.Sleep(leadPause)
	}
}

// resume is Client.Do for the claim of --resume.
func (j *job) resume(ctx context.Context, work underLock) error {
	// The handle's TTL was for a claim that nobody renewed.
	ttl := j.ttl
	if !j.flags.Changed("ttl") {
		for _, info := range storeInfos(j.url) {
			ttl = min(ttl, cmp.Or(info.MaxTTL, ttl))
		}
	}
	l, err := j.client.Resume(ctx, anylock.Handle(j.flags.resume), append(j.flags.options(), anylock.WithTTL(ttl))...)
	if err != nil {
		return err
	}
	err = work(ctx, l)
	if unlockErr := l.Unlock(ctx); errors.Is(unlockErr, anylock.ErrLost) {
		if err == nil {
			return unlockErr
		}
		return fmt.Errorf("%w (%w)", unlockErr, err)
	}
	return err
}

// longestNotice bounds how long before the end of --max-hold a command gets TERM. It
// is enough for the longest time between TERM and KILL.
const longestNotice = 12 * time.Second

func (j *job) execute(ctx context.Context, l anylock.Lease) error {
	warnOfShortLease(ctx, l, j.flags.grace.Duration)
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
	j.interrupt, j.ended, j.signalled = result.Interrupt, result.Ended, result.Signalled
	switch _, notStarted := errors.AsType[*fs.PathError](err); {
	case notStarted:
		return cannotRun(err)
	case err != nil:
		return exit{code: exitLost, err: err}
	case result.Expired && l.Err() != nil:
		return exit{code: exitLost, err: fmt.Errorf("ended the command: %s: %w", word(j.name), l.Err())}
	case result.Expired && maxHold > 0 && l.ValidUntil().After(nearEnd):
		return exit{code: exitLost, err: fmt.Errorf("ended the command: its --max-hold of %v was nearly up", maxHold)}
	case result.Expired && j.flags.Changed("resume"):
		return exit{code: exitLost, err: fmt.Errorf("ended the command: the lease on %s was running out, by the --max-hold of its acquire, or with no renewal from %s",
			word(j.name), *j.renewFailure.Load())}
	case result.Expired:
		return exit{code: exitLost, err: fmt.Errorf("ended the command: the lease on %s was running out, with no renewal from %s", word(j.name), *j.renewFailure.Load())}
	case result.Code != 0:
		return exit{code: result.Code}
	}
	return nil
}
