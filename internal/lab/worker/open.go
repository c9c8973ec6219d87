package worker

import (
	"context"
	"log/slog"
	"net"
	"slices"
	"time"

	"github.com/anylock/anylock"
	_ "github.com/anylock/anylock/all" // a worker takes any URL
	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/internal/lab/control"
)

// lease is the part of anylock.Lease that a control has too.
type lease interface {
	Token() anylock.Token
	ValidUntil() time.Time
	Err() error
	Context() context.Context
	Unlock(ctx context.Context) error
}

type lockFunc func(ctx context.Context, ttl time.Duration) (lease, error)

func (w *worker) open() (lockFunc, error) {
	u, err := backend.ParseURL(w.URL)
	if err != nil {
		return nil, err
	}
	u.TTL, u.Dial = max(w.TTL, w.LongestTTL), w.dial
	if w.Control != "" {
		return w.openControl(u), nil
	}
	b, err := backend.Open(u)
	if err != nil {
		return nil, err
	}
	client, err := anylock.New(b, anylock.WithLogger(slog.New(slog.DiscardHandler)))
	return func(ctx context.Context, ttl time.Duration) (lease, error) {
		opts := []anylock.Option{anylock.WithTTL(ttl)}
		if w.MaxWait > 0 {
			opts = append(opts, anylock.WithMaxWait(w.MaxWait))
		}
		return client.Lock(ctx, Name, opts...)
	}, err
}

func (w *worker) openControl(u *backend.URL) lockFunc {
	lock := control.New(u, Name, control.Flaw(w.Control))
	lock.LockGap = func() {
		w.inGap = w.now()
		<-w.reach(Report{Point: LockGap})
	}
	lock.UnlockGap = func() { <-w.reach(Report{Point: UnlockGap}) }
	return func(ctx context.Context, ttl time.Duration) (lease, error) { return lock.Take(ctx, ttl, w.MaxWait) }
}

func (w *worker) dial(ctx context.Context, network, addr string) (net.Conn, error) {
	if slices.Contains(w.Far, addr) {
		return w.far.Dial(ctx, network, addr)
	}
	return w.near.Dial(ctx, network, addr)
}
