package conformance

import (
	"errors"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/backend"
)

// A dead holder or waiter is gone after its TTL plus the store's stated slack.
var noDeadlock = []testCase{
	{name: "HolderProcessKilled", excusedBy: caveats{backend.OneProcess}, run: func(s *scene) {
		rival := s.client(s.long())
		holder := s.startHolder()
		p := rival.queue(name)
		s.sleep(short)
		p.waiting()
		s.must(holder.Kill())
		l := p.granted(s.takeover())
		s.expect(l.Token() > holder.token, "token %d came after %d", l.Token(), holder.token)
	}},

	{name: "ExpiryWakesWaiter", run: func(s *scene) {
		dead, rival := s.faulty(short), s.client(s.long())
		dead.take(name)
		t := rival.acquire(name, backend.Exclusive)
		dead.link.Cut()
		rival.admit(t, s.takeover())
	}},

	{name: "ShortenedTTLWakesWaiter", run: func(s *scene) {
		holder, rival := s.client(s.long()), s.client(s.long())
		held := holder.hold(name, backend.Exclusive)
		t := rival.acquire(name, backend.Exclusive)
		admitted := s.spawn(func() { rival.admit(t, s.takeover()) })
		s.sleep(short / 10) // until the waiter is asleep
		held.TTL = short
		holder.renew(held)
		s.await(admitted, watchdog, "the waiter holds")
	}},

	{name: "RivalOnlyTries", run: func(s *scene) {
		dead, rival := s.faulty(short), s.client(s.long())
		dead.take(name)
		dead.link.Cut()
		s.eventually(s.takeover(), "a TryLock succeeds", func() bool {
			_, err := rival.TryLock(s.ctx, name)
			s.expect(err == nil || errors.Is(err, anylock.ErrBusy), "unexpected error: %v", err)
			return err == nil
		})
	}},

	{name: "ManyDeadWaiters", run: func(s *scene) {
		holder, dead, rival := s.client(s.long()), s.faulty(short), s.client(s.long())
		l := holder.take(name)
		const waiters = 15
		for range waiters {
			dead.start(name)
		}
		rival.sees(name, 1+waiters)
		p := rival.queue(name)
		dead.link.Cut()
		holder.unlock(l)
		p.granted(s.takeover())
	}},

	{name: "DeadPermitHolder", run: func(s *scene) {
		live, dead := s.client(s.long()), s.faulty(short)
		dead.take(name, anylock.Permits(2))
		live.take(name, anylock.Permits(2))
		dead.link.Cut()
		live.lockWithin(s.takeover(), name, anylock.Permits(2))
	}},
}
