package conformance

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/backend"
)

const (
	// quarantine is what the clients of these cases ask for.
	quarantine = 2 * short
	// pause is how long a store may take to grant again. It may remember that other
	// clients asked for the default.
	pause = backend.DefaultQuarantine + generous
)

// A store that may have forgotten grants nothing until what it forgot has run out,
// and clients put back what they know.
var forgetting = forgets([]testCase{
	{name: "HoldersKeepTheirLeases", run: func(s *scene) {
		holder, rival := s.client(s.long()), s.client(s.long())
		var leases []anylock.Lease
		for _, limit := range []int{backend.Exclusive, backend.Shared, backend.Shared, 2, 2} {
			leases = append(leases, holder.take(fmt.Sprint(limit), mode(limit)))
		}
		waiter := rival.queue("1")
		s.forget()

		for _, name := range []string{"0", "1", "2", "free"} {
			rival.quarantined(name)
		}
		s.must(rival.Ping(s.ctx))
		rival.lockWithin(pause, "free", anylock.WithTTL(short))
		rival.awaitAllShards()
		for _, l := range leases {
			s.must(l.Renew(s.ctx))
			listed := slices.ContainsFunc(rival.inspect(l.Name()), func(e anylock.Entry) bool { return e.Held && e.Token == l.Token() })
			s.expect(listed, "%q lists no holder with the token %v", l.Name(), l.Token())
			rival.busy(l.Name())
		}
		rival.busy("2", anylock.Permits(2))
		waiter.waiting()
		holder.unlock(leases[0])
		next := waiter.granted(generous)
		s.expect(next.Token() > leases[0].Token(), "token %d came after %d", next.Token(), leases[0].Token())
	}},

	{name: "DetachedClaimIsPutBack", needs: needsAdopter, run: func(s *scene) {
		c, worker := s.client(s.long()), s.client(s.long())
		l := c.take(name)
		waiting, finished := c.detach(l), c.detach(c.take("finished"))
		s.must(c.UnlockHandle(s.ctx, finished))
		s.forget()

		s.expect(worker.resume(waiting).Token() == l.Token(), "the token has changed")
		worker.awaitAllShards()
		c.busy(name)
		worker.stale(finished)
	}},

	{name: "HolderOutOfReachIsToldFirst", run: func(s *scene) {
		holder, rival := s.faulty(s.long()), s.client(s.long())
		first := holder.take(name)
		holder.link.Cut()
		s.forget()
		next := rival.lockWithin(pause, name)
		s.is(first.Err(), anylock.ErrLost)
		s.expect(next.Token() > first.Token(), "token %d came after %d", next.Token(), first.Token())
	}},

	{name: "ReleasedClaimStaysOut", run: func(s *scene) {
		c := s.client(s.long())
		// Each name has a claim that was released, and then as many holders as it takes.
		succeeded := func(name string, limit, next int) (released backend.Ticket, holders []backend.Ticket) {
			released = c.hold(name, limit)
			c.release(released.Claim)
			for range max(next, 1) {
				holders = append(holders, c.hold(name, next))
			}
			return released, holders
		}
		var early, late, holders []backend.Ticket
		for i, limits := range [][2]int{{1, 1}, {1, backend.Shared}, {backend.Shared, 1}, {1, 2}} {
			released, successors := succeeded(fmt.Sprint("early", i), limits[0], limits[1])
			early, holders = append(early, released), append(holders, successors...)
			released, successors = succeeded(fmt.Sprint("late", i), limits[0], limits[1])
			late, holders = append(late, released), append(holders, successors...)
		}
		extra, permits := succeeded("permits", 2, 2)
		unlocked := c.hold("unlocked", backend.Exclusive)
		s.forget()

		c.quarantined("free")
		s.expect(c.release(unlocked.Claim), "a claim that the quarantine protects was reported gone")
		s.together(len(early), func(i int) { _, _ = c.backend.Renew(s.ctx, early[i]) }) // nothing speaks against these yet
		holders = append(holders, permits...)
		s.together(len(holders), func(i int) { c.renew(holders[i]) })
		for _, t := range slices.Concat(early, late, []backend.Ticket{extra, unlocked}) {
			_, err := c.backend.Renew(s.ctx, t)
			s.expect(errors.Is(err, backend.ErrLost), "renewing the released claim on %q gave the error %v", t.Name, err)
		}
		s.together(len(holders), func(i int) { c.renew(holders[i]) })
	}},

	{name: "LateRenewalFromTheWait", run: func(s *scene) {
		c := s.client(s.long())
		first, waiter := c.hold(name, backend.Exclusive), c.acquire(name, backend.Exclusive)
		c.release(first.Claim)
		holder, _ := c.admit(waiter, generous)
		s.forget()

		c.renew(holder)
		_, _ = c.backend.Renew(s.ctx, waiter) // nobody is waiting for the answer
		entries := c.inspect(name)
		s.expect(len(entries) == 1 && entries[0].Held, "after a late renewal, the holder shows as %+v", entries)
	}},

	{name: "MarksAndMinimumHoldsArePutBack", run: func(s *scene) {
		epoch := anylock.WithEpoch(1)
		idle, other := s.client(s.long(), epoch), s.client(s.long(), epoch)
		tick := time.Now()
		s.expect(idle.once(tick, nil), "the tick did not run")
		idle.unlock(idle.take("submit", anylock.WithMinHold(s.long())))
		s.forget()

		ran, err := other.Once(s.timeout(pause), name, tick, func(context.Context, anylock.Lease) error { return nil })
		s.expect(!ran && err == nil, "Once gave %v, %v for a tick that had run", ran, err)
		other.ready().busy("submit")
	}},

	{name: "RevokedStaysRevoked", run: func(s *scene) {
		holder, operator := s.faulty(s.long()), s.client(s.long())
		l := holder.take(name, anylock.Shared())
		s.must(l.Renew(s.ctx)) // so that the next renewal is some way off
		revoked := operator.revoke(name, operator.inspect(name)[0].ID)
		s.forget()
		s.await(l.Context().Done(), generous, "the holder is told")
		s.expect(!closed(revoked), "Revoke returned while the holder was at work")
		s.is(l.Unlock(s.ctx), anylock.ErrLost)
		s.await(revoked, pause, "Revoke returns")
	}},

	{name: "ManualLeaseKeepsItsLength", run: func(s *scene) {
		const ttl = 2 * quarantine
		holder, rival := s.client(s.long()), s.client(s.long())
		start := time.Now()
		l := holder.take(name, anylock.ManualRenew(), anylock.WithTTL(ttl))
		granted := time.Now()
		s.forget()
		s.sleep(time.Until(start.Add(ttl * 2 / 3)))
		s.must(l.Err())
		for _, e := range rival.inspect(name) {
			s.expect(e.Expires.Before(granted.Add(ttl+s.info.Slack+time.Second)), "the claim lasts %v", e.Expires.Sub(granted))
		}
		s.await(l.Context().Done(), ttl, "the lease ends")
		s.expect(l.ValidUntil().After(start.Add(ttl*9/10)) && l.ValidUntil().Before(granted.Add(ttl)),
			"a lease of %v lasted %v", ttl, l.ValidUntil().Sub(start))
	}},
})

