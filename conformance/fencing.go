package conformance

import (
	"time"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/backend"
)

// A token is positive and fixed for its lease. Of two leases on a name, at least
// one exclusive, the later has the greater token.
var fencing = []testCase{
	{name: "AfterIdling", run: func(s *scene) {
		var r room
		c := s.client(s.long())
		for range 3 {
			r.visit(c, backend.Exclusive)
		}
		s.must(c.Close())
		s.sleep(s.info.Grace + time.Second)
		r.visit(s.client(s.long()), backend.Exclusive)
	}},

	{name: "AcrossClientsAndModes", run: func(s *scene) {
		var r room
		clients := s.clients(3, s.long())
		limits := []int{backend.Exclusive, backend.Exclusive, backend.Shared, backend.Exclusive, 2}
		for i := range 30 {
			r.visit(clients[i%len(clients)], limits[i%len(limits)])
		}
	}},

	{name: "FixedAcrossRenewals", run: func(s *scene) {
		c := s.client(s.long())
		first := c.hold(name, backend.Exclusive)
		waiter := c.acquire(name, backend.Exclusive)
		c.release(c.renew(c.renew(first)).Claim)
		second, _ := c.admit(waiter, generous)
		c.renew(c.renew(second))
		s.expect(0 < first.Token && first.Token < second.Token, "token %d came after %d", second.Token, first.Token)
	}},

	{name: "AfterForcedRelease", run: func(s *scene) {
		holder, operator := s.client(s.long()), s.client(s.long())
		first := holder.take(name)
		s.must(operator.ForceRelease(s.ctx, name, operator.inspect(name)[0].ID))
		second := operator.take(name)
		s.expect(second.Token() > first.Token(), "token %d came after %d", second.Token(), first.Token())
	}},

	{name: "Epoch", run: func(s *scene) {
		var r room
		old := s.client(short)
		r.visit(old, backend.Exclusive)
		next := s.client(s.long(), anylock.WithEpoch(127))
		r.visit(next, backend.Exclusive)
		l := next.take(name)
		s.expect(l.Token()>>56 == 127, "token %d does not have epoch 127", l.Token())
		s.expect(old.inspect(name)[0].Token == l.Token(), "Inspect does not show token %d", l.Token())
		next.unlock(l)

		_, err := s.client(s.long(), anylock.WithEpoch(126)).TryLock(s.ctx, name)
		s.is(err, anylock.ErrInvalid)
		s.sleep(short)
		_, err = old.TryLock(s.ctx, name)
		s.is(err, anylock.ErrInvalid)
	}},

	{name: "UnderContention", alone: true, run: func(s *scene) { s.contend(8, 12, backend.Exclusive) }},

	{name: "AcrossRestart", alone: true, run: func(s *scene) {
		var r room
		c := s.faulty(min(generous, s.long()))
		for range 3 {
			r.visit(c, backend.Exclusive)
		}
		s.must(c.Close())
		s.restart()
		// A store may forget a release in a crash. That costs one TTL, and no safety.
		l := s.client(s.long()).lockWithin(s.long()+s.takeover(), name)
		r.enter(s, l, backend.Exclusive)
	}},
}

func (r *room) visit(c *client, limit int) {
	l := c.lock(name, mode(limit))
	r.enter(c.s, l, limit)()
	c.unlock(l)
}
