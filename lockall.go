package anylock

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"
)

// maxNames bounds one call of LockAll, whose context reads every lease's clock.
const maxNames = 10_000

// Leases is a set of leases that were taken together.
type Leases struct {
	leases []*lease // by name
	ctx    context.Context
	cancel context.CancelCauseFunc
}

// LockAll locks every one of up to 10,000 names, or none. It takes them in sorted
// order, so two calls cannot deadlock; a name given twice counts once.
// WithMaxWait bounds the whole wait. If a lease is lost while it waits for a
// later name, LockAll returns ErrLost.
func (c *Client) LockAll(ctx context.Context, names []string, opts ...Option) (*Leases, error) {
	names = slices.Compact(slices.Sorted(slices.Values(names)))
	o := c.options(opts)
	o.require(0 < len(names) && len(names) <= maxNames, "number of names %d: it must be between 1 and %d", len(names), maxNames)
	if o.err != nil {
		return nil, c.wrapError("lock", "", o.err)
	}
	for _, name := range names {
		if err := checkName(name); err != nil {
			return nil, c.wrapError("lock", name, err)
		}
	}

	all := &Leases{}
	all.ctx, all.cancel = context.WithCancelCause(context.WithoutCancel(ctx))
	wait, stop := context.WithCancel(ctx)
	defer stop()
	defer context.AfterFunc(all.ctx, stop)()

	deadline := time.Now().Add(o.maxWait)
	for _, name := range names {
		if o.maxWait > 0 {
			o.maxWait = max(time.Until(deadline), 0)
		}
		l, err := c.lock(wait, name, o)
		if err != nil {
			return nil, all.undo(ctx, err)
		}
		all.leases = append(all.leases, l)
		l.bind(all.cancel)
	}
	if all.Err() != nil {
		return nil, all.undo(ctx, nil)
	}
	return all, nil
}

// undo frees what a failed LockAll had taken, and returns why it failed.
func (s *Leases) undo(ctx context.Context, err error) error {
	for _, l := range s.leases {
		if ended := l.Err(); ended != nil {
			err = l.claim.client.wrapError("hold", l.Name(), ended)
		}
		l.waiveMinHold()
	}
	if errors.Is(err, ErrUnavailable) {
		// Waiting for the store again would double the time to say that it is away.
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, minTimeout)
		defer cancel()
	}
	_ = s.Unlock(ctx) // it goes on behind the call
	return err
}

// Lease returns the lease on name, or nil if name is not in the set.
func (s *Leases) Lease(name string) Lease {
	i, ok := slices.BinarySearchFunc(s.leases, name, func(l *lease, name string) int { return strings.Compare(l.Name(), name) })
	if !ok {
		return nil
	}
	return s.leases[i]
}

// Context ends when any of the leases does, and its cause is Err.
func (s *Leases) Context() context.Context { return &leaseContext{s.ctx, s.leases} }

// Err is nil while every lease is held, and then the Err of the first that ended.
func (s *Leases) Err() error { return context.Cause(s.Context()) }

// Unlock unlocks every lease, and joins their errors.
func (s *Leases) Unlock(ctx context.Context) error {
	if s.Err() == nil {
		s.cancel(ErrReleased)
	}
	n := len(s.leases)
	return errors.Join(inParallel(n, n, func(i int) error { return s.leases[i].Unlock(ctx) })...)
}
