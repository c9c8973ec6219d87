package anylock

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/anylock/anylock/backend"
)

// lease is a caller's handle on a claim that was granted.
type lease struct {
	claim  *claim
	values context.Context // its end means nothing to the lease
	joined bool            // it came of re-entry

	// The rest is guarded by claim.mu.
	cause  error         // why it ended; set once
	ctx    *leaseContext // nil until it is asked for
	cancel context.CancelCauseFunc
	bound  context.CancelCauseFunc // ends the context of Do or LockAll
}

// newLease adds a handle. The caller holds mu.
func (cl *claim) newLease(ctx context.Context) *lease {
	l := &lease{claim: cl, values: ctx, joined: len(cl.leases) > 0}
	cl.leases = append(cl.leases, l)
	return l
}

func (l *lease) Name() string { return l.claim.name }
func (l *lease) Token() Token { return l.claim.token }

func (l *lease) Context() context.Context {
	l.claim.mu.Lock()
	defer l.claim.mu.Unlock()
	if l.ctx == nil {
		l.ctx = &leaseContext{leases: []*lease{l}}
		if l.ctx.Context, l.cancel = context.WithCancelCause(context.WithoutCancel(l.values)); l.cause != nil {
			l.cancel(l.cause)
		}
	}
	return l.ctx
}

func (l *lease) ValidUntil() time.Time {
	l.claim.mu.Lock()
	defer l.claim.mu.Unlock()
	return l.claim.validUntil
}

// Err goes through end, since whoever ended the claim may not have got that far.
func (l *lease) Err() error { return l.end(l.claim.err()) }

// end ends the lease and its contexts, unless cause is nil, and returns the first
// cause that it was given.
func (l *lease) end(cause error) error {
	l.claim.mu.Lock()
	if l.cause == nil {
		l.cause = cause
	}
	cause, cancels := l.cause, [...]context.CancelCauseFunc{l.cancel, l.bound}
	l.claim.mu.Unlock()
	for _, cancel := range cancels {
		if cause != nil && cancel != nil {
			cancel(cause)
		}
	}
	return cause
}

// bind makes the lease's end call cancel, before the name can pass to another.
func (l *lease) bind(cancel context.CancelCauseFunc) {
	l.claim.mu.Lock()
	l.bound = cancel
	l.claim.mu.Unlock()
	_ = l.Err() // in case it has ended
}

// waiveMinHold lets Unlock free at once a name that no work was done under. A
// handle that joined another's lease has no say in that.
func (l *lease) waiveMinHold() {
	if !l.joined {
		l.claim.waived.Store(true)
	}
}

func (l *lease) Renew(ctx context.Context) error {
	cl := l.claim
	u, err := cl.beginUpkeep(), l.Err()
	if err == nil {
		err = cl.client.call(ctx, func(ctx context.Context) error {
			ctx, cancel := context.WithCancel(ctx)
			defer cancel()
			defer context.AfterFunc(u.ctx, cancel)()
			if err := cl.renew(ctx, u, true); l.Err() == nil {
				return err
			}
			return nil
		})
		err = cmp.Or(l.Err(), err)
	}
	return cl.client.failed("renew", cl.name, err)
}

func (l *lease) Unlock(ctx context.Context) error {
	cl := l.claim
	err := l.end(cmp.Or(cl.err(), ErrReleased))

	cl.mu.Lock()
	cl.leases = slices.DeleteFunc(cl.leases, func(other *lease) bool { return other == l })
	last := len(cl.leases) == 0
	if last && cl.cause == nil {
		_ = cl.endAndUnlock(ErrReleased)
	} else {
		cl.mu.Unlock()
	}

	switch released := errors.Is(err, ErrReleased); {
	case released && last:
		err = cl.leave(ctx, callLimit)
	case released:
		err = nil
	case last:
		// The answer is known, and the store is likely out of reach.
		_ = cl.leave(ctx, minTry)
	}
	return cl.client.failed("unlock", cl.name, err)
}

// leaseContext is a context that ends with leases. It reads their clocks, so it
// is right before their timers fire, and it tells nested calls what is held.
type leaseContext struct {
	context.Context
	leases []*lease
}

// heldKey finds in a context the claim that a client has on a name.
type heldKey struct {
	client *Client
	name   string
}

func (c *leaseContext) Done() <-chan struct{} {
	c.poll()
	return c.Context.Done()
}

func (c *leaseContext) Err() error {
	c.poll()
	return c.Context.Err()
}

func (c *leaseContext) poll() {
	if c.Context.Err() == nil {
		for _, l := range c.leases {
			_ = l.Err()
		}
	}
}

func (c *leaseContext) Value(key any) any {
	if k, ok := key.(heldKey); ok {
		for _, l := range c.leases {
			if l.claim.client == k.client && l.claim.name == k.name {
				return l.claim
			}
		}
	}
	return c.Context.Value(key)
}

// reenter returns a new handle if ctx comes from a live lease on name, and
// neither a lease nor an error if it does not.
func (c *Client) reenter(ctx context.Context, name string, o options) (*lease, error) {
	cl, _ := ctx.Value(heldKey{c, name}).(*claim)
	if cl == nil {
		return nil, nil
	}
	cl.mu.Lock()
	defer cl.mu.Unlock()
	switch held := cl.opts.limit; {
	case cl.cause != nil || cl.expired():
		return nil, nil
	case o.limit != backend.Shared && (held == backend.Shared || held > o.limit):
		return nil, fmt.Errorf("%w: this context holds the name in a weaker mode, which cannot be upgraded", ErrDeadlock)
	case !o.reentrant:
		return nil, fmt.Errorf("%w: this context already holds the name; pass Reentrant() to join that lease", ErrDeadlock)
	}
	return cl.newLease(ctx), nil
}
