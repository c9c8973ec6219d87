package anylock_test

import (
	"context"
	"errors"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/membackend"
)

const ttl = backend.DefaultTTL

// world is a memory store with two clients, on synctest's clock.
type world struct {
	*testing.T
	ctx      context.Context
	store    *membackend.Backend
	c, rival *anylock.Client
}

func inWorld(t *testing.T, f func(w *world)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		w := &world{T: t, ctx: t.Context(), store: membackend.New()}
		w.c, w.rival = w.client(w.store), w.client(w.store)
		f(w)
	})
}

func (w *world) client(b backend.Backend, opts ...anylock.ClientOption) *anylock.Client {
	w.Helper()
	c, err := anylock.New(b, opts...)
	w.is(err, nil)
	w.Cleanup(func() { _ = c.Close() })
	return c
}

func (w *world) take(c *anylock.Client, name string, opts ...anylock.Option) anylock.Lease {
	w.Helper()
	l, err := c.TryLock(w.ctx, name, opts...)
	w.is(err, nil)
	return l
}

// busy expects the name "a" to be taken.
func (w *world) busy(c *anylock.Client) {
	w.Helper()
	_, err := c.TryLock(w.ctx, "a")
	w.is(err, anylock.ErrBusy)
}

func (w *world) is(err, want error) {
	w.Helper()
	if !errors.Is(err, want) {
		w.Fatalf("got error %v, want %v", err, want)
	}
}

func (w *world) says(err error, text string) {
	w.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		w.Fatalf("got error %v, want one that says %q", err, text)
	}
}

func (w *world) expect(ok bool, format string, args ...any) {
	w.Helper()
	if !ok {
		w.Fatalf(format, args...)
	}
}

// takes checks how long f runs.
func (w *world) takes(least, most time.Duration, f func()) {
	w.Helper()
	start := time.Now()
	f()
	took := time.Since(start)
	w.expect(least <= took && took <= most, "took %v, want %v to %v", took, least, most)
}

func (w *world) claims(name string) int {
	w.Helper()
	synctest.Wait()
	entries, err := w.rival.Inspect(w.ctx, name)
	w.is(err, nil)
	return len(entries)
}

func (w *world) timeout(d time.Duration) context.Context {
	ctx, cancel := context.WithTimeout(w.ctx, d)
	w.Cleanup(cancel)
	return ctx
}

// line is a client's way to the memory store, which a test can spoil.
type line struct {
	backend.Backend
	// grants, if set, is the most that the store grants at a time.
	grants time.Duration
	// delay is how long a reply takes.
	delay atomic.Int64
	// fails, if set, is returned in place of making a request.
	fails atomic.Pointer[error]
}

func (l *line) cross(ctx context.Context, request func() error) error {
	if err := l.fails.Load(); err != nil {
		return *err
	}
	err := request()
	select {
	case <-time.After(time.Duration(l.delay.Load())):
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (l *line) shorten(ttl time.Duration) time.Duration {
	if l.grants > 0 {
		return min(ttl, l.grants)
	}
	return ttl
}

func (l *line) Acquire(ctx context.Context, c backend.Claim) (t backend.Ticket, err error) {
	c.TTL = l.shorten(c.TTL)
	err = l.cross(ctx, func() (err error) { t, err = l.Backend.Acquire(ctx, c); return err })
	return t, err
}

func (l *line) Renew(ctx context.Context, t backend.Ticket) (_ backend.Ticket, err error) {
	t.TTL = l.shorten(t.TTL)
	err = l.cross(ctx, func() (err error) { t, err = l.Backend.Renew(ctx, t); return err })
	return t, err
}

func (l *line) Release(ctx context.Context, c backend.Claim) (wasLive bool, err error) {
	err = l.cross(ctx, func() (err error) { wasLive, err = l.Backend.Release(ctx, c); return err })
	return wasLive, err
}

func nothing(context.Context, anylock.Lease) error { return nil }

func untilEnded(ctx context.Context, _ anylock.Lease) error {
	<-ctx.Done()
	return nil
}
