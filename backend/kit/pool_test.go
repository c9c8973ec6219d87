package kit

import (
	"context"
	"errors"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/anylock/anylock/backend"
)

// wire is a pool of numbered connections, where a dial takes three round trips.
type wire struct {
	*Pool[int]
	mu            sync.Mutex
	trip          time.Duration
	made, closed  int
	forgottenUpTo int
	refusal       error
}

func newWire(t *testing.T) *wire {
	w := &wire{trip: time.Millisecond}
	w.Pool = NewPool(PoolConfig[int]{
		Max: 2, Reserve: 1,
		Dial: func(ctx context.Context) (int, error) {
			if !Sleep(ctx, 3*w.roundTrip()) {
				return 0, ctx.Err()
			}
			w.mu.Lock()
			defer w.mu.Unlock()
			if w.refusal == nil {
				w.made++
			}
			return w.made, w.refusal
		},
		Close: func(int) { w.change(func() { w.closed++ }) },
	})
	t.Cleanup(w.Close)
	return w
}

func (w *wire) change(f func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	f()
}

func (w *wire) roundTrip() (trip time.Duration) {
	w.change(func() { trip = w.trip })
	return trip
}

func (w *wire) connections() (open int) {
	synctest.Wait()
	w.change(func() { open = w.made - w.closed })
	return open
}

// call makes a request that the server works at for d.
func (w *wire) call(ctx context.Context, priority Priority, d time.Duration) (err error) {
	unsent := w.Use(ctx, priority, func(ctx context.Context, conn int) bool {
		w.change(func() {
			if conn <= w.forgottenUpTo {
				d = time.Hour
			}
		})
		Sleep(ctx, w.roundTrip()+d)
		err = context.Cause(ctx)
		return err == nil || w.config.Shared
	})
	return errors.Join(unsent, err)
}

func (w *wire) mustCall(t *testing.T, priority Priority, d time.Duration) {
	if err := w.call(t.Context(), priority, d); err != nil {
		t.Error(err)
	}
}

// fill opens both connections that are not reserved.
func (w *wire) fill(t *testing.T) {
	var calls sync.WaitGroup
	for range 5 {
		calls.Go(func() { w.mustCall(t, PriorityNormal, 50*time.Millisecond) })
	}
	calls.Wait()
}

func TestADialOutlivesItsCaller(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newWire(t)
		w.trip = 70 * time.Millisecond
		var errs []error
		for range 3 {
			ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
			errs = append(errs, w.call(ctx, PriorityNormal, 0))
			cancel()
		}
		if !errors.Is(errs[0], ErrNotSent) || errs[2] != nil || w.connections() != 1 {
			t.Errorf("three calls in a hurry gave %v, and left %d connections", errs, w.connections())
		}
	})
}

func TestOneCallFindsOutEveryForgottenConnection(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newWire(t)
		w.fill(t)
		time.Sleep(time.Second)
		w.change(func() { w.forgottenUpTo = w.made })
		start := time.Now()
		if err := w.call(t.Context(), PriorityNormal, 0); !errors.Is(err, ErrSilent) || time.Since(start) > 2*idleSilence {
			t.Errorf("the call gave %v after %v", err, time.Since(start))
		}
		w.fill(t)
	})
}

func TestASlowLinkKeepsItsConnection(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newWire(t)
		w.mustCall(t, PriorityUrgent, 0)
		time.Sleep(time.Second)
		w.change(func() { w.trip = 3 * time.Second })
		for range 5 {
			w.mustCall(t, PriorityUrgent, 0)
		}
	})
}

func TestACallThatTheServerTakesLongOverGetsThrough(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newWire(t)
		go func() {
			for Sleep(t.Context(), 10*time.Millisecond) {
				_ = w.call(t.Context(), PriorityNormal, 0) // quick calls are no proof that the slow one could be
			}
		}()
		for tries := 1; w.call(t.Context(), PriorityUrgent, 3*time.Second) != nil; tries++ {
			if tries == 4 {
				t.Fatal("every try was taken for silence")
			}
		}
	})
}

func TestAnAnswerThatIsHeldBackIsNoSilence(t *testing.T) {
	// Over the longer link, the connection is being tested when the answer begins.
	for _, trip := range []time.Duration{time.Millisecond, 2 * idleSilence} {
		synctest.Test(t, func(t *testing.T) {
			const heldBack = 5 * time.Second
			w := newWire(t)
			w.mustCall(t, PriorityUrgent, 0)
			time.Sleep(time.Second)
			w.change(func() { w.trip = trip })
			start := time.Now()
			unsent := w.Use(t.Context(), PriorityUrgent, func(ctx context.Context, _ int) bool {
				Sleep(ctx, trip)
				w.Expect(ctx, heldBack)
				Sleep(ctx, time.Hour) // the rest never comes
				return false
			})
			if took := time.Since(start); unsent != nil || took < trip+heldBack || took > 2*heldBack {
				t.Errorf("with round trips of %v, the call ended after %v, with %v", trip, took, unsent)
			}
		})
	}
}

