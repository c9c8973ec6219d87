package anylock_test

import (
	"bytes"
	"context"
	"log/slog"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/backend"
)

// justStarted is the memory store with a quarantine that ends at a given time.
type justStarted struct {
	backend.Backend
	end time.Time
}

func (s justStarted) Info() backend.Info {
	return backend.Info{Store: "memory://started", Quarantine: backend.DefaultQuarantine}
}

func (s justStarted) Acquire(ctx context.Context, c backend.Claim) (backend.Ticket, error) {
	if left := time.Until(s.end); left > 0 {
		return backend.Ticket{}, &backend.QuarantineError{Cause: "the server has just started", Left: left}
	}
	return s.Backend.Acquire(ctx, c)
}

func TestCallsWaitThroughAQuarantineAndSayWhyOnce(t *testing.T) {
	inWorld(t, func(w *world) {
		const length = backend.DefaultQuarantine
		var log bytes.Buffer
		traced := make(chan error, 100)
		c := w.client(justStarted{w.store, time.Now().Add(length)},
			anylock.WithLogger(slog.New(slog.NewTextHandler(&log, nil))),
			anylock.WithTrace(func(context.Context, anylock.TraceRequest) anylock.Trace {
				return anylock.Trace{Quarantined: func(err error) { traced <- err }}
			}))

		w.takes(0, 0, func() {
			_, err := c.TryLock(w.ctx, "a")
			w.is(err, anylock.ErrUnavailable)
			w.says(err, "just started, so it may have forgotten locks that are held, and is in quarantine for another 15s")
			w.says(err, "quarantine=off")
			w.is(c.Ping(w.ctx), nil)
		})
		w.takes(length, length, func() {
			var calls sync.WaitGroup
			calls.Go(func() {
				_, err := c.Lock(w.ctx, "a", anylock.WithMaxWait(2500*time.Millisecond))
				w.is(err, anylock.ErrUnavailable)
			})
			calls.Go(func() {
				_, err := c.Lock(w.timeout(time.Second), "a")
				w.is(err, context.DeadlineExceeded)
				w.says(err, "quarantine")
			})
			w.is(c.Do(w.ctx, "a", nothing, anylock.WithTTL(10*time.Millisecond)), nil)
			calls.Wait()
		})
		w.expect(len(traced) == 3, "three calls waited, and %d were traced", len(traced))
		w.expect(strings.Count(log.String(), "\n") == 1 && strings.Contains(log.String(), "quarantine=off"), "the log has %q", log.String())
	})
}

func TestLeaseIsTrustedForAQuarantineAtMost(t *testing.T) {
	for _, opt := range []anylock.Option{anylock.WithOwner("plain"), anylock.ManualRenew(), anylock.WithMaxHold(time.Hour)} {
		inWorld(t, func(w *world) {
			cut := &line{Backend: justStarted{Backend: w.store}}
			l := w.take(w.client(cut), "a", anylock.WithTTL(time.Hour), opt)
			time.Sleep(time.Minute)
			w.is(l.Err(), nil)
			cut.delay.Store(int64(time.Hour))
			w.takes(0, backend.DefaultQuarantine, func() { <-l.Context().Done() })
			cut.delay.Store(0)
		})
	}
}

func TestConfirmingALeaseNeverExtendsIt(t *testing.T) {
	const length = 62 * time.Second
	for _, opt := range []anylock.Option{anylock.ManualRenew(), anylock.WithMaxHold(length)} {
		inWorld(t, func(w *world) {
			l := w.take(w.client(justStarted{Backend: w.store}), "a", anylock.WithTTL(length), opt)
			w.takes(length, length, func() {
				w.takes(length-time.Second, length, func() { <-l.Context().Done() })
				_, _ = w.rival.Lock(w.ctx, "a")
			})
		})
	}

	inWorld(t, func(w *world) {
		dying, start := &line{Backend: justStarted{Backend: w.store}}, time.Now()
		w.take(w.client(dying), "a", anylock.WithTTL(length), anylock.ManualRenew())
		for _, pause := range []time.Duration{length / 2, length/2 - time.Second} {
			time.Sleep(pause)
			entries, _ := w.rival.Inspect(w.ctx, "a")
			w.expect(entries[0].Expires.Equal(start.Add(length)), "the claim lasts %v", entries[0].Expires.Sub(start))
		}
	})
}

func TestQuarantineOutOfRange(t *testing.T) {
	for _, d := range []time.Duration{-time.Second, 15, 25 * time.Hour} {
		inWorld(t, func(w *world) {
			_, err := anylock.New(w.store, anylock.WithQuarantine(d))
			w.is(err, anylock.ErrInvalid)
		})
	}
}

// stalling is a store whose first renewals hang, and can be delivered later.
type stalling struct {
	backend.Backend
	stalled chan backend.Ticket
}

func (s stalling) Renew(ctx context.Context, t backend.Ticket) (backend.Ticket, error) {
	select {
	case s.stalled <- t:
		<-ctx.Done()
		return backend.Ticket{}, ctx.Err()
	default:
		return s.Backend.Renew(ctx, t)
	}
}

func TestLateConfirmationDoesNotUndoTheHoldersRenewal(t *testing.T) {
	inWorld(t, func(w *world) {
		store := stalling{justStarted{Backend: w.store}, make(chan backend.Ticket, 2)}
		l := w.take(w.client(store), "a", anylock.WithTTL(16*time.Second), anylock.ManualRenew())
		time.Sleep(9 * time.Second) // into the second renewal that hangs
		w.is(l.Renew(w.ctx), nil)
		for len(store.stalled) > 0 {
			_, err := w.store.Renew(w.ctx, <-store.stalled)
			w.is(err, nil)
		}
		entries, _ := w.rival.Inspect(w.ctx, "a")
		w.expect(entries[0].Expires.After(l.ValidUntil()), "the lease outlasts its claim by %v", l.ValidUntil().Sub(entries[0].Expires))
	})
}
