package conformance

import (
	"context"
	"fmt"
	"runtime"
	"sync"
	"time"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/backend"
)

const (
	// hurried is the deadline of calls in a hurry.
	hurried = 500 * time.Millisecond
	// floodRate is about as many calls a second as one core can make under the race detector.
	floodRate = 3000
)

// Past capacity or on a bad network, a client refuses what it cannot do, keeps what it
// holds, and recovers unaided.
var bends = []testCase{
	{name: "AnswersTakeAFifthOfTheTTL", run: func(s *scene) {
		c := s.faulty(4 * short)
		l := c.take(name)
		granted := time.Until(l.ValidUntil())
		c.link.Delay(granted / 10)
		s.sleep(2 * granted)
		s.must(l.Err())
	}},

	{name: "ConnectionsAreForgotten", run: func(s *scene) {
		holder, rival := s.faulty(4*short), s.faulty(4*short)
		s.together(20, func(int) { holder.warm() }) // so that it has several
		l := holder.take(name)
		p := rival.queue(name)
		forget := func() {
			s.sleep(short / 4)
			s.everyLink(link.Forget)
		}

		forget()
		other := holder.take("other")
		forget()
		holder.unlock(other)
		forget()
		s.outlive(l)
		p.waiting()
		forget()
		holder.unlock(l)
		p.granted(generous)
	}},

	{name: "NewClientFarAwayAndInAHurry", run: func(s *scene) {
		s.client(s.long()) // the store is ready, and only the client is new
		c := s.unconnected(s.long(), func(l link) { l.Delay(35 * time.Millisecond) })
		t := c.offer(20, hurried/2)
		defer t.stop()
		s.eventually(2*generous, "calls are granted", func() bool { return t.granted.Load() >= 20 })
	}},

	{name: "UnsentNeedsNoRelease", run: func(s *scene) {
		s.client(s.long())
		b, l := s.linked(s.long(), func(link) {})
		counter := &releaseCounter{Backend: b, failed: map[string]bool{}}
		c := s.newClient(counter, s.long(), nil).ready().warm()
		s.cleanUp(l.Heal)
		l.Cut()
		const calls = 50
		for i := range calls {
			_, err := c.TryLock(s.timeout(hurried/10), fmt.Sprint(i))
			s.expect(err != nil, "a lock was granted over a link that is cut")
		}
		s.sleep(2 * short) // for releases to time out
		counter.mu.Lock()
		defer counter.mu.Unlock()
		s.expect(len(counter.failed) <= calls/5, "%d calls with no connection left %d claims to release", calls, len(counter.failed))
	}},

	{name: "ManyLeasesFarAway", alone: true, run: func(s *scene) {
		c := s.faulty(4 * short)
		// Ten connections that renew one lease at a time would keep about 130.
		leases := make([]anylock.Lease, 400)
		s.together(len(leases), func(i int) { leases[i] = c.lockWithin(watchdog, fmt.Sprint(i)) })
		c.link.Delay(200 * time.Millisecond)
		s.outlive(leases...)
	}},

	{name: "PauseUnderSteadyCalls", alone: true, run: func(s *scene) {
		c := s.faulty(short / 2) // so that the epoch is due for a check within the pause
		c.link.Delay(10 * time.Millisecond)
		t := c.offer(100, hurried)
		defer t.stop()
		t.flows(s)
		thaw := s.freeze()
		s.sleep(time.Second)
		thaw()
		t.flows(s)
	}},

	{name: "Overload", alone: true, run: func(s *scene) {
		c := s.faulty(4 * short)
		held := c.take(name)
		c.link.Delay(25 * time.Millisecond)
		idle := runtime.NumGoroutine()

		flood := c.offer(floodRate, hurried)
		defer flood.stop()
		s.sleep(short / 2)
		s.eventually(generous, "calls are granted in the flood", func() bool {
			_, granted := flood.during(s, short)
			return granted >= 50
		})
		goroutines := runtime.NumGoroutine() - idle
		flood.stop()
		s.expect(goroutines < 2*floodRate, "the flood ran %d goroutines", goroutines)

		t := c.offer(50, hurried)
		defer t.stop()
		t.flows(s)
		s.must(held.Err())
	}},
}

// outlive waits until each lease has been renewed from now.
func (s *scene) outlive(leases ...anylock.Lease) {
	ends := make([]time.Time, len(leases))
	for i, l := range leases {
		ends[i] = l.ValidUntil()
	}
	for i, l := range leases {
		s.eventually(s.long(), "the lease is renewed", func() bool {
			s.must(l.Err())
			return l.ValidUntil().After(ends[i])
		})
	}
}

// releaseCounter notes the claims whose release has failed.
type releaseCounter struct {
	backend.Backend
	mu     sync.Mutex
	failed map[string]bool // by ID
}

func (r *releaseCounter) Release(ctx context.Context, c backend.Claim) (bool, error) {
	wasLive, err := r.Backend.Release(ctx, c)
	if err != nil {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.failed[c.ID] = true
	}
	return wasLive, err
}
