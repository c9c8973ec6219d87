package anylock_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/anylock/anylock"
)

// ridesOutAnOutage hangs the requests of a third of a TTL, and fails if that costs the lease.
func (w *world) ridesOutAnOutage(l anylock.Lease, hanging *line) {
	w.Helper()
	hanging.delay.Store(int64(time.Hour))
	time.Sleep(ttl / 3)
	hanging.delay.Store(0)
	time.Sleep(2 * ttl)
	w.is(l.Err(), nil)
}

func TestOutageOfAThirdLosesNothingAtAnyMoment(t *testing.T) {
	for at := time.Duration(0); at < ttl; at += ttl / 40 {
		inWorld(t, func(w *world) {
			hanging := &line{Backend: w.store}
			l := w.take(w.client(hanging), "a")
			time.Sleep(at)
			w.ridesOutAnOutage(l, hanging)
		})
	}
}

func TestOutageAfterOneSlowAnswerLosesNothing(t *testing.T) {
	inWorld(t, func(w *world) {
		hanging := &line{Backend: w.store}
		hanging.delay.Store(int64(ttl / 4))
		l := w.take(w.client(hanging), "a")
		w.ridesOutAnOutage(l, hanging)
	})
}

func TestSlowRenewalIsNotGivenUpForOneThatWouldComeTooLate(t *testing.T) {
	inWorld(t, func(w *world) {
		slow := &line{Backend: w.store}
		slow.delay.Store(int64(ttl / 4))
		l := w.take(w.client(slow), "a")
		time.Sleep(ttl / 4)
		slow.delay.Store(int64(ttl / 2)) // for the second renewal
		time.Sleep(ttl / 3)
		slow.delay.Store(int64(ttl / 4))
		time.Sleep(2 * ttl)
		w.is(l.Err(), nil)
	})
}

func TestLeaseEndsAMarginBeforeTheStoreLetsGo(t *testing.T) {
	inWorld(t, func(w *world) {
		cut := &line{Backend: w.store}
		cut.delay.Store(int64(time.Second)) // validity counts from the sending
		start := time.Now()
		l := w.take(w.client(cut), "a")
		cut.fails.Store(new(errors.New("cable pulled")))

		<-l.Context().Done()
		w.expect(time.Now().Equal(l.ValidUntil()), "it ended at %v, not at ValidUntil", time.Since(start))
		w.expect(time.Since(start) < ttl*19/20, "it lasted %v", time.Since(start))
		w.is(context.Cause(l.Context()), anylock.ErrLost)
		w.says(l.Err(), "cable pulled")
		w.busy(w.rival)

		cut.fails.Store(nil)
		w.is(l.Renew(w.ctx), anylock.ErrLost)
	})
}

func TestManualRenew(t *testing.T) {
	for _, grants := range []time.Duration{0, ttl / 5} {
		inWorld(t, func(w *world) {
			l := w.take(w.client(&line{Backend: w.store, grants: grants}), "a", anylock.ManualRenew())
			time.Sleep(ttl * 9 / 10)
			w.is(l.Renew(w.ctx), nil)
			w.takes(ttl*9/10, ttl, func() { <-l.Context().Done() })
			w.is(l.Err(), anylock.ErrLost)
			w.takes(0, ttl/10, func() { _, _ = w.rival.Lock(w.ctx, "a") })
		})
	}
}

func TestStoreThatGrantsLessIsRenewedSooner(t *testing.T) {
	inWorld(t, func(w *world) {
		l := w.take(w.client(&line{Backend: w.store, grants: time.Second}), "a", anylock.WithTTL(time.Hour))
		time.Sleep(time.Minute)
		w.is(l.Err(), nil)
		w.expect(time.Until(l.ValidUntil()) < time.Second, "it is valid for longer than was granted")
	})
}

func TestMaxHoldFreesTheNameOfAHungHolder(t *testing.T) {
	for _, hold := range []time.Duration{time.Second, time.Minute} {
		inWorld(t, func(w *world) {
			l := w.take(w.c, "a", anylock.WithMaxHold(hold))
			w.takes(hold, hold, func() { _, _ = w.rival.Lock(w.ctx, "a") })
			w.says(l.Err(), "maximum hold")
			w.is(l.Unlock(w.ctx), anylock.ErrLost)
		})
	}
}

func TestUnlock(t *testing.T) {
	inWorld(t, func(w *world) {
		l := w.take(w.c, "a")
		w.is(l.Unlock(w.ctx), nil)
		w.is(context.Cause(l.Context()), anylock.ErrReleased)
		w.take(w.rival, "a")
		w.is(l.Unlock(w.ctx), nil)
		w.is(l.Renew(w.ctx), anylock.ErrReleased)
		w.busy(w.c)

		w.is(w.take(w.c, "b").Unlock(w.timeout(0)), nil)
		w.expect(w.claims("b") == 0, "an ended context kept the release back")
	})
}

func TestUnlockGoesOnAfterItGaveUp(t *testing.T) {
	inWorld(t, func(w *world) {
		l := w.take(w.c, "a", anylock.WithTTL(time.Hour))
		w.store.SetDown(true)
		w.takes(0, 5*time.Second, func() { w.is(l.Unlock(w.ctx), anylock.ErrUnavailable) })
		w.store.SetDown(false)
		time.Sleep(time.Second)
		w.take(w.rival, "a")
		w.is(l.Unlock(w.ctx), nil)
	})
}

