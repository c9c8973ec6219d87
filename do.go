package anylock

import (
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

// Lead is Do that stands again after a loss or an outage, once fn has returned.
// It returns when ctx ends, when fn returns while still leading, or on an error
// that time cannot mend, such as ErrDenied or ErrClosed.
func (c *Client) Lead(ctx context.Context, name string, fn func(ctx context.Context, l Lease) error, opts ...Option) error {
	o := c.options(opts)
	var pause backoff
	for {
		l, err := c.lock(ctx, name, o)
		if err == nil {
			result := c.run(ctx, l, fn)
			if !errors.Is(result.ended, ErrLost) {
				return result.join()
			}
		} else if ctx.Err() != nil || !errors.Is(err, ErrUnavailable) {
			return err
		}
		pause.sleep(ctx, minTimeout)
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
func (c *Client) run(ctx context.Context, l *lease, fn func(context.Context, Lease) error) (result outcome) {
	if !c.beginFunction(l.claim) {
		l.waiveMinHold()
		return outcome{ended: c.wrapError("lock", l.Name(), ErrClosed)}
	}
	defer func() {
		defer c.endFunction(l.claim)
		switch err := l.Unlock(ctx); {
		case errors.Is(err, ErrLost) || errors.Is(err, ErrClosed):
			result.ended = c.wrapError("hold", l.Name(), errors.Unwrap(err))
		case err != nil:
			l.claim.warn("release failed after the function returned", err)
		}
	}()

	work, cancel := context.WithCancelCause(valuesFrom{ctx, context.WithoutCancel(l.values)})
	defer cancel(ErrReleased)
	l.bind(cancel)
	return outcome{err: fn(&leaseContext{Context: work, leases: []*lease{l}}, l)}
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
