package anylock

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"
)

const (
	// maxNames bounds one call of LockAll or LeadShards, and maxTries how many of them it asks for at once.
	maxNames = 10_000
	maxTries = 512
)

// Leases is a set of leases that were taken together.
type Leases struct {
	ctx    leaseContext // has the leases
	cancel context.CancelCauseFunc
}

// LockAll locks every one of up to 10,000 names, or none. It asks for many at once,
// but waits for one only while it holds no name that sorts after it, so two calls cannot
// deadlock. A name given twice counts once.
//
// WithMaxWait bounds the whole wait. If a lease is lost while it waits for a
// later name, LockAll returns ErrLost.
func (c *Client) LockAll(ctx context.Context, names []string, opts ...Option) (*Leases, error) {
	return c.lockAll(ctx, names, c.leaseOptions(opts))
}

func (c *Client) lockAll(ctx context.Context, names []string, o options) (_ *Leases, err error) {
	names, err = distinctNames(names)
	if err := errors.Join(err, o.err); err != nil {
		return nil, c.wrapError("lock", "", err)
	}

	all := &Leases{}
	all.ctx.Context, all.cancel = context.WithCancelCause(context.WithoutCancel(ctx))
	complete := false
	defer func() {
		if !complete {
			err = all.undo(ctx, err)
		}
	}()
	if err := all.take(ctx, c, names, o); err != nil || all.Err() != nil {
		return nil, err
	}
	complete = true
	return all, nil
}

// distinctNames checks the names of one call, and returns them sorted, each once.
func distinctNames(names []string) ([]string, error) {
	names = slices.Compact(slices.Sorted(slices.Values(names)))
	if len(names) == 0 || len(names) > maxNames {
		return nil, fmt.Errorf("%w number of names %d: it must be between 1 and %d", ErrInvalid, len(names), maxNames)
	}
	for _, name := range names {
		if err := checkName(name); err != nil {
			return nil, fmt.Errorf("%.80q: %w", name, err)
		}
	}
	return names, nil
}

// take waits for one name and then tries many of the next, by turns.
func (s *Leases) take(ctx context.Context, c *Client, names []string, o options) error {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	defer context.AfterFunc(s.ctx.Context, stop)()

	deadline, bounded := time.Now().Add(o.maxWait), o.maxWait >= 0
	tries := len(names)
	// A rival's try may be in the way for about as long as ours took. If both gave up, neither would win.
	var leastWait time.Duration
	for len(names) > 0 {
		if bounded {
			o.maxWait = max(time.Until(deadline), leastWait)
		}
		l, err := c.lock(ctx, names[0], o)
		if err != nil {
			return err
		}
		s.add(l)
		names = names[1:]

		start := time.Now()
		got, err := c.tryInOrder(ctx, names[:min(tries, len(names))], o)
		s.add(got...)
		storeFailed := errors.Is(err, ErrUnavailable) && !errors.Is(err, errOverloaded)
		if storeFailed && bounded && time.Now().After(deadline) {
			return err
		}
		names = names[len(got):]
		tries = 2*len(got) + 1 // so that few are wasted where most names are busy
		leastWait = min(2*time.Since(start), minTimeout)
	}
	return nil
}

func (s *Leases) add(leases ...*lease) {
	s.ctx.leases = append(s.ctx.leases, leases...)
	for _, l := range leases {
		l.bind(s.cancel)
	}
}

// tryInOrder tries names at once, and keeps the leases before the first that it did not
// get. The error is that name's, if it was tried.
func (c *Client) tryInOrder(ctx context.Context, names []string, o options) (kept []*lease, _ error) {
	o.maxWait = 0
	leases := make([]*lease, len(names))
	defer func() { unlockUnused(ctx, leases[len(kept):]) }()
	var failed atomic.Bool
	errs := inParallel(len(names), maxTries, func(i int) (err error) {
		if !failed.Load() {
			leases[i], err = c.lock(ctx, names[i], o)
			failed.CompareAndSwap(false, err != nil)
		}
		return err
	})
	if gap := slices.Index(leases, nil); gap >= 0 {
		return leases[:gap], errs[gap]
	}
	return leases, nil
}

// unlockUnused frees leases that no work was done under. Some may be nil.
func unlockUnused(ctx context.Context, leases []*lease) {
	leases = slices.DeleteFunc(slices.Clone(leases), func(l *lease) bool { return l == nil })
	inParallel(len(leases), len(leases), func(i int) error {
		leases[i].waiveMinHold()
		return leases[i].Unlock(ctx) // if this fails, it goes on behind the call
	})
}

// undo frees what a failed LockAll had taken, and returns why it failed.
func (s *Leases) undo(ctx context.Context, err error) error {
	for _, l := range s.ctx.leases {
		if ended := l.Err(); ended != nil {
			err = l.claim.client.wrapError("hold", l.Name(), ended)
		}
	}
	if errors.Is(err, ErrUnavailable) {
		// Waiting for the store again would double the time to say that it is away.
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, minTimeout)
		defer cancel()
	}
	unlockUnused(ctx, s.ctx.leases)
	return err
}

// Lease returns the lease on name, or nil if name is not in the set.
func (s *Leases) Lease(name string) Lease {
	if l := s.ctx.find(name); l != nil {
		return l
	}
	return nil
}

// Context ends when any of the leases does, and its cause is Err.
func (s *Leases) Context() context.Context { return &s.ctx }

// Err is nil while every lease is held, and then the Err of the first that ended.
func (s *Leases) Err() error { return context.Cause(s.Context()) }

// Unlock unlocks every lease, and joins their errors.
func (s *Leases) Unlock(ctx context.Context) error {
	if s.Err() == nil {
		s.cancel(ErrReleased)
	}
	leases := s.ctx.leases
	return errors.Join(inParallel(len(leases), len(leases), func(i int) error { return leases[i].Unlock(ctx) })...)
}
