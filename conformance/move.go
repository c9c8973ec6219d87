package conformance

import (
	"time"

	"github.com/anylock/anylock"
)

// A fleet can move from one store to another; here, from one namespace to another.
var moving = []testCase{
	{name: "MoveBetweenNamespaces", run: func(s *scene) {
		stages := []*client{s.client(s.long()), s.clientOfBoth(), s.clientOfNew()}
		held := stages[0].take(name)
		for i, c := range stages[1:] {
			c.busy(name)
			waiter := c.start(name)
			stages[i].unlock(held)
			next := waiter.granted(generous)
			s.expect(next.Token() > held.Token(), "the token fell from %v to %v", held.Token(), next.Token())
			held = next
		}
	}},

	{name: "MoveCarriesMarksAndMinimumHolds", needs: needsMarkLister, excusedBy: minHoldEnds, run: func(s *scene) {
		old, tick := s.client(s.long()), time.Now()
		s.expect(old.once(tick, nil), "the tick did not run")
		old.unlock(old.take("submit", anylock.WithMinHold(s.long())))
		l := old.take("lease")
		s.must(old.Close())
		s.is(l.Err(), anylock.ErrClosed)
		both := s.clientOfBoth()
		_, err := both.Check(s.ctx)
		s.must(err)
		s.must(both.Close())

		next := s.clientOfNew()
		s.expect(!next.once(tick, nil), "the tick ran again after the move")
		next.busy("submit")
		next.take("lease")
	}},

	{name: "MoveLeavesNoHostBehind", run: func(s *scene) {
		both := s.clientOfBoth()
		s.clientOfNew().take("first")
		both.take("second")
		_, err := s.client(s.long()).TryLock(s.ctx, "first")
		s.is(err, anylock.ErrInvalid)
	}},
}

func (s *scene) clientOfNew() *client {
	return s.client(s.long(), anylock.WithNamespace(s.namespace+"-next"), anylock.WithEpoch(1))
}

func (s *scene) clientOfBoth() *client {
	both, err := anylock.Migrate(s.client(s.long()).Client, s.clientOfNew().Client)
	s.must(err)
	s.cleanUp(func() { _ = both.Close() })
	return &client{Client: both, s: s}
}