func TestLoseEndsTheLeaseAtOnce(t *testing.T) {
	inWorld(t, func(w *world) {
		l := w.take(w.c, "a")
		w.store.Lose("a")
		w.is(l.Err(), anylock.ErrLost)
		w.expect(w.take(w.rival, "a").Token() > l.Token(), "the token did not rise")
		w.is(l.Unlock(w.ctx), anylock.ErrLost)
		w.is(l.Unlock(w.ctx), anylock.ErrLost)
	})
}

func TestMinHold(t *testing.T) {
	for _, hold := range []time.Duration{time.Second, time.Hour} {
		for _, closing := range []bool{false, true} {
			inWorld(t, func(w *world) {
				l := w.take(w.c, "a", anylock.WithMinHold(hold))
				w.takes(0, 0, func() {
					w.is(l.Unlock(w.ctx), nil)
					if closing {
						w.is(w.c.Close(), nil)
					}
				})
				w.takes(hold, hold, func() { _, _ = w.rival.Lock(w.ctx, "a") })
			})
		}
	}
}

func TestReentry(t *testing.T) {
	exclusive, shared, two, three := anylock.Permits(1), anylock.Shared(), anylock.Permits(2), anylock.Permits(3)
	for _, c := range []struct {
		held, asked anylock.Option
		want        error
	}{
		{exclusive, exclusive, nil}, {exclusive, shared, nil}, {shared, shared, nil}, {two, two, nil}, {two, three, nil},
		{shared, exclusive, anylock.ErrDeadlock}, {shared, two, anylock.ErrDeadlock}, {three, two, anylock.ErrDeadlock},
	} {
		inWorld(t, func(w *world) {
			outer := w.take(w.c, "a", c.held)
			other, err := w.c.Lock(outer.Context(), "b")
			w.is(err, nil)
			w.store.SetDown(true) // re-entry needs no round trip
			_, err = w.c.Lock(other.Context(), "a", c.asked)
			w.is(err, anylock.ErrDeadlock)
			_, err = w.c.Lock(other.Context(), "a", c.asked, anylock.Reentrant())
			w.is(err, c.want)
			w.store.SetDown(false)
		})
	}
}

func TestHandlesAreCountedAndLostTogether(t *testing.T) {
	inWorld(t, func(w *world) {
		outer := w.take(w.c, "a")
		join := func() anylock.Lease {
			l, err := w.c.Lock(outer.Context(), "a", anylock.Reentrant())
			w.is(err, nil)
			return l
		}
		first, second := join(), join()
		w.is(first.Unlock(w.ctx), nil)
		w.is(first.Unlock(w.ctx), nil)
		w.is(first.Err(), anylock.ErrReleased)
		w.is(outer.Err(), nil)
		w.busy(w.rival)

		w.store.Lose("a")
		w.is(outer.Err(), anylock.ErrLost)
		w.is(second.Err(), anylock.ErrLost)
		fresh, err := w.c.Lock(context.WithoutCancel(outer.Context()), "a", anylock.Reentrant())
		w.is(err, nil)
		w.expect(fresh.Token() > outer.Token(), "a lost lease was joined")
	})
}

func TestSlowStoreThatGrantedAlsoRenews(t *testing.T) {
	for _, c := range []struct{ ttl, before, after time.Duration }{
		{1200 * time.Millisecond, 300 * time.Millisecond, 300 * time.Millisecond},
		{time.Hour, 0, 20 * time.Second},
	} {
		inWorld(t, func(w *world) {
			slow := &line{Backend: w.store}
			slow.delay.Store(int64(c.before))
			l := w.take(w.client(slow), "a", anylock.WithTTL(c.ttl))
			slow.delay.Store(int64(c.after))
			time.Sleep(5 * c.ttl)
			w.is(l.Err(), nil)
		})
	}
}

func TestLossBetweenGrantAndLease(t *testing.T) {
	inWorld(t, func(w *world) {
		slow := &line{Backend: w.store}
		slow.delay.Store(int64(time.Second))
		time.AfterFunc(time.Second/2, func() { w.store.Lose("a") })
		w.is(w.take(w.client(slow), "a").Err(), anylock.ErrLost)
	})
}

func TestLossIsReportedBehindAnEndedContext(t *testing.T) {
	inWorld(t, func(w *world) {
		lost, slow := make(chan error, 1), &line{Backend: w.store}
		slow.delay.Store(int64(time.Millisecond)) // or the answer could come before Unlock returns
		l := w.take(w.client(slow, anylock.WithTrace(func(context.Context, anylock.TraceRequest) anylock.Trace {
			return anylock.Trace{Lost: func(err error) { lost <- err }}
		})), "a")
		entries, _ := w.rival.Inspect(w.ctx, "a")
		w.is(w.rival.ForceRelease(w.ctx, "a", entries[0].ID), nil)
		w.is(l.Unlock(w.timeout(0)), nil)
		w.is(<-lost, anylock.ErrLost)
	})
}
