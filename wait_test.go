package anylock_test

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"time"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/backend"
)

func TestContextBoundsOnlyTheWait(t *testing.T) {
	inWorld(t, func(w *world) {
		type key struct{}
		l, err := w.c.Lock(context.WithValue(w.timeout(time.Second), key{}, "kept"), "a")
		w.is(err, nil)
		time.Sleep(10 * ttl)
		w.is(l.Context().Err(), nil)
		w.expect(l.Context().Value(key{}) == "kept", "the lease's context lost a value")

		w.takes(time.Hour, time.Hour, func() { _, err = w.rival.Lock(w.timeout(time.Hour), "a") })
		w.is(err, context.DeadlineExceeded)
		w.is(err, anylock.ErrBusy)
		w.expect(w.claims("a") == 1, "the waiter is still queued")
	})
}

func TestEndedContextTakesNothing(t *testing.T) {
	inWorld(t, func(w *world) {
		l, err := w.c.Lock(w.timeout(0), "a")
		w.is(err, context.DeadlineExceeded)
		w.expect(l == nil && w.claims("a") == 0, "a lease was taken")
	})
}

func TestMaxWait(t *testing.T) {
	inWorld(t, func(w *world) {
		w.take(w.rival, "a")
		for _, d := range []time.Duration{0, time.Second, time.Minute} {
			w.takes(d, d, func() {
				_, err := w.c.Lock(w.ctx, "a", anylock.WithMaxWait(d))
				w.is(err, anylock.ErrBusy)
				w.expect(!errors.Is(err, context.DeadlineExceeded), "%v matches the context's error", err)
			})
		}
	})
}

func TestMaxWaitDoesNotBoundTheStore(t *testing.T) {
	inWorld(t, func(w *world) {
		slow := &line{Backend: w.store}
		slow.delay.Store(int64(time.Second))
		_, err := w.client(slow).Lock(w.ctx, "a", anylock.WithMaxWait(time.Millisecond))
		w.is(err, nil)
	})
}

func TestStoreOutOfReach(t *testing.T) {
	inWorld(t, func(w *world) {
		silent, refusing := &line{Backend: w.store}, &line{Backend: w.store}
		silent.delay.Store(int64(time.Hour))
		refusing.fails.Store(new(errors.New("refused")))
		for _, l := range []*line{silent, refusing} {
			c := w.client(l)
			unavailable := func(_ anylock.Lease, err error) {
				w.is(err, anylock.ErrUnavailable)
				w.expect(!errors.Is(err, anylock.ErrBusy) && !errors.Is(err, context.DeadlineExceeded), "%v matches too much", err)
			}
			w.takes(0, 5*time.Second, func() { unavailable(c.TryLock(w.ctx, "a")) })
			w.takes(0, 5*time.Second, func() { unavailable(c.Lock(w.ctx, "a", anylock.WithMaxWait(time.Second))) })
			w.takes(ttl, ttl+5*time.Second, func() { unavailable(c.Lock(w.ctx, "a")) })
		}

		w.store.SetDown(true)
		w.takes(0, 5*time.Second, func() { w.is(w.c.Ping(w.ctx), anylock.ErrUnavailable) })
		_, err := w.c.Lock(w.timeout(time.Second), "a")
		w.is(err, context.DeadlineExceeded)
		w.is(err, anylock.ErrUnavailable)
	})
}

func TestLockRidesOutAnOutageWhileWaiting(t *testing.T) {
	inWorld(t, func(w *world) {
		holder := w.take(w.rival, "a")
		time.AfterFunc(time.Minute, func() {
			w.store.SetDown(true)
			time.Sleep(ttl / 2)
			w.store.SetDown(false)
			_ = holder.Unlock(w.ctx)
		})
		_, err := w.c.Lock(w.ctx, "a")
		w.is(err, nil)
	})
}

// The outage is nearly a TTL long, and begins at each point of the waiter's sleep.
func TestAWaitersSleepIsNoOutage(t *testing.T) {
	for begin := time.Minute; begin <= time.Minute+ttl/3; begin += time.Second {
		inWorld(t, func(w *world) {
			holder := w.take(w.rival, "a")
			waiters := &line{Backend: w.store}
			time.AfterFunc(begin, func() { waiters.fails.Store(new(errors.New("refused"))) })
			time.AfterFunc(begin+ttl-time.Second, func() {
				waiters.fails.Store(nil)
				_ = holder.Unlock(w.ctx)
			})
			_, err := w.client(waiters).Lock(w.ctx, "a")
			w.is(err, nil)
		})
	}
}