// forgets gives cases a short quarantine.
func forgets(cases []testCase) []testCase {
	for i, c := range cases {
		cases[i].needs |= needsForget
		cases[i].run = func(s *scene) {
			s.quarantine = quarantine
			c.run(s)
		}
	}
	return cases
}

// shareLoss runs cases together, and has the store forget once, when each has either
// asked for that or ended. They then sit out one quarantine between them.
func (s *suite) shareLoss(cases []testCase, run func(testCase)) {
	var setUp, running sync.WaitGroup
	setUp.Add(len(cases))
	loss := sync.OnceValue(func() error {
		setUp.Wait()
		return s.Forget(context.Background())
	})
	// The marker must not remember the longer quarantine of the cases before.
	reset := sync.OnceValue(func() error { return s.Forget(context.Background()) })
	for _, c := range cases {
		ready, play := sync.OnceFunc(setUp.Done), c.run
		c.run = func(s *scene) {
			s.must(reset())
			s.loss = func() error {
				ready()
				return loss()
			}
			play(s)
		}
		running.Go(func() {
			defer ready()
			run(c)
		})
	}
	running.Wait()
}

// forget makes the store lose everything. A case calls it once.
func (s *scene) forget() {
	if s.loss != nil {
		s.must(s.loss())
	} else {
		s.must(s.Forget(s.ctx))
	}
}

// awaitAllShards is for a store whose shards each have a quarantine of their own. It
// asks about enough names to reach them all.
func (c *client) awaitAllShards() {
	for i := range 64 {
		c.awaitGrants(fmt.Sprint("shard", i))
	}
}

// quarantined expects TryLock to say that the store is in quarantine.
func (c *client) quarantined(name string) {
	_, err := c.TryLock(c.s.ctx, name)
	c.s.is(err, anylock.ErrUnavailable)
	c.s.expect(strings.Contains(err.Error(), "quarantine=off"), "the error %q does not explain the quarantine", err)
}
