package anylock_test

import (
	"context"
	"errors"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/membackend"
)

func (w *world) detach(l anylock.Lease) anylock.Handle {
	w.Helper()
	h, err := w.c.Detach(w.ctx, l)
	w.is(err, nil)
	return h
}

func (w *world) resume(h anylock.Handle) anylock.Lease {
	w.Helper()
	l, err := w.rival.Resume(w.ctx, h)
	w.is(err, nil)
	return l
}

func TestDetachWithinDo(t *testing.T) {
	inWorld(t, func(w *world) {
		var h anylock.Handle
		w.is(w.c.Do(w.ctx, "a", func(ctx context.Context, l anylock.Lease) error {
			h = w.detach(l)
			w.is(context.Cause(ctx), anylock.ErrDetached)
			w.is(l.Renew(w.ctx), anylock.ErrDetached)
			return nil
		}), nil)
		time.Sleep(ttl - time.Second)
		l := w.resume(h)
		time.Sleep(3 * ttl)
		w.busy(w.c)
		w.store.Lose("a")
		w.is(l.Err(), anylock.ErrLost)
	})
}

func TestDetachRefusals(t *testing.T) {
	inWorld(t, func(w *world) {
		refused := func(c *anylock.Client, l anylock.Lease, want error) {
			w.Helper()
			h, err := c.Detach(w.ctx, l)
			w.is(err, want)
			w.expect(h == "", "there is a handle")
		}
		l := w.take(w.c, "a")
		refused(w.c, nil, anylock.ErrInvalid)
		refused(w.rival, l, anylock.ErrInvalid)

		inner, err := w.c.TryLock(l.Context(), "a", anylock.Reentrant())
		w.is(err, nil)
		refused(w.c, inner, anylock.ErrInvalid)
		w.is(inner.Unlock(w.ctx), nil)

		w.store.SetDown(true)
		refused(w.c, l, anylock.ErrUnavailable)
		w.store.SetDown(false)
		w.is(l.Unlock(w.ctx), nil)
		refused(w.c, l, anylock.ErrReleased)
		w.expect(w.claims("a") == 0, "a Detach that failed has left the claim")

		plain := w.client(&line{Backend: w.store})
		refused(plain, w.take(plain, "a"), anylock.ErrInvalid)
	})
}

func TestHoldsOutlastAHandOver(t *testing.T) {
	inWorld(t, func(w *world) {
		h := w.detach(w.take(w.c, "a", anylock.WithMinHold(time.Minute)))
		time.Sleep(2 * ttl)
		w.is(w.resume(h).Unlock(w.ctx), nil)
		w.takes(30*time.Second, 31*time.Second, func() { w.is(w.c.Do(w.ctx, "a", nothing), nil) })

		h = w.detach(w.take(w.c, "a", anylock.WithMinHold(time.Second)))
		w.is(w.rival.UnlockHandle(w.ctx, h), nil)
		w.takes(time.Second, time.Second, func() { w.is(w.c.Do(w.ctx, "a", nothing), nil) })

		h = w.detach(w.take(w.c, "a", anylock.WithMaxHold(20*time.Second)))
		time.Sleep(10 * time.Second)
		l := w.resume(h)
		w.takes(9*time.Second, 10*time.Second, func() { <-l.Context().Done() })

		h = w.detach(w.take(w.c, "b", anylock.WithMaxHold(20*time.Second)))
		time.Sleep(10 * time.Second)
		w.is(w.rival.RenewHandle(w.ctx, h), nil)
		w.takes(10*time.Second, 10*time.Second, func() { w.is(w.c.Do(w.ctx, "b", nothing), nil) })
		w.is(w.rival.RenewHandle(w.ctx, h), anylock.ErrLost)
	})
}

func TestHandlesAsPeoplePasteThem(t *testing.T) {
	inWorld(t, func(w *world) {
		h := w.detach(w.take(w.c, "a \x00'\xff"+strings.Repeat("n", 507)))
		w.expect(regexp.MustCompile(`^[a-z0-9]+$`).MatchString(string(h)), "the handle is %q", h)
		for _, pasted := range []anylock.Handle{" " + h + "\r\n", `"` + h + `"`, anylock.Handle(strings.ToUpper(string(h)))} {
			w.is(w.rival.RenewHandle(w.ctx, pasted), nil)
		}

		mangled := []anylock.Handle{"", "orders:42", h + h, h + "a", h[:80] + "\n" + h[80:]}
		for i := range len(h) {
			other := anylock.Handle("a")
			if h[i] == 'a' {
				other = "b"
			}
			mangled = append(mangled, h[:i], h[:i]+other+h[i+1:])
		}
		for _, bad := range mangled {
			_, err := w.rival.Resume(w.ctx, bad)
			w.expect(errors.Is(err, anylock.ErrInvalid) && !errors.Is(err, anylock.ErrLost), "%q gives %v", bad, err)
		}

		_, err := w.client(membackend.New()).Resume(w.ctx, h)
		w.says(err, "another store")
		_, err = w.rival.Resume(w.ctx, h, anylock.Shared())
		w.says(err, "keeps its mode")
		w.resume(h)
	})
}

func TestDetachKeepsOutALateReentry(t *testing.T) {
	inWorld(t, func(w *world) {
		slow := &slowAdopter{Backend: w.store}
		w.c = w.client(slow)
		l := w.take(w.c, "a")
		joined := make(chan error, 1)
		time.AfterFunc(time.Second/2, func() {
			_, err := w.c.TryLock(l.Context(), "a", anylock.Reentrant())
			joined <- err
		})
		w.detach(l)
		w.is(<-joined, anylock.ErrDeadlock)
	})
}

// slowAdopter takes a second over each renewal.
type slowAdopter struct{ *membackend.Backend }

func (b *slowAdopter) Renew(ctx context.Context, t backend.Ticket) (backend.Ticket, error) {
	time.Sleep(time.Second)
	return b.Backend.Renew(ctx, t)
}

// move returns a client of both stores, and one of the new store alone.
func (w *world) move() (both, next *anylock.Client) {
	store := membackend.New()
	both, err := anylock.Migrate(w.client(w.store), w.client(store, anylock.WithEpoch(1)))
	w.is(err, nil)
	w.Cleanup(func() { _ = both.Close() })
	return both, w.client(store, anylock.WithEpoch(1))
}

func TestHalfThatIsLeftInTheOldStoreStaysThere(t *testing.T) {
	inWorld(t, func(w *world) {
		w.c, w.rival = w.move()
		first := w.detach(w.take(w.c, "a", anylock.WithTTL(time.Hour)))
		second, err := w.rival.Detach(w.ctx, w.resume(first))
		w.is(err, nil)
		w.is(w.resume(second).Unlock(w.ctx), nil)
		time.Sleep(time.Minute)
		for _, h := range []anylock.Handle{first, second} {
			for _, c := range []*anylock.Client{w.c, w.rival} {
				_, err := c.Resume(w.ctx, h)
				w.is(err, anylock.ErrLost)
			}
		}
		w.take(w.rival, "a")
	})
}

func TestHandleRenewedInTheNewStoreAlone(t *testing.T) {
	inWorld(t, func(w *world) {
		w.c, w.rival = w.move()
		h := w.detach(w.take(w.c, "a"))
		for range 6 {
			time.Sleep(ttl / 2)
			w.is(w.rival.RenewHandle(w.ctx, h), nil)
		}
		l, err := w.c.Resume(w.ctx, h)
		w.is(err, nil)
		w.busy(w.rival)
		w.is(l.Unlock(w.ctx), nil)
		w.take(w.c, "a")
	})
}