func TestWaiterGivesUpAfterAnOutageOfATTL(t *testing.T) {
	inWorld(t, func(w *world) {
		w.take(w.rival, "a")
		waiters := &line{Backend: w.store}
		time.AfterFunc(time.Minute, func() { waiters.fails.Store(new(errors.New("refused"))) })
		w.takes(time.Minute+ttl, time.Minute+ttl+6*time.Second, func() {
			_, err := w.client(waiters).Lock(w.ctx, "a")
			w.is(err, anylock.ErrUnavailable)
		})
	})
}

func TestDeniedAtOnceButRenewalsGoOn(t *testing.T) {
	inWorld(t, func(w *world) {
		denying := &line{Backend: w.store}
		c := w.client(denying)
		l := w.take(c, "held")
		denying.fails.Store(&anylock.ErrDenied)
		w.takes(0, 0, func() {
			_, err := c.Lock(w.ctx, "a")
			w.is(err, anylock.ErrDenied)
		})
		time.Sleep(ttl * 2 / 3)
		denying.fails.Store(nil)
		time.Sleep(ttl)
		w.is(l.Err(), nil)
	})
}

func TestGrantThatArrivesTooLateIsNotHandedOut(t *testing.T) {
	inWorld(t, func(w *world) {
		slow := &line{Backend: w.store}
		slow.delay.Store(int64(200 * time.Millisecond))
		_, err := w.client(slow).Lock(w.ctx, "a", anylock.WithTTL(150*time.Millisecond))
		w.is(err, anylock.ErrUnavailable)
		w.says(err, "too slowly")
	})
}

func TestWaiterThatKeepsLosingItsPlaceGivesUp(t *testing.T) {
	inWorld(t, func(w *world) {
		w.take(w.rival, "a")
		forgetful := &line{Backend: w.store}
		time.AfterFunc(time.Second, func() { forgetful.fails.Store(&anylock.ErrLost) })
		_, err := w.client(forgetful).Lock(w.timeout(time.Hour), "a")
		w.is(err, anylock.ErrUnavailable)
		w.expect(!errors.Is(err, context.DeadlineExceeded), "it went on for an hour")
	})
}

func TestLockGivesAnOverloadedStoreMoreTime(t *testing.T) {
	inWorld(t, func(w *world) {
		slow := &line{Backend: w.store}
		slow.delay.Store(int64(6 * time.Second))
		_, err := w.client(slow).Lock(w.ctx, "a", anylock.WithTTL(time.Minute))
		w.is(err, nil)
	})
}

// muted is a store that falls silent once it has carried out a renewal.
type muted struct{ *line }

func (m muted) Renew(ctx context.Context, t backend.Ticket) (backend.Ticket, error) {
	away := errors.New("the store is away")
	_, _ = m.line.Renew(ctx, t)
	m.fails.Store(&away)
	return backend.Ticket{}, away
}

func TestFailedLockLeavesNoMinimumHoldAfterALongOutage(t *testing.T) {
	inWorld(t, func(w *world) {
		store := muted{&line{Backend: w.store}}
		_, err := w.client(store).TryLock(w.ctx, "a", anylock.WithMinHold(time.Hour))
		w.is(err, anylock.ErrUnavailable)
		time.Sleep(5 * time.Minute)
		store.fails.Store(nil)
		time.Sleep(2 * time.Second)
		w.expect(w.claims("a") == 0, "the hold of a Lock that failed is still there")
	})
}

func TestTryLockRenewsAGrantThatAReconnectionHeldUp(t *testing.T) {
	inWorld(t, func(w *world) {
		reconnecting := &line{Backend: w.store}
		reconnecting.delay.Store(int64(2500 * time.Millisecond))
		time.AfterFunc(time.Second, func() { reconnecting.delay.Store(0) })
		w.take(w.client(reconnecting), "a", anylock.WithTTL(4*time.Second))
	})
}

// lateFailure fails its first request, and takes as long as it may take to find a connection dead.
type lateFailure struct {
	backend.Backend
	failed atomic.Bool
}

func (b *lateFailure) Mark(ctx context.Context, k backend.Key, n int64) (int64, error) {
	if k.Name == "" && !b.failed.Swap(true) {
		time.Sleep(2500 * time.Millisecond)
		return 0, errors.New("the connection has fallen silent")
	}
	return b.Backend.Mark(ctx, k, n)
}

func TestALateFirstFailureIsTriedAgain(t *testing.T) {
	inWorld(t, func(w *world) {
		w.take(w.client(&lateFailure{Backend: w.store}), "a")
		w.is(w.client(&lateFailure{Backend: w.store}).Ping(w.ctx), nil)
	})
}
