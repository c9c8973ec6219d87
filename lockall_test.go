package anylock_test

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/anylock/anylock"
)

func numbered(n int) (names []string) {
	for i := range n {
		names = append(names, fmt.Sprintf("%05d", i))
	}
	return names
}

func TestLockAllAsksForFreeNamesTogether(t *testing.T) {
	inWorld(t, func(w *world) {
		far := &line{Backend: w.store}
		far.delay.Store(int64(100 * time.Millisecond))
		var all *anylock.Leases
		w.takes(0, 3*time.Second, func() {
			var err error
			all, err = w.client(far).LockAll(w.ctx, numbered(10_000), anylock.ManualRenew())
			w.is(err, nil)
		})
		time.Sleep(time.Until(all.Lease("00000").ValidUntil()) - 1)
		for range 10_000 {
			w.is(all.Err(), nil)
		}
		time.Sleep(time.Nanosecond)
		w.is(all.Err(), anylock.ErrLost)
	})
}

func TestLockAllHoldsNoLaterNameWhileItWaits(t *testing.T) {
	inWorld(t, func(w *world) {
		b := w.take(w.rival, "b")
		var later atomic.Int64
		time.AfterFunc(time.Second, func() {
			later.Store(int64(w.claims("c")))
			_ = b.Unlock(w.ctx)
		})
		all, err := w.c.LockAll(w.ctx, []string{"a", "b", "c"}, anylock.WithMinHold(time.Hour))
		w.is(err, nil)
		w.expect(later.Load() == 0 && all.Lease("c").Err() == nil, "c had %d claims during the wait for b", later.Load())
	})
}

func TestOneOfTwoLockAllsThatDoNotWaitWins(t *testing.T) {
	for range 50 {
		inWorld(t, func(w *world) {
			var calls sync.WaitGroup
			var wins atomic.Int64
			for _, own := range []string{"!a", "!b"} {
				far := &line{Backend: w.store}
				far.delay.Store(int64(time.Millisecond))
				c := w.client(far)
				calls.Go(func() {
					if _, err := c.LockAll(w.ctx, append(numbered(20), own), anylock.WithMaxWait(0)); err == nil {
						wins.Add(1)
					}
				})
			}
			calls.Wait()
			w.expect(wins.Load() == 1, "%d calls won", wins.Load())
		})
	}
}

func TestLockAll(t *testing.T) {
	inWorld(t, func(w *world) {
		all, err := w.c.LockAll(w.ctx, []string{"b", "a", "b"})
		w.is(err, nil)
		w.expect(all.Lease("a").Name() == "a" && all.Lease("c") == nil, "Lease finds the wrong names")
		_, err = w.c.Lock(all.Context(), "b")
		w.is(err, anylock.ErrDeadlock)

		w.store.Lose("b")
		w.is(context.Cause(all.Context()), anylock.ErrLost)
		w.is(all.Unlock(w.ctx), anylock.ErrLost)
		w.take(w.rival, "a")
	})
}

func TestLockAllSharesOneMaxWait(t *testing.T) {
	inWorld(t, func(w *world) {
		a := w.take(w.rival, "a")
		w.take(w.rival, "b")
		time.AfterFunc(7*time.Second, func() { _ = a.Unlock(w.ctx) })
		w.takes(10*time.Second, 10*time.Second, func() {
			_, err := w.c.LockAll(w.ctx, []string{"a", "b"}, anylock.WithMaxWait(10*time.Second))
			w.is(err, anylock.ErrBusy)
		})
		w.expect(w.claims("a") == 0, "a name was kept")
	})
}

func TestLockAllFailsIfANameIsLostWhileItWaits(t *testing.T) {
	inWorld(t, func(w *world) {
		w.take(w.rival, "b")
		time.AfterFunc(time.Second, func() { w.store.Lose("a") })
		_, err := w.c.LockAll(w.ctx, []string{"a", "b"})
		w.is(err, anylock.ErrLost)
		w.expect(w.claims("b") == 1, "it still waits")
	})
}

func TestLockAllOfFreeNamesOutlastsASlowStore(t *testing.T) {
	inWorld(t, func(w *world) {
		_, err := w.client(&narrow{Backend: w.store, work: 5 * time.Millisecond}).LockAll(w.ctx, numbered(1000), anylock.WithMaxWait(0), anylock.WithTTL(time.Hour))
		w.is(err, nil)
	})
}

func TestLockAllPassesOnTheHooksPanic(t *testing.T) {
	inWorld(t, func(w *world) {
		c := w.client(w.store, anylock.WithTrace(func(_ context.Context, r anylock.TraceRequest) anylock.Trace {
			if r.Name == "c" {
				panic("hook")
			}
			return anylock.Trace{}
		}))
		defer func() {
			w.expect(recover() == "hook" && w.claims("a")+w.claims("b")+w.claims("d") == 0, "the panic was lost, or left a claim")
		}()
		_, _ = c.LockAll(w.ctx, []string{"a", "b", "c", "d"})
	})
}
