package conformance

import (
	"fmt"
	"sync/atomic"
	"time"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/backend"
)

// hinted is the time that a wake-up is given. It is short of a third of the long
// TTL, when a waiter would look anyway.
const hinted = generous / 2

// Waiters are served in order of arrival. A release wakes those that it admits,
// not the whole queue. TryLock does not jump the queue.
var fair = []testCase{
	{name: "WaitLongerThanTTL", run: func(s *scene) {
		holder, first, second := s.client(s.long()), s.client(short), s.client(s.long())
		l := holder.take(name)
		p1, p2 := first.queue(name), second.queue(name)
		s.sleep(5 * short / 2)
		holder.unlock(l)
		l = p1.granted(generous)
		p2.waiting()
		first.unlock(l)
		p2.granted(generous)
	}},

	{name: "OrderOfArrival", run: func(s *scene) {
		clients := s.clients(3, s.long())
		l := clients[0].take(name)
		var queue []*pending
		for i := range 9 {
			queue = append(queue, clients[i%3].queue(name))
		}
		for i, p := range queue {
			s.must(l.Unlock(s.ctx))
			l = p.granted(generous)
			for _, behind := range queue[i+1:] {
				behind.waiting()
			}
		}
	}},

	{name: "TryDoesNotJump", run: func(s *scene) {
		holder, waiter, late := s.client(s.long()), s.client(s.long()), s.client(s.long())
		l := holder.take(name)
		t := waiter.acquire(name, backend.Exclusive)
		holder.unlock(l)
		// The waiter has not yet asked again, so it does not know that it holds.
		late.busy(name)
		holder.busy(name)
		waiter.admit(t, generous)
	}},

	{name: "WriterIsNotStarved", run: func(s *scene) {
		readers, writer := s.client(s.long()), s.client(s.long())
		l := readers.take(name, anylock.Shared())
		p := writer.queue(name)
		readers.busy(name, anylock.Shared())
		readers.unlock(l)
		p.granted(generous)
	}},

	{name: "ReadersEnterTogetherBetweenWriters", run: func(s *scene) {
		a, b := s.client(s.long()), s.client(s.long())
		first := a.take(name)
		var readers []backend.Ticket
		for range 3 {
			readers = append(readers, b.acquire(name, backend.Shared))
		}
		a.sees(name, 4)
		last := a.queue(name)
		a.unlock(first)
		s.together(len(readers), func(i int) { b.admit(readers[i], hinted) })
		for _, t := range readers {
			last.waiting()
			b.release(t.Claim)
		}
		last.granted(generous)
	}},

	{name: "WriterThatGivesUpAdmitsReaders", run: func(s *scene) {
		readers, writer := s.client(s.long()), s.client(s.long())
		readers.take(name, anylock.Shared())
		p := writer.queue(name)
		t := readers.acquire(name, backend.Shared)
		s.expect(!t.Held, "a reader passed a waiting writer")
		p.giveUp()
		readers.admit(t, hinted)
	}},

	{name: "AnyPermitWakes", run: func(s *scene) {
		holders, waiter := s.client(s.long()), s.client(s.long())
		for leaver := range 3 {
			name := fmt.Sprint(leaver)
			held := []backend.Ticket{holders.hold(name, 3), holders.hold(name, 3), holders.hold(name, 3)}
			t := waiter.acquire(name, 3)
			admitted := s.spawn(func() { waiter.admit(t, hinted) })
			holders.release(held[leaver].Claim)
			<-admitted
		}
	}},

	{name: "ReleaseBeforeWaitIsNotMissed", run: func(s *scene) {
		holder, waiter := s.client(s.long()), s.client(s.long())
		for round := range 10 {
			h := holder.hold(name, backend.Exclusive)
			t := waiter.acquire(name, backend.Exclusive)
			released := s.spawn(func() { holder.release(h.Claim) })
			if round%2 == 0 {
				<-released
			}
			t, _ = waiter.admit(t, hinted)
			waiter.release(t.Claim)
		}
	}},

	{name: "WakeUpLostWithTheLink", run: func(s *scene) {
		holder, waiter := s.client(s.long()), s.faulty(s.long())
		l := holder.take(name)
		p := waiter.queue(name)
		waiter.link.Cut()
		holder.unlock(l)
		waiter.link.Heal()
		p.granted(generous)
	}},

	{name: "NoHerd", alone: true, run: func(s *scene) {
		clients := s.clients(4, s.long())
		h := clients[0].hold(name, backend.Exclusive)
		queue := make([]backend.Ticket, 24)
		for i := range queue {
			queue[i] = clients[i%4].acquire(name, backend.Exclusive)
		}
		var wakes atomic.Int64
		start := time.Now()
		s.spawn(func() { clients[0].release(h.Claim) })
		s.together(len(queue), func(i int) {
			t, n := clients[i%4].admit(queue[i], 2*generous)
			wakes.Add(int64(n))
			s.sleep(10 * time.Millisecond)
			clients[i%4].release(t.Claim)
		})
		// A herd makes 300. Each waiter may also look once a second of its own accord.
		most := int64(len(queue)) * int64(4+time.Since(start)/time.Second)
		s.expect(wakes.Load() <= most, "%d hand-offs woke waiters %d times", len(queue), wakes.Load())
	}},
}
