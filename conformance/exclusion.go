package conformance

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/backend"
)

// Conflicting leases are never live together.
var exclusion = []testCase{
	{name: "OneClientConflictsWithItself", run: func(s *scene) {
		c := s.client(s.long())
		l := c.take(name, anylock.WithOwner("same"))
		c.busy(name, anylock.WithOwner("same"))
		c.unlock(l)
		c.take(name)
	}},

	{name: "RacingTries", run: func(s *scene) {
		clients := s.clients(4, s.long())
		for round := range 20 {
			var winners atomic.Int32
			s.together(8, func(i int) {
				if _, err := clients[i%4].TryLock(s.ctx, fmt.Sprint(round)); !errors.Is(err, anylock.ErrBusy) {
					s.must(err)
					winners.Add(1)
				}
			})
			s.expect(winners.Load() <= 1, "%d tries won one name", winners.Load())
		}
	}},

	{name: "EveryPairOfModes", run: func(s *scene) {
		a, b := s.client(s.long()), s.client(s.long())
		limits := []int{backend.Exclusive, backend.Shared, 2, 3}
		for _, first := range limits {
			for _, later := range limits {
				name, queue := fmt.Sprint(first, "then", later), []int{first}
				a.take(name, mode(first))
				for range 3 {
					queue = append(queue, later)
					if backend.Admitted(queue) < len(queue) {
						b.busy(name, mode(later))
						break
					}
					b.take(name, mode(later))
				}
			}
		}
	}},

	{name: "ShortReaderBesideLongOne", run: func(s *scene) {
		reader, brief, writer := s.client(s.long()), s.faulty(short), s.client(s.long())
		long := reader.take(name, anylock.Shared())
		brief.take(name, anylock.Shared())
		brief.link.Cut()
		s.eventually(s.takeover(), "the short reader has expired", func() bool {
			writer.busy(name)
			return len(writer.inspect(name)) == 1
		})
		writer.busy(name)
		reader.unlock(long)
	}},

	{name: "RemovedWaiterDoesNotHold", run: func(s *scene) {
		holder, waiter, third := s.client(s.long()), s.client(s.long()), s.client(s.long())
		l := holder.take(name)
		p := waiter.queue(name)
		s.must(third.ForceRelease(s.ctx, name, third.inspect(name)[1].ID))
		holder.unlock(l)

		var r room
		enter := func(c *client, l anylock.Lease) {
			leave := r.enter(s, l, backend.Exclusive)
			s.sleep(200 * time.Millisecond)
			leave()
			c.unlock(l)
		}
		done := s.spawn(func() { enter(third, third.lock(name)) })
		enter(waiter, p.granted(2*generous))
		<-done
	}},

	{name: "Mutex", alone: true, run: func(s *scene) { s.contend(16, 8, backend.Exclusive) }},
	{name: "Semaphore", alone: true, run: func(s *scene) { s.contend(16, 6, 3) }},
	{name: "MixedModes", alone: true, run: func(s *scene) {
		s.contend(16, 6, backend.Shared, backend.Exclusive, backend.Shared, 2, 3)
	}},
	{name: "ThousandGoroutines", alone: true, run: func(s *scene) {
		s.contend(min(1000, cmp.Or(s.info.MaxClaims, 1000)), 1, backend.Exclusive)
	}},
}

func mode(limit int) anylock.Option {
	if limit == backend.Shared {
		return anylock.Shared()
	}
	return anylock.Permits(limit)
}

// contend has goroutines of four clients take one name, each rounds times, in
// the given modes by turns.
func (s *scene) contend(goroutines, rounds int, limits ...int) {
	clients := s.clients(4, s.long())
	var r room
	s.together(goroutines, func(i int) {
		c := clients[i%len(clients)]
		for round := range rounds {
			limit := limits[(i+round)%len(limits)]
			l := c.lockWithin(watchdog, name, mode(limit))
			leave := r.enter(s, l, limit)
			time.Sleep(200 * time.Microsecond)
			leave()
			c.unlock(l)
		}
	})
}

// room is what a name guards. It checks who is inside, and their tokens.
type room struct {
	mu              sync.Mutex
	inside          []int // limits
	highest, writer anylock.Token
}

func (r *room) enter(s *scene, l anylock.Lease, limit int) (leave func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.inside = append(r.inside, limit)
	s.expect(backend.Admitted(r.inside) == len(r.inside), "leases with the limits %v are live together", r.inside)

	floor := r.writer
	if limit == backend.Exclusive {
		floor, r.writer = r.highest, l.Token()
	}
	s.expect(l.Token() > floor, "token %d came after %d", l.Token(), floor)
	r.highest = max(r.highest, l.Token())

	return func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		i := slices.Index(r.inside, limit)
		r.inside = slices.Delete(r.inside, i, i+1)
	}
}
