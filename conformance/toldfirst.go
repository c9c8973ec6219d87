package conformance

import (
	"context"
	"fmt"
	"time"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/backend"
)

// A lease ends, with no network needed, before the store can grant its name to
// another. Loss is final.
var toldFirst = []testCase{
	{name: "CloseSparesARunningFunction", run: func(s *scene) {
		c, rival := s.client(s.long()), s.client(s.long())
		running, finish := make(chan struct{}), make(chan struct{})
		s.spawn(func() {
			err := c.Do(s.ctx, name, func(context.Context, anylock.Lease) error {
				close(running)
				s.await(finish, watchdog, "the function may return")
				return nil
			})
			s.is(err, anylock.ErrClosed)
		})
		s.await(running, generous, "the function runs")
		p := rival.queue(name)
		s.must(c.Close())
		s.stays(p.waiting)
		close(finish)
		p.granted(generous)
	}},

	{name: "LinkCut", run: func(s *scene) {
		holder, rival := s.faulty(short), s.client(s.long())
		l := holder.take(name)
		holder.link.Cut()
		s.succeeds(rival, l)

		holder.link.Heal()
		holder.ready()
		s.is(l.Renew(s.ctx), anylock.ErrLost)
		s.is(l.Unlock(s.ctx), anylock.ErrLost)
		s.is(l.Err(), anylock.ErrLost)
		holder.busy(name)
	}},

	{name: "SlowGrant", run: func(s *scene) {
		holder, rival := s.faulty(2*short).warm(), s.client(s.long())
		s.slowAnswer(holder, rival, func() backend.Ticket { return holder.hold(name, backend.Exclusive) })
	}},

	{name: "SlowRenewal", run: func(s *scene) {
		holder, rival := s.faulty(2*short).warm(), s.client(s.long())
		t := holder.hold(name, backend.Exclusive)
		s.slowAnswer(holder, rival, func() backend.Ticket { return holder.renew(t) })
	}},

	{name: "ClaimRemoved", run: func(s *scene) {
		holder, operator := s.client(short), s.client(s.long())
		l := holder.take(name)
		s.must(operator.ForceRelease(s.ctx, name, operator.inspect(name)[0].ID))
		s.await(l.Context().Done(), generous, "the holder is told")
		s.is(l.Err(), anylock.ErrLost)
	}},

	{name: "NotRenewedByHand", run: func(s *scene) {
		holder, rival := s.client(short), s.client(s.long())
		l := holder.take(name, anylock.ManualRenew())
		for range 5 {
			s.sleep(short / 4)
			s.must(l.Renew(s.ctx))
		}
		rival.busy(name)
		s.succeeds(rival, l)
	}},

	{name: "MaximumHold", run: func(s *scene) {
		holder, rival := s.client(s.long()), s.client(s.long())
		s.succeeds(rival, holder.take(name, anylock.WithMaxHold(short)))
	}},

	{name: "BlackholeTwentyTimes", alone: true, run: func(s *scene) {
		rival := s.client(s.long())
		holders := make([]*client, 20)
		s.together(len(holders), func(i int) { holders[i] = s.faulty(short) })
		s.together(len(holders), func(i int) {
			l := holders[i].lock(fmt.Sprint(i))
			s.sleep(short * time.Duration(i) / 40) // at every phase of a renewal
			s.must(l.Err())
			holders[i].link.Blackhole()
			s.succeeds(rival, l)
			holders[i].link.Heal()
		})
	}},

	{name: "ServerFrozen", alone: true, run: func(s *scene) {
		holder, rival := s.faulty(short), s.client(s.long())
		l := holder.take(name)
		ended := l.Context().Done()
		thaw := s.freeze()
		s.await(ended, short+generous, "the holder is told")
		thaw()
		s.succeeds(rival.ready(), l)
	}},
}

// succeeds has rival wait for the name of l, which must be lost by then.
func (s *scene) succeeds(rival *client, l anylock.Lease) {
	next := rival.lockWithin(s.takeover(), l.Name())
	s.expect(closed(l.Context().Done()), "a rival holds %q, and the lease is valid for %v more", l.Name(), time.Until(l.ValidUntil()))
	s.is(context.Cause(l.Context()), anylock.ErrLost)
	s.expect(next.Token() > l.Token(), "token %d came after %d", next.Token(), l.Token())
}

// slowAnswer delays the reply to request and then cuts the holder off. The
// ticket must count from the request's sending, not from its answer.
func (s *scene) slowAnswer(holder, rival *client, request func() backend.Ticket) {
	holder.link.HoldReplies()
	var t backend.Ticket
	answered := s.spawn(func() { t = request() })
	s.eventually(generous, "a reply is held back", holder.link.Held)
	s.sleep(short / 4)
	holder.link.Heal()
	s.await(answered, generous, "the reply arrives")
	holder.link.Blackhole()

	rival.lockWithin(short+s.takeover(), name)
	// Stores round to milliseconds; the core's margin covers that.
	early := time.Until(t.Until)
	s.expect(early < 2*time.Millisecond, "a rival holds %v before the ticket's Until", early)
}
