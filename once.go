package anylock

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/internal/oncehook"
)

// maxAhead is how far ahead of this host's clock a tick or a mark may be. One
// from a wild clock would otherwise skip every tick until that time comes.
const maxAhead = time.Hour

// Once runs fn for a tick on one of the hosts that call it, and reports whether
// that was this one. A tick is the time for which a job was scheduled, the same
// on every host, and counts in milliseconds. The store keeps a mark for name: the
// latest tick. One at or before the mark is skipped.
//
// The mark rises before fn runs, so a tick runs at most once, and the other
// hosts return without waiting for it. With [AtLeastOnce] the mark rises after fn
// returned nil, and the others wait to take over.
//
// fn runs as under [Client.Do]. A tick or mark over an hour ahead is ErrInvalid.
func (c *Client) Once(ctx context.Context, name string, tick time.Time, fn func(ctx context.Context, l Lease) error, opts ...Option) (ran bool, err error) {
	o := c.defaults.with(opts, c.info)
	o.reentrant = false // handles of one lease would not exclude each other
	o.require(o.limit == backend.Exclusive, "options: a job that runs once needs an exclusive lock")
	if err := errors.Join(checkName(name), cmp.Or(o.err, checkTick(tick))); err != nil {
		return false, c.wrapError("once", name, err)
	}
	j := job{client: c, name: name, tick: tick.UnixMilli(), doneFrom: tick.UnixMilli()}
	hook := oncehook.From(ctx) // only the anylock command sets one
	if hook.DoneFrom.UnixMilli() > 0 {
		j.doneFrom = hook.DoneFrom.UnixMilli()
	}

	l, err := j.lockUnlessDone(ctx, o)
	if l == nil {
		return false, err
	}
	err = c.run(ctx, l, func(ctx context.Context, _ Lease) error {
		if done, err := j.awaitDone(ctx, o.maxWait); done || err != nil {
			l.waiveMinHold()
			return err
		}
		if hook.Ready != nil {
			if err := hook.Ready(); err != nil {
				l.waiveMinHold()
				return err
			}
		}
		if !o.atLeastOnce {
			if err := j.raise(ctx); err != nil {
				return err
			}
		}
		// Had this host been paused since it read the mark, another could have run.
		if l.Err() != nil {
			return nil // run reports the loss
		}
		ran = true
		if err := fn(ctx, l); err != nil || !o.atLeastOnce {
			return err
		}
		return j.raise(context.WithoutCancel(ctx))
	}).join()
	return ran, err
}

func checkTick(tick time.Time) error {
	switch {
	case tick.UnixMilli() <= 0:
		return fmt.Errorf("%w tick %v: it must be after 1970", ErrInvalid, tick)
	case time.Until(tick) > maxAhead:
		return fmt.Errorf("%w tick %v: it is over an hour ahead of this host's clock", ErrInvalid, tick)
	}
	return nil
}

// Forget removes the mark that Once keeps for name, so that any tick runs again.
// Another client that knew the mark puts it back if the store later loses data.
func (c *Client) Forget(ctx context.Context, name string) error {
	err := checkName(name)
	if err == nil {
		err = c.call(ctx, func(ctx context.Context) error { return c.store.unmark(ctx, name) })
	}
	return c.wrapError("forget", name, err)
}

// job is one tick of one name.
type job struct {
	client   *Client
	name     string
	tick     int64
	doneFrom int64 // the lowest mark at which the tick is done
}

// lockUnlessDone waits for the name. It returns no lease and no error if the
// mark reaches the tick first.
func (j job) lockUnlessDone(ctx context.Context, o options) (*lease, error) {
	wait, stop := context.WithCancel(ctx)
	var watcher sync.WaitGroup
	var done bool
	watcher.Go(func() {
		// Errors are left to the read that is made under the lock.
		var pause backoff
		for !done && pause.sleep(wait, time.Second) {
			done, _ = j.done(wait)
		}
		stop()
	})
	l, err := j.client.lock(wait, j.name, o)
	stop()
	watcher.Wait()

	if !done && (errors.Is(err, ErrBusy) || backend.IsQuarantine(err) && ctx.Err() == nil) {
		done, _ = j.done(ctx)
	}
	if l == nil && done {
		return nil, nil
	}
	return l, err
}

// done reports whether the mark has reached the tick. In a quarantine only a yes is sure.
func (j job) done(ctx context.Context) (bool, error) {
	mark, err := j.mark(ctx, 0)
	if backend.IgnoreQuarantine(err) == nil && mark >= j.doneFrom {
		return true, nil
	}
	return false, err
}

// awaitDone is done that waits, for up to maxWait, through a quarantine that began
// after the grant.
func (j job) awaitDone(ctx context.Context, maxWait time.Duration) (bool, error) {
	start := time.Now()
	for {
		done, err := j.done(ctx)
		if !backend.IsQuarantine(err) || maxWait >= 0 && time.Since(start) >= maxWait {
			return done, err
		}
		j.client.logQuarantine(ctx, err)
		if !sleep(ctx, quarantinePause(err)) {
			return false, interrupted(ctx, err)
		}
	}
}

func (j job) raise(ctx context.Context) error {
	_, err := j.mark(ctx, j.tick)
	return backend.IgnoreQuarantine(err)
}

func (j job) mark(ctx context.Context, n int64) (mark int64, err error) {
	err = j.client.retry(ctx, func(ctx context.Context) (err error) {
		mark, err = j.client.store.mark(ctx, j.name, n)
		return err
	})
	if backend.IgnoreQuarantine(err) == nil && isWild(mark) {
		err = fmt.Errorf("%w mark %v: it is over an hour ahead of this host's clock; mend the clock that is wrong, then forget the mark", ErrInvalid, time.UnixMilli(mark))
	}
	return mark, j.client.wrapError("once", j.name, err)
}

func isWild(mark int64) bool { return time.Until(time.UnixMilli(mark)) > maxAhead }
