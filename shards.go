package anylock

import (
	"cmp"
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/anylock/anylock/backend"
)

// errShed is why the context of a shard ends when it is to pass to another member.
var errShed = errors.New("the shard is passing to another member of its group")

// LeadShards is Lead for up to 10,000 names, which the live members of group share
// evenly. Every member calls it with the same group and shards. It calls fn on a
// goroutine of its own for each shard that this member gets; l.Name() is the shard.
//
// When a member comes or goes, as few shards move as can. The context of a shard that
// must move ends, and the shard passes on once fn has returned.
//
// A member is a shared claim on the name group, so Inspect shows them all.
//
// LeadShards returns when ctx ends, when fn returns although its context has not
// ended, or on an error that time cannot mend. First it ends the context of every
// shard, and waits for the functions.
func (c *Client) LeadShards(ctx context.Context, group string, shards []string, fn func(ctx context.Context, l Lease) error, opts ...Option) error {
	shards, err := distinctNames(shards)
	o := c.options(opts)
	o.require(o.limit == backend.Exclusive, "options: a shard needs an exclusive lock")
	o.require(!o.given.wait, "option: LeadShards waits for as long as its context lives, so it takes no WithMaxWait")
	o.require(!slices.Contains(shards, group), "group: a shard has the same name")
	if err := errors.Join(checkName(group), err, o.err); err != nil {
		return c.wrapError("lead", group, err)
	}
	o.maxWait, o.reentrant = 0, false

	term, stop := c.untilShutdown(ctx)
	defer stop()
	m := &member{client: c, group: group, shards: shards, fn: fn, opts: o}
	term, m.stop = context.WithCancel(term)
	defer m.leave(ctx)
	err = m.lead(term)

	switch returned := m.returned.Load(); {
	case returned != nil:
		return returned.join()
	case !c.isServing():
		err = ErrClosed
	}
	return c.wrapError("lead", group, err)
}

// member is one call of LeadShards.
type member struct {
	client *Client
	group  string
	shards []string
	fn     func(context.Context, Lease) error
	opts   options // of a shard

	// Only the goroutine that called LeadShards touches these.
	membership *lease
	running    []*shard // in the order in which they were taken

	functions sync.WaitGroup
	stop      context.CancelFunc      // ends the term, and with it every shard's context
	returned  atomic.Pointer[outcome] // of the first function that returned unasked
}

// shard is a name whose function this member has started.
type shard struct {
	name     string
	ctx      context.Context
	stepDown context.CancelCauseFunc
	done     atomic.Bool
}

// lead keeps the member at its share, until ctx ends or an error is final.
func (m *member) lead(ctx context.Context) error {
	for {
		start := time.Now()
		err := m.rebalance(ctx)
		if ctx.Err() == nil && err != nil && !errors.Is(err, ErrUnavailable) {
			return err
		}
		if !sleep(ctx, pollPause(start)) {
			return ctx.Err()
		}
	}
}

// leave leaves the group without waiting for the functions, so that the others take each
// shard as soon as it is free.
func (m *member) leave(ctx context.Context) {
	defer m.functions.Wait()
	m.stop()
	if m.membership != nil {
		_ = m.membership.Unlock(context.WithoutCancel(ctx)) // if this fails, it goes on behind the call
	}
}

func (m *member) rebalance(ctx context.Context) error {
	if err := m.join(ctx); err != nil {
		return err
	}
	members, err := m.client.holders(ctx, m.group)
	if err != nil {
		return err
	}
	slices.SortFunc(members, func(a, b Entry) int { return cmp.Or(cmp.Compare(a.Token, b.Token), cmp.Compare(a.ID, b.ID)) })
	rank := slices.IndexFunc(members, func(e Entry) bool { return e.ID == m.membership.claim.id })
	if rank < 0 {
		return nil // the next renewal brings the membership back, or ends it
	}

	m.running = slices.DeleteFunc(m.running, func(s *shard) bool { return s.done.Load() })
	kept := slices.DeleteFunc(slices.Clone(m.running), func(s *shard) bool { return s.ctx.Err() != nil })
	share := shareOf(rank, len(members), len(m.shards))
	if len(kept) < share {
		return m.take(ctx, share-len(kept))
	}
	for _, s := range kept[share:] {
		s.stepDown(errShed)
	}
	return nil
}

// shareOf returns how many shards belong to a member that has rank older ones ahead of it.
// The remainder goes to the oldest. So no share rises when a member comes, and none falls
// when one goes.
func shareOf(rank, members, shards int) int {
	if rank < shards%members {
		return shards/members + 1
	}
	return shards / members
}

// join joins the group, unless the member is in it.
func (m *member) join(ctx context.Context) (err error) {
	if m.membership != nil {
		if m.membership.Err() == nil {
			return nil
		}
		_ = m.membership.Unlock(ctx) // it was lost
	}
	m.membership, err = m.client.lock(ctx, m.group, options{ttl: m.opts.ttl, owner: m.opts.owner, limit: backend.Shared, maxWait: -1})
	return errors.Unwrap(err) // LeadShards says which call it was
}

// take starts up to n of the shards that are free.
func (m *member) take(ctx context.Context, n int) error {
	free, err := m.freeShards(ctx)
	if err != nil {
		return err
	}
	// Other members are after the same ones.
	rand.Shuffle(len(free), func(i, j int) { free[i], free[j] = free[j], free[i] })
	leases := make([]*lease, min(n, len(free)))
	defer func() {
		for _, l := range leases {
			if l != nil {
				m.start(ctx, l)
			}
		}
	}()
	return cmp.Or(inParallel(len(leases), maxParallel, func(i int) (err error) {
		leases[i], err = m.client.lock(ctx, free[i], m.opts)
		if errors.Is(err, ErrBusy) {
			return nil
		}
		return errors.Unwrap(err)
	})...)
}

// freeShards returns those that have no claim, and no function here that is still running.
func (m *member) freeShards(ctx context.Context) (free []string, _ error) {
	running := map[string]bool{}
	for _, s := range m.running {
		running[s.name] = true
	}
	isFree := make([]bool, len(m.shards))
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	inParallel(len(m.shards), maxParallel, func(i int) error {
		if !running[m.shards[i]] {
			entries, err := m.client.inspect(ctx, m.shards[i])
			if err != nil {
				fail(err)
			}
			isFree[i] = len(entries) == 0
		}
		return nil
	})
	for i, name := range m.shards {
		if isFree[i] {
			free = append(free, name)
		}
	}
	return free, context.Cause(ctx)
}

// start runs the function under l.
func (m *member) start(ctx context.Context, l *lease) {
	s := &shard{name: l.Name()}
	s.ctx, s.stepDown = context.WithCancelCause(ctx)
	m.running = append(m.running, s)
	m.functions.Go(func() {
		defer s.done.Store(true)
		defer s.stepDown(nil)
		var asked bool
		result := m.client.run(s.ctx, l, func(ctx context.Context, l Lease) error {
			defer func() { asked = ctx.Err() != nil }()
			return m.fn(ctx, l)
		})
		switch {
		case !asked && result.ended == nil:
			m.returned.CompareAndSwap(nil, &result)
			m.stop()
		case result.ended == nil && result.err != nil && !errors.Is(result.err, context.Canceled) && !errors.Is(result.err, errShed):
			l.claim.warn("a shard's function failed as it stopped", result.err)
		}
	})
}
