package anylock

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"
)

// lease is a caller's handle on a claim that was granted.
type lease struct {
	claim  *claim
	values context.Context // its end means nothing to the lease
	joined bool            // it came of re-entry

	// The rest is guarded by claim.mu.
	cause   error                     // why it ended; set once
	ctx     *leaseContext             // nil until it is asked for
	cancels []context.CancelCauseFunc // of ctx, and of the contexts of Do and LockAll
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
		ctx, cancel := context.WithCancelCause(context.WithoutCancel(l.values))
		l.ctx = &leaseContext{Context: ctx, leases: []*lease{l}}
		l.cancels = append(l.cancels, cancel)
		if l.cause != nil {
			cancel(l.cause)
		}
	}
	return l.ctx
}

func (l *lease) ValidUntil() time.Time {
	l.claim.mu.Lock()
	defer l.claim.mu.Unlock()
	return l.claim.term.validUntil
}

// Err goes through end, since whoever ended the claim may not have got that far. So
// whoever sees an error finds the lease's contexts ended too.
func (l *lease) Err() error { return l.end(l.claim.err()) }

// end ends the lease and its contexts, unless cause is nil, and returns the first
// cause that it was given.
func (l *lease) end(cause error) error {
	l.claim.mu.Lock()
	if l.cause == nil {
		l.cause = cause
	}
	cause = l.cause
	cancels := l.cancels
	l.claim.mu.Unlock()
	if cause != nil {
		for _, cancel := range cancels {
			cancel(cause)
		}
	}
	return cause
}

// bind makes the lease's end call cancel, before the name can pass to another.
func (l *lease) bind(cancel context.CancelCauseFunc) {
	l.claim.mu.Lock()
	l.cancels = append(l.cancels, cancel)
	l.claim.mu.Unlock()
	_ = l.Err() // in case it has ended
}

// waiveMinHold lets Unlock free at once a name that no work was done under. A
// handle that joined another's lease has no say in that.
func (l *lease) waiveMinHold() {
	if !l.joined {
		l.claim.minHoldWaived.Store(true)
	}
}

func (l *lease) Renew(ctx context.Context) error {
	return l.claim.client.wrapError("renew", l.Name(), l.renew(ctx, byHolder))
}

func (l *lease) renew(ctx context.Context, by renewer) error {
	cl := l.claim
	err := l.Err()
	if err == nil {
		err = cl.client.call(ctx, func(ctx context.Context) error {
			err := cl.renew(ctx, by)
			if l.Err() != nil {
				return nil // trying again is of no use
			}
			return err
		})
	}
	return cmp.Or(l.Err(), err)
}

func (l *lease) Unlock(ctx context.Context) error {
	cl := l.claim
	cause := l.end(cmp.Or(cl.err(), ErrReleased))
	unlocked := errors.Is(cause, ErrReleased) || errors.Is(cause, ErrDetached)

	cl.mu.Lock()
	cl.leases = slices.DeleteFunc(cl.leases, func(other *lease) bool { return other == l })
	last := len(cl.leases) == 0
	cl.mu.Unlock()
	if last {
		defer cl.releaseInBackground() // in case a hook panics
		cl.becomeEnding(ErrReleased)
	}

	if !unlocked {
		if last {
			_ = cl.releaseAndWait(ctx, minTimeout) // the answer is known, and the store is likely out of reach
		}
		return cl.client.wrapError("unlock", cl.name, cause)
	}
	if !last {
		return nil
	}
	return cl.client.wrapError("unlock", cl.name, cl.releaseAndWait(ctx, callTimeout))
}
