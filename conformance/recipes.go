package conformance

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/internal/claimid"
)

// The jobs that are built on locks work on every store.
var recipes = []testCase{
	{name: "MinimumHold", run: func(s *scene) {
		for _, ttl := range []time.Duration{s.long(), short} {
			c := s.client(ttl)
			s.heldFor(c, 3*short/2, c.unlock)
		}
	}},

	{name: "MinimumHoldPastClose", excusedBy: minHoldEnds, run: func(s *scene) {
		c := s.client(s.long())
		s.heldFor(c, short, func(anylock.Lease) { s.must(c.Close()) })
	}},

	{name: "MinimumHoldPastDeath", excusedBy: minHoldEnds, run: func(s *scene) {
		c := s.faulty(short)
		s.heldFor(c, 2*short, func(anylock.Lease) { c.link.Cut() })
	}},

	{name: "Reentry", run: func(s *scene) {
		c, rival := s.client(s.long()), s.client(s.long())
		outer := c.take(name)
		_, err := c.Lock(outer.Context(), name)
		s.is(err, anylock.ErrDeadlock)
		inner, err := c.Lock(outer.Context(), name, anylock.Reentrant())
		s.must(err)
		s.expect(inner.Token() == outer.Token(), "re-entry changed the token")
		c.unlock(outer)
		rival.busy(name)
		c.unlock(inner)
		rival.take(name)
	}},

	{name: "LockAllInOppositeOrders", run: func(s *scene) {
		clients := s.clients(2, s.long())
		var r room
		s.together(4, func(i int) {
			names := []string{"a", "b", "c"}
			if i%2 == 1 {
				slices.Reverse(names)
			}
			for range 4 {
				all, err := clients[i/2].LockAll(s.timeout(2*generous), names)
				s.must(err)
				r.enter(s, all.Lease("b"), backend.Exclusive)()
				s.must(all.Unlock(s.ctx))
			}
		})
	}},

	{name: "LockAllTakesAllOrNone", run: func(s *scene) {
		c, other := s.client(s.long()), s.client(s.long())
		other.take("b")
		_, err := c.LockAll(s.ctx, []string{"a", "b", "c"}, anylock.WithMaxWait(0), anylock.WithMinHold(s.long()))
		s.is(err, anylock.ErrBusy)
		other.take("a")
		other.take("c")
	}},

	{name: "LeadStandsAgain", run: func(s *scene) {
		leader, rival := s.faulty(short), s.client(s.long())
		terms := make(chan anylock.Lease, 2)
		s.spawn(func() {
			err := leader.Lead(s.ctx, name, func(ctx context.Context, l anylock.Lease) error {
				terms <- l
				<-ctx.Done()
				return ctx.Err()
			})
			s.fail("Lead returned %v", err)
		})
		s.eventually(generous, "it leads", func() bool { return len(terms) == 1 })
		first := <-terms
		leader.link.Cut()
		between := rival.lockWithin(s.takeover(), name)
		s.is(first.Err(), anylock.ErrLost)
		leader.link.Heal()
		rival.unlock(between)
		s.eventually(generous, "it leads again", func() bool { return len(terms) == 1 })
		s.expect((<-terms).Token() > between.Token(), "the second term's token is not the highest")
	}},

	{name: "OnceRunsEachTickOnce", run: func(s *scene) {
		hosts := s.clients(4, s.long())
		var runs [8]atomic.Int32
		base := time.Now()
		s.together(len(hosts), func(host int) {
			for i := range runs {
				_, err := hosts[host].Once(s.ctx, name, base.Add(time.Duration(i)*time.Millisecond), func(context.Context, anylock.Lease) error {
					runs[i].Add(1)
					return nil
				})
				s.must(err)
			}
		})
		for i := range runs {
			s.expect(runs[i].Load() == 1, "tick %d ran %d times", i, runs[i].Load())
		}
	}},

	{name: "OnceDoesNotWaitForTheJob", run: func(s *scene) {
		runner, other := s.client(s.long()), s.client(s.long())
		tick := time.Now()
		ran, err := runner.Once(s.ctx, name, tick, func(context.Context, anylock.Lease) error {
			s.expect(!other.once(tick, nil), "a tick ran twice")
			return errFailedJob
		})
		s.expect(ran && errors.Is(err, errFailedJob), "Once returned %v, %v", ran, err)
		s.expect(!other.once(tick, nil), "a failed tick ran again")
		s.must(other.Forget(s.ctx, name))
		s.expect(other.once(tick, nil), "a forgotten tick did not run")
	}},

	{name: "AtLeastOnceTakesOver", run: func(s *scene) {
		dying, other := s.faulty(short), s.client(s.long())
		tick := time.Now()
		s.expect(other.once(tick, errFailedJob, anylock.AtLeastOnce()), "the tick did not run")
		_, err := dying.Once(s.ctx, name, tick, func(ctx context.Context, _ anylock.Lease) error {
			dying.link.Cut()
			s.expect(other.once(tick, nil, anylock.AtLeastOnce()), "no other host took over")
			return ctx.Err()
		}, anylock.AtLeastOnce())
		s.is(err, anylock.ErrLost)
		s.expect(!other.once(tick, nil, anylock.AtLeastOnce()), "a finished tick ran again")
	}},

	{name: "MarksOnlyRise", run: func(s *scene) {
		clients := s.clients(4, s.long())
		const top = 1<<53 - 1
		s.together(32, func(i int) {
			n := int64(top - i*7%32)
			got, err := clients[i%4].backend.Mark(s.ctx, s.key(name), n)
			s.must(err)
			s.expect(got >= n, "raising a mark to %d gave %d", n, got)
		})
		for _, lower := range []int64{0, 1, 0} {
			got, err := clients[0].backend.Mark(s.ctx, s.key(name), lower)
			s.must(err)
			s.expect(got == top, "the mark is %d, want %d", got, int64(top))
		}
	}},

	{name: "MarksByPrefix", needs: needsMarkLister, run: func(s *scene) {
		c, tick := s.client(s.long(), anylock.WithEpoch(1)), time.Now().Truncate(time.Second)
		run := func(c *client, name string) {
			_, err := c.Once(s.ctx, name, tick, func(context.Context, anylock.Lease) error { return nil })
			s.must(err)
		}
		run(s.client(s.long(), anylock.WithNamespace(s.namespace+"x")), "a")
		names := []string{"a", "A", "a*", "a%", "a_", "a/b", "a}b", "ab", "mark:a", "é", "\xff"}
		for _, name := range names {
			run(c, name)
		}
		c.take("held")
		for _, prefix := range []string{"", "a", "a*", "a%", "a/", "\xc3", "\xff", "z"} {
			want := slices.DeleteFunc(slices.Clone(names), func(name string) bool { return !strings.HasPrefix(name, prefix) })
			var got []string
			for m, err := range c.Marks(s.ctx, prefix) {
				s.must(err)
				s.expect(m.Tick.Equal(tick), "the mark of %q is %v, want %v", m.Name, m.Tick, tick)
				got = append(got, m.Name)
			}
			slices.Sort(want)
			slices.Sort(got)
			s.expect(slices.Equal(got, want), "prefix %q has the marks %q, want %q", prefix, got, want)
		}
	}},

	{name: "MarkAcrossRestart", alone: true, run: func(s *scene) {
		tick := time.Now()
		s.expect(s.faulty(s.long()).once(tick, nil), "the tick did not run")
		s.restart()
		s.expect(!s.client(s.long()).once(tick, nil), "a tick ran again after a restart")
	}},
}

var errFailedJob = errors.New("the job failed")

// once calls Once with a job that returns result.
func (c *client) once(tick time.Time, result error, opts ...anylock.Option) (ran bool) {
	ran, err := c.Once(c.s.timeout(c.s.takeover()), name, tick, func(context.Context, anylock.Lease) error { return result }, opts...)
	c.s.expect(errors.Is(err, result), "Once returned %v", err)
	return ran
}

// heldFor takes a name with a minimum hold of d, leaves it, and expects a rival
// to get it soon after d and not before.
func (s *scene) heldFor(c *client, d time.Duration, leave func(anylock.Lease)) {
	rival, name := s.client(s.long()), claimid.New()
	start := time.Now()
	leave(c.take(name, anylock.WithMinHold(d)))
	rival.lockWithin(d+s.takeover(), name)
	s.expect(time.Since(start) >= d, "a minimum hold of %v ended after %v", d, time.Since(start))
}
