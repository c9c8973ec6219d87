package conformance

import (
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/backend"
)

// A claim passes from one host to another with its token, and with no gap and no overlap.
var handOver = []testCase{
	{name: "PassesAlongAChain", needs: needsAdopter, run: func(s *scene) {
		rival := s.client(s.long())
		limits := []int{backend.Exclusive, backend.Shared, 2}
		s.together(len(limits), func(i int) {
			name, holder := fmt.Sprint(i), s.client(s.long())
			l := holder.take(name, mode(limits[i]), anylock.WithOwner("first host"))
			token, waiter := l.Token(), rival.queue(name)
			for range 3 {
				s.must(l.Renew(s.ctx))
				h := holder.detach(l)
				s.must(l.Unlock(s.ctx))
				s.must(holder.Close())
				holder = s.client(s.long())
				l = holder.resume(h)
				e := rival.inspect(name)[0]
				s.expect(l.Token() == token && e.Token == token, "the token %v became %v, and is listed as %v", token, l.Token(), e.Token)
				s.expect(l.Name() == name && e.Held && e.Owner == "first host" && e.Limit == limits[i], "the claim is listed as %+v", e)
				rival.stale(h)
				waiter.waiting()
			}
			holder.unlock(l)
			next := waiter.granted(generous)
			s.expect(next.Token() > token, "token %d came after %d", next.Token(), token)
			rival.unlock(next)
		})
		s.awaitNoTraces(s.info.Quarantine + s.info.Grace + generous)
	}},

	{name: "OneOfManyResumes", needs: needsAdopter, run: func(s *scene) {
		hosts := s.clients(4, s.long())
		l, holder := hosts[0].take(name), hosts[0]
		for range 5 {
			h := holder.detach(l)
			var winners atomic.Int32
			s.together(2*len(hosts), func(i int) {
				got, err := hosts[i/2].Resume(s.ctx, h)
				if err != nil {
					s.is(err, anylock.ErrLost)
				} else if winners.Add(1) == 1 {
					l, holder = got, hosts[i/2]
				}
			})
			s.expect(winners.Load() == 1, "%d hosts resumed one handle", winners.Load())
			s.must(l.Renew(s.ctx))
		}
		holder.unlock(l)
		hosts[0].lock(name)
	}},

	{name: "DetachedClaimRunsOut", needs: needsAdopter, run: func(s *scene) {
		holder, rival := s.client(short), s.client(s.long())
		l := holder.take(name)
		start := time.Now()
		h := holder.detach(l)
		next := rival.lockWithin(s.takeover(), name)
		s.expect(time.Since(start) > short*9/10, "the claim lasted only %v", time.Since(start))
		holder.stale(h)
		s.must(next.Renew(s.ctx))
	}},

	{name: "HandleIsRenewed", needs: needsAdopter, run: func(s *scene) {
		hosts, holder, rival := s.clients(2, s.long()), s.client(2*short), s.client(s.long())
		h := holder.detach(holder.take(name))
		waiter := rival.queue(name)
		for start := time.Now(); time.Since(start) < 3*short; s.sleep(short / 4) {
			s.together(2*len(hosts), func(i int) { s.must(hosts[i/2].RenewHandle(s.ctx, h)) })
		}
		l := hosts[0].resume(h)
		s.must(hosts[1].Close())
		s.must(l.Renew(s.ctx))
		waiter.waiting()
		hosts[0].unlock(l)
		waiter.granted(generous)
	}},

	{name: "HandleIsUnlocked", needs: needsAdopter, run: func(s *scene) {
		holder, other := s.client(s.long()), s.faulty(s.long()).warm()
		h := holder.detach(holder.take(name))
		waiter := holder.queue(name)
		other.link.Cut()
		s.expect(other.UnlockHandle(s.timeout(short/4), h) != nil, "it worked with the link cut")
		other.link.Heal()
		s.must(other.ready().UnlockHandle(s.ctx, h))
		waiter.granted(generous)
		other.stale(h)
	}},

	// The resumer has a shorter TTL, and dies.
	{name: "ResumedClaimRunsOut", needs: needsAdopter, run: func(s *scene) {
		holder, resumer, rival := s.client(s.long()), s.faulty(s.long()), s.client(s.long())
		l := resumer.resume(holder.detach(holder.take(name)), anylock.WithTTL(2*short))
		s.eventually(generous, "the claim has the shorter TTL", func() bool { return time.Until(rival.inspect(name)[0].Expires) < 3*short })
		resumer.link.Cut()
		rival.lockWithin(short+s.takeover(), name)
		s.is(l.Err(), anylock.ErrLost)
	}},

	// Each host loses the answers from a later moment of its Resume on.
	{name: "LostRepliesCostNothing", needs: needsAdopter, run: func(s *scene) {
		const delay = 20 * time.Millisecond
		holder := s.client(s.long())
		s.together(8, func(i int) {
			name, resumer := fmt.Sprint(i), s.faulty(s.long()).warm()
			l := holder.take(name)
			waiter := holder.queue(name)
			h := holder.detach(l)
			resumer.link.Delay(delay)
			fault := s.spawn(func() {
				s.sleep(time.Duration(1+2*i) * delay)
				resumer.link.HoldReplies()
				s.sleep(3 * delay)
				resumer.link.Cut()
				s.sleep(delay)
				resumer.link.Heal()
			})
			got, err := resumer.Resume(s.ctx, h)
			s.await(fault, generous, "the fault is over")
			for tries := 0; errors.Is(err, anylock.ErrUnavailable) && tries < 3; tries++ {
				got, err = resumer.Resume(s.ctx, h)
			}
			s.must(err)
			s.expect(got.Token() == l.Token(), "the token %v became %v", l.Token(), got.Token())
			waiter.waiting()
			resumer.ready().unlock(got)
			waiter.granted(generous)
		})
	}},

	// Each host gives up at a later moment of its Resume.
	{name: "ResumeThatGivesUpGivesBack", needs: needsAdopter, run: func(s *scene) {
		const delay = 20 * time.Millisecond
		holder := s.client(s.long())
		s.together(8, func(i int) {
			name, resumer := fmt.Sprint(i), s.faulty(s.long()).warm()
			h := holder.detach(holder.take(name))
			resumer.link.Delay(delay)
			l, err := resumer.Resume(s.timeout(time.Duration(1+2*i)*delay), h, anylock.WithTTL(2*short))
			resumer.link.Delay(0)
			if err != nil {
				s.sleep(3 * short) // the claim has kept its own TTL
				holder.busy(name)
				l = resumer.resume(h)
			}
			resumer.unlock(l)
			holder.take(name)
		})
	}},

	// The requests of each host are held up from a later moment on, and arrive after it has given up.
	{name: "LateRequestsStrandNothing", needs: needsAdopter, run: func(s *scene) {
		const delay = 20 * time.Millisecond
		holder := s.client(s.long())
		s.together(6, func(i int) {
			name, resumer := fmt.Sprint(i), s.faulty(s.long()).warm()
			h := holder.detach(holder.take(name))
			resumer.link.Delay(delay)
			fault := s.spawn(func() {
				s.sleep(time.Duration(1+2*i) * delay)
				resumer.link.HoldRequests()
			})
			l, err := resumer.Resume(s.timeout(short/4), h)
			s.await(fault, generous, "the fault has begun")
			resumer.link.Strand()
			s.sleep(short / 2)
			resumer.link.Deliver()
			if err != nil {
				l = resumer.resume(h)
			}
			resumer.ready().unlock(l)
		})
	}},

	{name: "HandleOfAnotherNamespace", needs: needsAdopter, run: func(s *scene) {
		c, other := s.client(s.long()), s.client(s.long(), anylock.WithNamespace(s.namespace+"x"))
		theirs := other.take(name)
		h := c.detach(c.take(name))
		_, err := other.Resume(s.ctx, h)
		s.is(err, anylock.ErrInvalid)
		s.must(theirs.Renew(s.ctx))
		c.resume(h)
	}},

	{name: "DetachedClaimIsRevoked", needs: needsAdopter, run: func(s *scene) {
		c, operator := s.client(2*short), s.client(s.long())
		h := c.detach(c.take(name))
		revoked := operator.revoke(name, operator.inspect(name)[0].ID)
		c.stale(h)
		s.await(revoked, short+s.takeover(), "Revoke returns")
		operator.lock(name)
	}},

	{name: "PassesThroughAMove", needs: needsAdopter, run: func(s *scene) {
		old, both, rival := s.client(s.long()), s.clientOfBoth(), s.clientOfBoth()
		l, holder := old.take(name), old
		token := l.Token()
		pass := func(next *client) {
			h := holder.detach(l)
			rival.busy(name)
			s.must(next.RenewHandle(s.ctx, h))
			l, holder = next.resume(h), next
			s.expect(l.Token() == token, "the token %v became %v", token, l.Token())
			rival.stale(h)
			rival.busy(name)
		}
		pass(both)
		h := both.detach(l)
		_, err := old.Resume(s.ctx, h)
		s.is(err, anylock.ErrInvalid) // or else it would work once in each store
		l = both.resume(h)
		next := s.clientOfNew()
		next.busy(name)
		pass(next)
		pass(both)
		holder.unlock(l)
		after := next.lock(name)
		s.expect(after.Token() > token, "the token fell from %v to %v", token, after.Token())
	}},
}

func (c *client) detach(l anylock.Lease) anylock.Handle {
	h, err := c.Detach(c.s.ctx, l)
	c.s.must(err)
	c.s.is(l.Err(), anylock.ErrDetached)
	return h
}

func (c *client) resume(h anylock.Handle, opts ...anylock.Option) anylock.Lease {
	l, err := c.Resume(c.s.timeout(pause), h, opts...)
	c.s.must(err)
	return l
}

// stale expects h to be of no more use.
func (c *client) stale(h anylock.Handle) {
	_, err := c.Resume(c.s.ctx, h)
	c.s.is(err, anylock.ErrLost)
	c.s.is(c.RenewHandle(c.s.ctx, h), anylock.ErrLost)
	c.s.is(c.UnlockHandle(c.s.ctx, h), anylock.ErrLost)
}
