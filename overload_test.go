package anylock_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/backend"
)

// narrow is a store that works through its requests in order, whether or not anybody still waits
// for them. Names that start with "stuck" get no answer.
type narrow struct {
	backend.Backend
	work, distance time.Duration // for one request

	mu        sync.Mutex
	busyUntil time.Time
}

// capacity is how many locks it can grant and release in a second.
func (n *narrow) capacity() int { return int(time.Second / (2 * n.work)) }

func (n *narrow) occupy(d time.Duration) (until time.Time) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.busyUntil = time.Now().Add(max(time.Until(n.busyUntil), 0) + d)
	return n.busyUntil
}

func (n *narrow) serve(ctx context.Context, name string) error {
	var answer <-chan time.Time
	if !strings.HasPrefix(name, "stuck") {
		answer = time.After(time.Until(n.occupy(n.work)) + n.distance)
	}
	select {
	case <-answer:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (n *narrow) Acquire(ctx context.Context, c backend.Claim) (backend.Ticket, error) {
	t, err := n.Backend.Acquire(ctx, c)
	return t, errors.Join(err, n.serve(ctx, c.Name))
}

func (n *narrow) Renew(ctx context.Context, t backend.Ticket) (backend.Ticket, error) {
	renewed, err := n.Backend.Renew(ctx, t)
	return renewed, errors.Join(err, n.serve(ctx, t.Name))
}

func (n *narrow) Release(ctx context.Context, c backend.Claim) (bool, error) {
	wasLive, err := n.Backend.Release(ctx, c)
	return wasLive, errors.Join(err, n.serve(ctx, ""))
}

func (n *narrow) Mark(ctx context.Context, k backend.Key, value int64) (int64, error) {
	value, err := n.Backend.Mark(ctx, k, value)
	return value, errors.Join(err, n.serve(ctx, ""))
}

// tally is how the calls of offer fared.
type tally struct {
	granted, refusedAtOnce, timedOut, calls, mostCalls atomic.Int64
}

var nextName atomic.Int64

// offer makes steady calls of TryLock for d, and returns without waiting for the last.
func (w *world) offer(c *anylock.Client, prefix string, perSecond int, deadline, d time.Duration) *tally {
	t := &tally{}
	for range int(d.Seconds() * float64(perSecond)) {
		time.Sleep(time.Second / time.Duration(perSecond))
		go func() {
			t.mostCalls.Store(max(t.mostCalls.Load(), t.calls.Add(1)))
			defer t.calls.Add(-1)
			ctx, cancel := context.WithTimeout(w.ctx, deadline)
			defer cancel()
			start := time.Now()
			switch l, err := c.TryLock(ctx, fmt.Sprint(prefix, nextName.Add(1))); {
			case err == nil:
				t.granted.Add(1)
				_ = l.Unlock(w.ctx)
			case !errors.Is(err, anylock.ErrUnavailable):
				t.timedOut.Add(1)
			case time.Since(start) == 0:
				t.refusedAtOnce.Add(1)
			}
		}()
	}
	return t
}

func TestGoodputLevelsOffPastCapacity(t *testing.T) {
	for _, c := range []struct{ distance, deadline time.Duration }{
		{0, 500 * time.Millisecond}, {70 * time.Millisecond, 250 * time.Millisecond}, {50 * time.Millisecond, time.Hour},
	} {
		inWorld(t, func(w *world) {
			store := &narrow{Backend: w.store, work: time.Millisecond, distance: c.distance}
			client, capacity := w.client(store), int64(store.capacity())
			held := w.take(client, "a", anylock.WithTTL(2*time.Second))
			w.offer(client, "", 5*store.capacity(), c.deadline, 3*time.Second)

			got := w.offer(client, "", 5*store.capacity(), c.deadline, 2*time.Second)
			w.offer(client, "", 5*store.capacity(), c.deadline, time.Second/2) // while those end
			w.is(held.Err(), nil)
			w.expect(got.granted.Load() >= 2*capacity*8/10, "%+v: %d grants in 2 s, where %d fit in one", c, got.granted.Load(), capacity)
			w.expect(got.refusedAtOnce.Load() >= 2*capacity*37/10, "%+v: %d refusals came at once", c, got.refusedAtOnce.Load())
			w.expect(got.timedOut.Load() == 0, "%+v: %d calls ran out of time", c, got.timedOut.Load())
			w.expect(got.mostCalls.Load() < capacity, "%+v: %d calls were under way at once", c, got.mostCalls.Load())
		})
	}
}

func TestRecoversFromAPauseUnderLoad(t *testing.T) {
	inWorld(t, func(w *world) {
		store := &narrow{Backend: w.store, work: 250 * time.Microsecond, distance: 5 * time.Millisecond}
		client := w.client(store, anylock.WithDefaults(anylock.WithTTL(time.Second)))
		w.offer(client, "", 1500, 500*time.Millisecond, time.Second)
		store.occupy(time.Second)
		w.offer(client, "", 1500, 500*time.Millisecond, 3*time.Second)

		got := w.offer(client, "", 1500, 500*time.Millisecond, time.Second)
		time.Sleep(time.Second)
		w.expect(got.granted.Load() == 1500, "2 s after the pause, %d calls of 1500 were granted", got.granted.Load())
	})
}

func TestEpochCheckOutlivesItsCaller(t *testing.T) {
	inWorld(t, func(w *world) {
		client := w.client(&narrow{Backend: w.store, work: time.Microsecond, distance: 70 * time.Millisecond})
		_, err := client.TryLock(w.timeout(60*time.Millisecond), "a")
		w.is(err, context.DeadlineExceeded)
		_, err = client.TryLock(w.timeout(100*time.Millisecond), "a") // too short for a check and a claim
		w.is(err, nil)
	})
}

func TestABurstIsServed(t *testing.T) {
	inWorld(t, func(w *world) {
		far := w.client(&narrow{Backend: w.store, work: 50 * time.Microsecond, distance: 100 * time.Millisecond})
		slow := w.client(&narrow{Backend: w.store, work: 10 * time.Millisecond})
		var calls sync.WaitGroup
		errs := make([]error, 2000)
		for i := range errs {
			calls.Go(func() {
				if _, errs[i] = far.TryLock(w.ctx, fmt.Sprint("far", i)); errs[i] == nil {
					errs[i] = slow.Do(w.ctx, fmt.Sprint("slow", i), nothing) // the last waits for over two TTLs
				}
			})
		}
		calls.Wait()
		errs = slices.DeleteFunc(errs, func(err error) bool { return err == nil })
		w.expect(len(errs) == 0, "%d calls failed: %v", len(errs), errs[:min(len(errs), 1)])
	})
}

func TestStuckNamesDoNotShutOutOthers(t *testing.T) {
	inWorld(t, func(w *world) {
		client := w.client(&narrow{Backend: w.store, work: 50 * time.Microsecond, distance: time.Millisecond})
		var stuck sync.WaitGroup
		stuck.Go(func() { w.offer(client, "stuck", 500, time.Hour, 6*time.Second) })
		got := w.offer(client, "", 500, 500*time.Millisecond, 6*time.Second)
		stuck.Wait()
		w.expect(got.granted.Load() > 2950, "%d calls of 3000 were granted", got.granted.Load())
	})
}

func TestQueuedLocksGiveUpOnASilentStore(t *testing.T) {
	inWorld(t, func(w *world) {
		client := w.client(&narrow{Backend: w.store, work: time.Microsecond})
		var calls sync.WaitGroup
		var unavailable atomic.Int64
		w.takes(ttl, 2*ttl, func() {
			for range 3000 {
				calls.Go(func() {
					if _, err := client.Lock(w.ctx, fmt.Sprint("stuck", nextName.Add(1))); errors.Is(err, anylock.ErrUnavailable) {
						unavailable.Add(1)
					}
				})
			}
			calls.Wait()
		})
		w.expect(unavailable.Load() == 3000, "%d calls of 3000 said that the store is unavailable", unavailable.Load())
	})
}

// deaf is a store that loses the requests for marks which are sent before a time.
type deaf struct {
	backend.Backend
	until time.Time
}

func (d deaf) Mark(ctx context.Context, k backend.Key, value int64) (int64, error) {
	if time.Now().Before(d.until) {
		<-ctx.Done()
	}
	return d.Backend.Mark(ctx, k, value)
}

func TestLostEpochCheckHoldsNobodyUp(t *testing.T) {
	inWorld(t, func(w *world) {
		client := w.client(deaf{w.store, time.Now().Add(13 * time.Second)})
		w.offer(client, "", 10, 500*time.Millisecond, 14500*time.Millisecond)
		w.takes(0, 0, func() { w.take(client, "a") })
	})
}
