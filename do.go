package anylock

import (
	"cmp"
	"context"
	"errors"
	"fmt"
)

// Do locks name, runs fn, and unlocks when fn returns or panics. The context
// that fn gets ends with ctx or with the lease; the lease is renewed until fn
// returns either way.
//
// Do returns fn's error. If the lease was lost while fn ran, the error matches
// ErrLost too, even when fn returned nil. A release that fails is logged and not
// returned: the work was done.
func (c *Client) Do(ctx context.Context, name string, fn func(ctx context.Context, l Lease) error, opts ...Option) error {
	l, err := c.lock(ctx, name, c.options(opts))
	if err != nil {
		return err
	}
	return c.run(ctx, l, fn).join()
}

// DoAll is Do for the names that [Client.LockAll] takes. The context that fn gets
// ends with ctx or with any of the leases.
func (c *Client) DoAll(ctx context.Context, names []string, fn func(ctx context.Context, l *Leases) error, opts ...Option) error {
	all, err := c.lockAll(ctx, names, c.options(opts))
	if err != nil {
		return err
	}
	return c.runUnder(ctx, all.ctx.leases, func(ctx context.Context) error { return fn(ctx, all) }).join()
}

// Lead is Do that stands again after a loss or an outage, once fn has returned.
// It returns when ctx ends, when fn returns while still leading, or on an error
// that time cannot mend, such as ErrDenied or ErrClosed.
func (c *Client) Lead(ctx context.Context, name string, fn func(ctx context.Context, l Lease) error, opts ...Option) error {
	o := c.options(opts)
	term, stop := c.untilShutdown(ctx)
	defer stop()
	var pause backoff
	for {
		l, err := c.lock(ctx, name, o)
		if err == nil {
			result := c.run(term, l, fn)
			if result.ended == nil && errors.Is(context.Cause(term), ErrClosed) {
				result.ended = c.wrapError("hold", name, ErrClosed)
			}
			if !errors.Is(result.ended, ErrLost) {
				return result.join()
			}
		} else if ctx.Err() != nil || !errors.Is(err, ErrUnavailable) {
			return err
		}
		pause.sleep(term, minTimeout)
	}
}

// outcome is how a function fared under a lease.
type outcome struct {
	err   error // the function's
	ended error // ErrLost or ErrClosed, if the lease did not last
}

func (o outcome) join() error {
	switch {
	case o.ended == nil:
		return o.err
	case o.err == nil:
		return o.ended
	default:
		return fmt.Errorf("%w (the function returned: %w)", o.ended, o.err)
	}
}

// run calls fn under l, and unlocks.
func (c *Client) run(ctx context.Context, l *lease, fn func(context.Context, Lease) error) outcome {
	return c.runUnder(ctx, []*lease{l}, func(ctx context.Context) error { return fn(ctx, l) })
}

// runUnder calls fn under leases, which are sorted by name, and unlocks them.
func (c *Client) runUnder(ctx context.Context, leases []*lease, fn func(context.Context) error) (result outcome) {
	if !c.beginFunction(leases) {
		unlockUnused(ctx, leases)
		return outcome{ended: c.wrapError("lock", leases[0].Name(), ErrClosed)}
	}
	failed := true // until fn has returned nil
	defer func() {
		defer c.endFunction(leases)
		result.ended = c.unlockAfterFunction(ctx, leases, failed)
	}()

	work, cancel := context.WithCancelCause(valuesFrom{ctx, context.WithoutCancel(leases[0].values)})
	defer cancel(ErrReleased)
	for _, l := range leases {
		l.bind(cancel)
	}
	err := fn(&leaseContext{Context: work, leases: leases})
	failed = err != nil
	return outcome{err: err}
}

// unlockAfterFunction returns ErrLost or ErrClosed if any of the leases did not last.
func (c *Client) unlockAfterFunction(ctx context.Context, leases []*lease, failed bool) error {
	return cmp.Or(inParallel(len(leases), len(leases), func(i int) error {
		l := leases[i]
		if failed && l.claim.opts.freeOnError {
			l.waiveMinHold()
		}
		err := l.Unlock(ctx)
		if errors.Is(err, ErrLost) || errors.Is(err, ErrClosed) {
			return c.wrapError("hold", l.Name(), errors.Unwrap(err))
		}
		if err != nil {
			l.claim.warn("release failed after the function returned", err)
		}
		return nil
	})...)
}

// valuesFrom is a context with the values of another that was derived from it,
// such as those that a Trace adds.
type valuesFrom struct {
	context.Context
	values context.Context
}

func (c valuesFrom) Value(key any) any {
	if v := c.values.Value(key); v != nil {
		return v
	}
	return c.Context.Value(key)
}