func TestAnUrgentCallPassesAFlood(t *testing.T) {
	for _, refusal := range []error{nil, errors.New("too many connections")} {
		synctest.Test(t, func(t *testing.T) {
			w := newWire(t)
			w.fill(t)
			w.change(func() { w.refusal = refusal })
			var flood sync.WaitGroup
			for range 100 {
				flood.Go(func() { w.mustCall(t, PriorityNormal, 100*time.Millisecond) })
			}
			synctest.Wait()
			start := time.Now()
			w.mustCall(t, PriorityUrgent, 0)
			if took := time.Since(start); took > 110*time.Millisecond {
				t.Errorf("with the refusal %v, it took %v", refusal, took)
			}
			flood.Wait()
		})
	}
}

func TestOnlyTheLastConnectionStays(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newWire(t)
		w.fill(t)
		busy := w.connections()
		time.Sleep(time.Hour)
		idle := w.connections()
		w.Close()
		if busy != 2 || idle != 1 || w.connections() != 0 {
			t.Errorf("there were %d connections, then %d, and after Close %d", busy, idle, w.connections())
		}
	})
}

func TestSweepsAndPollsKeepNoSecondConnection(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newWire(t)
		w.fill(t)
		for range 2 * maxIdle / time.Second {
			var calls sync.WaitGroup
			for _, priority := range []Priority{PriorityBackground, PriorityBackground, PriorityUrgent} {
				calls.Go(func() { w.mustCall(t, priority, 0) })
			}
			calls.Wait()
			time.Sleep(time.Second)
		}
		if w.connections() != 1 {
			t.Errorf("%d connections are open", w.connections())
		}
	})
}

func TestCallsInAHurryFindOutASharedConnection(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newWire(t)
		w.config.Shared = true
		w.fill(t)
		w.change(func() { w.forgottenUpTo = w.made })
		for tries := 1; ; tries++ {
			ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
			err := w.call(ctx, PriorityNormal, 0)
			cancel()
			if err == nil {
				break
			}
			if tries == 10 {
				t.Fatal("the dead connection is still in use")
			}
		}
	})
}

func TestASharedConnectionThatAnswersOthersIsNotSilent(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newWire(t)
		w.config.Shared = true
		var slow sync.WaitGroup
		slow.Go(func() { w.mustCall(t, PriorityNormal, 5*time.Second) })
		for range 50 {
			w.mustCall(t, PriorityNormal, 100*time.Millisecond)
		}
		slow.Wait()
		w.change(func() {
			if w.made != 1 {
				t.Errorf("%d connections were made", w.made)
			}
		})
	})
}

func TestASharedConnectionIsNotClosedUnderItsCalls(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newWire(t)
		w.config.Shared = true
		w.fill(t)
		time.Sleep(2 * maxIdle)
		w.change(func() { w.trip = 400 * time.Millisecond })
		w.mustCall(t, PriorityNormal, 1100*time.Millisecond) // a new connection answers a moment sooner
		if open := w.connections(); open != 2 {
			t.Errorf("%d connections were open when the call ended", open)
		}
		time.Sleep(2 * maxIdle)
		if open := w.connections(); open != 1 {
			t.Errorf("%d connections stayed", open)
		}
	})
}

func TestARefusedDialFailsItsCallers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newWire(t)
		w.trip = time.Second // so that dials overlap
		w.refusal = backend.ErrDenied
		if err := w.call(t.Context(), PriorityNormal, 0); !errors.Is(err, w.refusal) || !errors.Is(err, ErrNotSent) {
			t.Errorf("the call gave %v", err)
		}
	})
}

func TestRecurringSilenceIsFoundOutAsQuickly(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newWire(t)
		for range 5 {
			w.mustCall(t, PriorityNormal, 0)
			w.change(func() { w.forgottenUpTo = w.made })
			start := time.Now()
			if err := w.call(t.Context(), PriorityNormal, 0); !errors.Is(err, ErrSilent) || time.Since(start) > busySilence*3/2 {
				t.Fatalf("the call gave %v after %v", err, time.Since(start))
			}
		}
	})
}

func TestNoSweepComesBetweenHoldAndUse(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newWire(t)
		w.mustCall(t, PriorityUrgent, 0)
		ctx, err := w.Hold(t.Context(), PriorityUrgent)
		var sweep sync.WaitGroup
		sweep.Go(func() { w.mustCall(t, PriorityBackground, 100*time.Millisecond) })
		synctest.Wait()
		start := time.Now()
		if err := errors.Join(err, w.call(ctx, PriorityUrgent, 0)); err != nil || time.Since(start) != w.trip {
			t.Errorf("the call gave %v after %v", err, time.Since(start))
		}
		sweep.Wait()
	})
}

func TestManyShortWaitsOpenAConnection(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newWire(t)
		w.mustCall(t, PriorityNormal, 0)
		_ = Each(2, func(int) error {
			for range 50 {
				w.mustCall(t, PriorityNormal, 0)
			}
			return nil
		})
		if w.connections() != 2 {
			t.Errorf("%d connections are open", w.connections())
		}
	})
}

// A server that is short of time is likely to be short of connections too.
func TestAConnectionThatFoundNoSilenceIsClosed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newWire(t)
		w.mustCall(t, PriorityUrgent, 0)
		time.Sleep(time.Second)
		w.change(func() { w.trip = 300 * time.Millisecond })
		w.mustCall(t, PriorityUrgent, 0)
		time.Sleep(time.Second)
		if open := w.connections(); w.made != 2 || open != 1 {
			t.Errorf("%d of %d connections are open", open, w.made)
		}
	})
}
