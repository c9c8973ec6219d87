package conformance

import (
	"fmt"
	"time"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/backend"
)

// Unlock and Renew touch only their own claim. A late, repeated or resent request
// never harms a successor. Renew never revives.
var ownerOnly = []testCase{
	{name: "StrangerReleasesNothing", run: func(s *scene) {
		holder, stranger := s.client(s.long()), s.client(s.long())
		l := holder.take(name)
		for _, c := range []*client{stranger, holder} {
			s.expect(!c.release(c.claim(name, backend.Exclusive)), "an ID that never acquired was reported live")
		}
		stranger.busy(name)
		holder.unlock(l)
	}},

	{name: "ExpiredHolderAndSuccessor", run: func(s *scene) {
		old, next := s.client(short), s.client(s.long())
		t := old.hold(name, backend.Exclusive)
		l := next.lockWithin(s.takeover(), name)
		_, err := old.backend.Renew(s.ctx, t)
		s.is(err, backend.ErrLost)
		s.expect(!old.release(t.Claim), "an expired claim was reported live")
		old.busy(name)
		next.unlock(l)
	}},

	{name: "RenewAfterExpiry", run: func(s *scene) {
		c := s.client(short)
		t := c.hold(name, backend.Exclusive)
		s.eventually(s.takeover(), "the claim has expired", func() bool { return len(c.inspect(name)) == 0 })
		_, err := c.backend.Renew(s.ctx, t)
		s.is(err, backend.ErrLost)
		c.lock(name)
	}},

	{name: "RenewAfterRelease", run: func(s *scene) {
		c := s.client(s.long())
		holder, waiter := c.hold(name, backend.Exclusive), c.acquire(name, backend.Exclusive)
		for _, t := range []backend.Ticket{waiter, holder} {
			s.expect(c.release(t.Claim), "a live claim was reported gone")
			_, err := c.backend.Renew(s.ctx, t)
			s.is(err, backend.ErrLost)
		}
		c.take(name)
	}},

	{name: "ReleaseRepeatedDuringHandOff", run: func(s *scene) {
		old, next := s.client(s.long()), s.client(s.long())
		for round := range 8 {
			name := fmt.Sprint(round)
			// Not through Lock, which would replace a waiter's claim that was struck.
			t, successor := old.hold(name, backend.Exclusive), next.acquire(name, backend.Exclusive)
			admitted := s.spawn(func() { next.admit(successor, generous) })
			s.together(4, func(i int) {
				time.Sleep(time.Duration(i*round) * 100 * time.Microsecond)
				old.release(t.Claim)
			})
			s.await(admitted, generous, "the successor holds")
			old.busy(name)
			s.expect(next.release(successor.Claim), "the successor's claim is gone")
		}
	}},

	{name: "LateRelease", run: func(s *scene) {
		c, other := s.faulty(s.long()).warm(), s.client(s.long())
		first := c.take(name)
		c.link.HoldRequests()
		unlocked := s.spawn(func() { _ = first.Unlock(s.ctx) })
		s.eventually(generous, "the release is held back", c.link.Held)
		c.link.Strand()
		<-unlocked

		second := c.ready().lock(name)
		c.link.Deliver()
		s.stays(func() { other.busy(name) })
		c.unlock(second)
	}},

	{name: "ReaderRenewsOnlyItself", run: func(s *scene) {
		live, dead, writer := s.client(short), s.faulty(short), s.client(s.long())
		l := live.take(name, anylock.Shared())
		dead.take(name, anylock.Shared())
		dead.link.Cut()
		p := writer.start(name)
		s.eventually(s.takeover(), "only the live reader and the writer are left", func() bool {
			entries := writer.inspect(name)
			return len(entries) == 2 && !entries[1].Held
		})
		p.waiting()
		live.unlock(l)
		p.granted(generous)
	}},
}

// stays runs check for a while, since nothing says when a late request has landed.
func (s *scene) stays(check func()) {
	for range 5 {
		s.sleep(100 * time.Millisecond)
		check()
	}
}
