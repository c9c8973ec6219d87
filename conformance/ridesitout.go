package conformance

import (
	"errors"
	"time"

	"github.com/anylock/anylock"
)

// An outage or a reconnect shorter than a third of the granted TTL loses no lock.
var ridesItOut = []testCase{
	{name: "LinkCut", run: func(s *scene) {
		s.rideOut(func(l link) func() { l.Cut(); return l.Heal })
	}},

	{name: "Blackhole", run: func(s *scene) {
		s.rideOut(func(l link) func() { l.Blackhole(); return l.Heal })
	}},

	{name: "RenewalReplyLost", run: func(s *scene) {
		s.rideOut(func(l link) func() { l.HoldReplies(); return func() { l.Cut(); l.Heal() } })
	}},

	{name: "HeldForManyTTLsAfterALoss", run: func(s *scene) {
		holder, rival := s.faulty(short), s.client(s.long())
		lost := holder.take(name)
		holder.link.Cut()
		s.await(lost.Context().Done(), generous, "the lease is lost")
		holder.link.Heal()

		l := holder.ready().lockWithin(s.takeover(), name)
		for range 3 {
			s.sleep(short)
			rival.busy(name)
		}
		holder.unlock(l)
	}},

	{name: "ServerFrozen", alone: true, run: func(s *scene) {
		s.rideOut(func(link) func() { return s.freeze() })
	}},

	{name: "ServerRestarted", alone: true, run: func(s *scene) {
		holder, rival := s.faulty(s.long()), s.faulty(s.long())
		l := holder.take(name)
		p := rival.queue(name)
		s.restart()
		s.eventually(s.long(), "the lease is renewed", func() bool {
			err := l.Renew(s.ctx)
			s.expect(err == nil || errors.Is(err, anylock.ErrUnavailable), "unexpected error: %v", err)
			return err == nil
		})
		rival.ready().busy(name)
		p.waiting()
		holder.unlock(l)
		next := p.granted(generous)
		s.expect(next.Token() > l.Token(), "token %d came after %d", next.Token(), l.Token())
	}},
}

// rideOut starts a fault at the worst moment, just before a renewal, and ends it
// after three tenths of the time that was granted.
func (s *scene) rideOut(fault func(link) (end func())) {
	holder, rival := s.faulty(4*short), s.client(s.long())
	l := holder.take(name)
	until := l.ValidUntil()
	granted := time.Until(until)
	p := rival.queue(name)

	s.sleep(time.Until(until) - granted*7/10)
	end := fault(holder.link)
	s.sleep(granted * 3 / 10)
	end()

	s.eventually(granted, "the lease is renewed", func() bool {
		s.must(l.Err())
		return l.ValidUntil().After(until.Add(granted / 2))
	})
	p.waiting()
	holder.unlock(l)
	p.granted(generous)
}
