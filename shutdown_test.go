package anylock_test

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/anylock/anylock"
)

func TestShutdownWaitsForAFunction(t *testing.T) {
	inWorld(t, func(w *world) {
		done := make(chan error, 1)
		go func() {
			done <- w.c.Do(w.ctx, "a", func(ctx context.Context, _ anylock.Lease) error {
				time.Sleep(3 * ttl)
				// Its own lease can still be joined.
				return w.c.Do(ctx, "a", func(ctx context.Context, _ anylock.Lease) error { return ctx.Err() }, anylock.Reentrant())
			})
		}()
		synctest.Wait()
		w.takes(3*ttl, 3*ttl+time.Second/10, func() { w.is(w.c.Shutdown(w.ctx), nil) })
		w.is(<-done, nil)
		w.take(w.rival, "a")
		w.is(w.c.Shutdown(w.ctx), nil)
	})
}

func TestShutdownOutOfTimeLeavesTheNameTaken(t *testing.T) {
	inWorld(t, func(w *world) {
		l, prompt := w.take(w.c, "a"), w.take(w.c, "b")
		w.takes(time.Second, time.Second, func() { w.is(w.c.Shutdown(w.timeout(time.Second)), context.DeadlineExceeded) })
		w.is(l.Err(), anylock.ErrClosed)
		w.is(w.c.Close(), nil)
		w.busy(w.rival)
		w.is(prompt.Unlock(w.ctx), anylock.ErrClosed)
		w.take(w.rival, "b")

		_, err := w.rival.Lock(w.ctx, "a")
		w.is(err, nil)
		w.expect(time.Now().After(l.ValidUntil()), "the name passed on %v early", time.Until(l.ValidUntil()))
	})
}

func TestShutdownHasALeaderStepDown(t *testing.T) {
	leads := map[string]func(*world, func(context.Context, anylock.Lease) error) error{
		"Lead": func(w *world, fn func(context.Context, anylock.Lease) error) error { return w.c.Lead(w.ctx, "a", fn) },
		"LeadShards": func(w *world, fn func(context.Context, anylock.Lease) error) error {
			return w.c.LeadShards(w.ctx, "group", []string{"a"}, fn)
		},
	}
	for name, lead := range leads {
		t.Run(name, func(t *testing.T) {
			inWorld(t, func(w *world) {
				done := make(chan error, 1)
				var atEnd error
				go func() {
					done <- lead(w, func(ctx context.Context, l anylock.Lease) error {
						<-ctx.Done()
						time.Sleep(2 * ttl)
						atEnd = l.Err()
						return nil
					})
				}()
				synctest.Wait()
				w.takes(2*ttl, 2*ttl+time.Second/10, func() { w.is(w.c.Shutdown(w.ctx), nil) })
				w.is(<-done, anylock.ErrClosed)
				w.is(atEnd, nil)
				w.expect(w.claims("a")+w.claims("group") == 0, "a claim is left")
			})
		})
	}
}

func TestShutdownLetsAHolderDetach(t *testing.T) {
	inWorld(t, func(w *world) {
		l := w.take(w.c, "a")
		done := make(chan error, 1)
		go func() { done <- w.c.Shutdown(w.ctx) }()
		synctest.Wait()
		h := w.detach(l)
		w.is(<-done, nil)
		_, err := w.c.Resume(w.ctx, h)
		w.expect(errors.Is(err, anylock.ErrClosed), "a client that is shut down resumed with %v", err)
		w.resume(h)
	})
}
