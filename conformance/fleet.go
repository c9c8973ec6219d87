package conformance

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"sync"

	"github.com/anylock/anylock"
)

// Hosts see their leader, share shards, and shut down without cutting work short.
var fleet = []testCase{
	{name: "ObserverSeesEachLeader", run: func(s *scene) {
		c, observer := s.client(s.long()), s.faulty(s.long())
		next := observer.observe(name)
		s.expect(len(next(nil)) == 0, "a free name has a holder")
		first := c.take(name)
		s.expect(next(nil)[0].Token == first.Token(), "the first holder is not seen")
		waiter := c.queue(name, anylock.WithOwner("second"))

		observer.link.Cut()
		next(anylock.ErrUnavailable)
		c.unlock(first)
		waiter.granted(generous)
		observer.link.Heal()
		holders := next(nil)
		s.expect(len(holders) == 1 && holders[0].Owner == "second", "the holders are %+v", holders)
		c.sees(name, 1)
	}},

	{name: "ShardsAreShared", run: func(s *scene) {
		s.shareShards(func() *client { return s.client(s.long()) })
	}},

	{name: "ShardsAreSharedInAMove", run: func(s *scene) { s.shareShards(s.clientOfBoth) }},

	{name: "ShardsOfADeadMemberPassOn", run: func(s *scene) {
		g := s.newGroup()
		doomed := s.faulty(2 * short)
		g.join("doomed", doomed)
		g.join("survivor", s.client(s.long()))
		g.settles(map[string]int{"doomed": 3, "survivor": 3})
		doomed.link.Cut()
		g.settles(map[string]int{"survivor": 6})
		doomed.link.Heal()
		g.settles(map[string]int{"doomed": 3, "survivor": 3})
	}},

	{name: "ShutdownDrains", run: func(s *scene) {
		c, rival := s.client(2*short), s.client(s.long())
		l := c.take(name)
		rival.take("other")
		waiter := c.queue("other")
		down := s.spawn(func() { s.must(c.Shutdown(s.ctx)) })
		s.await(waiter.done, generous, "the wait ends")
		s.is(waiter.err, anylock.ErrClosed)
		_, err := c.TryLock(s.ctx, "free")
		s.is(err, anylock.ErrClosed)
		rival.sees("other", 1)

		s.sleep(3 * short)
		s.must(l.Err())
		rival.busy(name)
		s.expect(!closed(down), "Shutdown returned while a lease was held")
		c.unlock(l)
		s.await(down, generous, "Shutdown returns")
		rival.take(name)
	}},

	{name: "FailedSubmitFreesItsNames", run: func(s *scene) {
		c, rival := s.client(s.long()), s.client(s.long())
		submit := func(result error) error {
			return c.DoAll(s.ctx, []string{"a", "b"}, func(context.Context, *anylock.Leases) error {
				rival.busy("a")
				rival.busy("b")
				return result
			}, anylock.WithMinHold(s.long()), anylock.FreeOnError(), anylock.WithMaxWait(0))
		}
		failure := errors.New("the card was declined")
		s.is(submit(failure), failure)
		s.must(submit(nil))
		s.is(submit(nil), anylock.ErrBusy)
	}},
}

// observe returns a function that waits for what Observe yields next, and expects its error to be want.
func (c *client) observe(name string) (next func(want error) []anylock.Entry) {
	var holders []anylock.Entry
	var err error
	yielded, taken := make(chan struct{}), make(chan struct{}, 1)
	c.s.spawn(func() {
		for holders, err = range c.Observe(c.s.ctx, name) {
			select {
			case yielded <- struct{}{}:
				c.s.await(taken, watchdog, "the case goes on")
			case <-c.s.ctx.Done():
			}
		}
	})
	return func(want error) []anylock.Entry {
		c.s.await(yielded, 2*generous, "Observe yields")
		defer func() { taken <- struct{}{} }()
		c.s.expect(errors.Is(err, want), "Observe yields the error %v, want %v", err, want)
		return holders
	}
}

func (s *scene) shareShards(newHost func() *client) {
	g := s.newGroup()
	leaveA := g.join("a", newHost())
	g.settles(map[string]int{"a": 6})
	moves := func(want int, settled map[string]int) {
		got := g.settles(settled)
		s.expect(got == want, "%d shards moved on the way to %v, want %d", got, settled, want)
	}
	g.join("b", newHost())
	moves(3, map[string]int{"a": 3, "b": 3})
	g.join("c", newHost())
	moves(2, map[string]int{"a": 2, "b": 2, "c": 2})
	leaveA()
	moves(2, map[string]int{"b": 3, "c": 3})
}

// shardGroup watches the members of a group that has six shards.
type shardGroup struct {
	*scene
	mu      sync.Mutex
	running map[string]runner // by shard
	starts  int               // since it last settled
}

type runner struct {
	member string
	lease  anylock.Lease
}

func (s *scene) newGroup() *shardGroup { return &shardGroup{scene: s, running: map[string]runner{}} }

func (g *shardGroup) join(member string, c *client) (leave func()) {
	ctx, leave := context.WithCancel(g.ctx)
	shards := []string{"0", "1", "2", "3", "4", "5"}
	g.spawn(func() {
		g.is(c.LeadShards(ctx, "group", shards, func(ctx context.Context, l anylock.Lease) error {
			defer g.stop(l)
			if err := g.start(runner{member, l}); err != nil {
				return err
			}
			<-ctx.Done()
			return ctx.Err()
		}), context.Canceled)
	})
	return leave
}

func (g *shardGroup) start(r runner) error {
	g.mu.Lock()
	defer g.mu.Unlock()
	if other, runs := g.running[r.lease.Name()]; runs && other.lease.Err() == nil {
		return fmt.Errorf("shard %s runs on both %s and %s", r.lease.Name(), other.member, r.member)
	}
	g.running[r.lease.Name()] = r
	g.starts++
	return nil
}

func (g *shardGroup) stop(l anylock.Lease) {
	g.mu.Lock()
	defer g.mu.Unlock()
	maps.DeleteFunc(g.running, func(_ string, r runner) bool { return r.lease == l })
}

// settles waits until each member has its number of shards, and returns how many have started meanwhile.
func (g *shardGroup) settles(want map[string]int) (starts int) {
	g.eventually(g.takeover()+2*generous, fmt.Sprint("the shares are ", want), func() bool {
		g.mu.Lock()
		defer g.mu.Unlock()
		shares := map[string]int{}
		for _, r := range g.running {
			shares[r.member]++
		}
		starts += g.starts
		g.starts = 0
		return maps.Equal(shares, want)
	})
	return starts
}
