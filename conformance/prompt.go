package conformance

import (
	"context"
	"errors"
	"time"

	"github.com/anylock/anylock"
)

// A call returns as soon as its context ends, whatever the store does.
var prompt = []testCase{
	{name: "Waiting", run: func(s *scene) {
		holder, waiter := s.client(s.long()), s.client(s.long())
		holder.take(name)
		p := waiter.queue(name)
		s.sleep(short / 4)
		p.cancel()
		s.await(p.done, short, "the cancelled Lock returns")
		s.is(p.err, context.Canceled)
		s.is(p.err, anylock.ErrBusy)
	}},

	{name: "Blackhole", run: func(s *scene) {
		c := s.faulty(s.long())
		s.everyCallReturns(c, c.link.Blackhole)
	}},

	{name: "ServerFrozen", alone: true, run: func(s *scene) {
		s.everyCallReturns(s.faulty(s.long()), func() { s.freeze() })
	}},

	// A request that has no company may take another way to the store.
	{name: "LoneCall", run: func(s *scene) {
		c := s.faulty(s.long()).warm()
		c.link.Blackhole()
		ctx, cancel := context.WithCancel(s.ctx)
		defer cancel()
		done := s.spawn(func() { _, err := c.TryLock(ctx, name); s.is(err, context.Canceled) })
		s.sleep(200 * time.Millisecond)
		cancel()
		s.await(done, short, "TryLock returns")
	}},

	{name: "RefusedFromTheStart", run: func(s *scene) { s.unreachable(link.Cut) }},
	{name: "SilentFromTheStart", run: func(s *scene) { s.unreachable(link.Blackhole) }},

	{name: "CloseDuringBlackhole", run: func(s *scene) {
		c := s.faulty(s.long())
		c.take(name)
		c.queue(name)
		c.link.Blackhole()
		s.await(s.spawn(func() { _ = c.Close() }), generous, "Close returns")
	}},

	// A driver may stop minding the context once it has what it was asked for.
	{name: "SilentWithinAReply", run: func(s *scene) {
		calls := []func(context.Context, *client){
			func(ctx context.Context, c *client) { _, _ = c.TryLock(ctx, name) },
			func(ctx context.Context, c *client) { _, _ = c.Inspect(ctx, name) },
		}
		s.together(len(calls), func(i int) {
			c := s.faulty(s.long()).warm()
			c.link.ClipReplies()
			ctx, cancel := context.WithCancel(s.ctx)
			defer cancel()
			done := s.spawn(func() { calls[i](ctx, c) })
			s.eventually(generous, "a reply is held back", c.link.Held)
			s.sleep(200 * time.Millisecond)
			cancel()
			s.await(done, short, "the call returns")
			s.await(s.spawn(func() { _ = c.Close() }), generous, "Close returns")
		})
	}},
}

// everyCallReturns stalls the store, and cancels a call of each kind. A deadline
// would be too easy: many drivers honour only that.
func (s *scene) everyCallReturns(c *client, stall func()) {
	renewed, unlocked := c.take("renewed"), c.take("unlocked")
	waiter := c.queue("renewed")
	stall()

	ctx, cancel := context.WithCancel(s.ctx)
	defer cancel()
	cancelled := func(err error) { s.is(err, context.Canceled) }
	calls := map[string]<-chan struct{}{
		"Lock":    s.spawn(func() { _, err := c.Lock(ctx, "a"); cancelled(err) }),
		"TryLock": s.spawn(func() { _, err := c.TryLock(ctx, "b"); cancelled(err) }),
		"Inspect": s.spawn(func() { _, err := c.Inspect(ctx, "c"); cancelled(err) }),
		"Ping":    s.spawn(func() { cancelled(c.Ping(ctx)) }),
		"Renew":   s.spawn(func() { cancelled(renewed.Renew(ctx)) }),
		"Unlock":  s.spawn(func() { s.must(unlocked.Unlock(ctx)) }),
		"a wait":  waiter.done,
	}
	s.sleep(200 * time.Millisecond)
	cancel()
	waiter.cancel()
	for call, done := range calls {
		s.await(done, short, call+" returns")
	}
}

// unreachable opens a client of a store that is out of reach, and then lets it through.
func (s *scene) unreachable(fault func(link)) {
	start := time.Now()
	c := s.unconnected(short, fault)
	s.expect(time.Since(start) < short, "opening waited %v for the store", time.Since(start))

	unavailable := func(err error) {
		s.is(err, anylock.ErrUnavailable)
		s.expect(!errors.Is(err, anylock.ErrBusy) && !errors.Is(err, context.DeadlineExceeded), "%q matches too much", err)
	}
	for _, done := range []<-chan struct{}{
		s.spawn(func() { unavailable(c.Ping(s.ctx)) }),
		s.spawn(func() { _, err := c.TryLock(s.ctx, "a"); unavailable(err) }),
		s.spawn(func() { _, err := c.Lock(s.ctx, "b"); unavailable(err) }),
	} {
		s.await(done, generous, "the call gives up")
	}
	c.link.Heal()
	c.ready().lock(name)
}
