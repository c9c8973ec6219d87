// Package bench measures a store's speed through the public API, and how it bears more calls than it can serve.
package bench

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"runtime"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/anylock/anylock"
	_ "github.com/anylock/anylock/all" // any URL will do
	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/internal/connstring"
	"github.com/anylock/anylock/internal/lab/result"
	"github.com/anylock/anylock/internal/testenv/faultnet"
)

const (
	// overtime is how long a measurement may run past its share of the time.
	overtime = 10 * time.Second
	// longestGrace bounds the wait for what expires by itself. Some stores state
	// more, for traces that a lock which was granted and released does not leave.
	longestGrace = 5 * time.Second
	idleRecord   = 8 * time.Second
)

// Bench is two clients of one store, in a namespace that nobody else has.
type Bench struct {
	// Store names the store, without its credentials and parameters.
	Store string

	url         backend.URL
	mine, other *anylock.Client
	delay       time.Duration
	link        *faultnet.Link // adds the delay; nil if there is none
	dialer      dialer         // of mine
	names       atomic.Int64   // how many fresh ones have been used
	grace       time.Duration
	began, used time.Time // when a lock was first and last asked for
}

// Open checks a URL and makes its clients, without asking the store. The URL's
// namespace and epoch are set aside, and at epoch 0 a client stores no epoch mark.
// delay is added each way to their TCP connections.
func Open(url string, delay time.Duration) (*Bench, error) {
	if stores, _ := connstring.Stores(url); len(stores) > 1 {
		return nil, fmt.Errorf("%w URL: give the two stores of a move as two URLs", anylock.ErrInvalid)
	}
	u, err := backend.ParseURL(url)
	if err != nil {
		return nil, err
	}
	u.Namespace, u.Epoch = "anylock-bench-"+strings.ToLower(rand.Text()[:10]), 0
	b := &Bench{url: *u, delay: delay}
	if delay > 0 {
		b.link = faultnet.New()
		b.link.Delay(delay)
	}
	b.dialer.link = b.link
	if b.mine, err = b.open(&b.dialer); err != nil {
		return nil, err
	}
	if b.other, err = b.open(&dialer{link: b.link}); err != nil {
		return nil, errors.Join(err, b.mine.Close())
	}
	return b, nil
}

func (b *Bench) open(d *dialer) (*anylock.Client, error) {
	u := b.url
	u.Dial = d.dial
	store, err := backend.Open(&u)
	if err != nil {
		return nil, err
	}
	b.Store, b.grace = store.Info().Store, min(store.Info().Grace, longestGrace)
	// The report counts what the client would log.
	opts := []anylock.ClientOption{anylock.WithNamespace(b.url.Namespace), anylock.WithLogger(slog.New(slog.DiscardHandler))}
	if b.url.TTL != 0 {
		opts = append(opts, anylock.WithDefaults(anylock.WithTTL(b.url.TTL)))
	}
	client, err := anylock.New(store, opts...)
	if err != nil {
		return nil, errors.Join(err, store.Close())
	}
	return client, nil
}

// Measure takes about d. When ctx ends, it lets the requests in flight finish, since
// one that is cut short leaves a trace.
func (b *Bench) Measure(ctx context.Context, d time.Duration) (speed result.Speed, err error) {
	if err := errors.Join(b.mine.Ping(ctx), ctx.Err()); err != nil {
		return speed, b.explain(err)
	}
	b.began = cmp.Or(b.began, time.Now())
	defer func() { b.used = time.Now() }()
	for _, measure := range []func(context.Context, func() bool, *result.Speed) error{b.latency, b.throughput, b.handOff} {
		end := time.Now().Add(d / 3)
		requests, cancel := context.WithDeadline(context.WithoutCancel(ctx), end.Add(overtime))
		err = measure(requests, func() bool { return ctx.Err() == nil && time.Now().Before(end) }, &speed)
		cancel()
		if err = errors.Join(err, ctx.Err()); err != nil {
			return result.Speed{}, b.explain(err)
		}
	}
	return speed, nil
}

func (b *Bench) explain(err error) error {
	if errors.Is(err, anylock.ErrDenied) {
		return fmt.Errorf("%w (the login needs the right to use namespaces anylock-bench-*)", err)
	}
	return err
}

// Machine describes what the measurements run on.
func Machine() string {
	return fmt.Sprintf("%s/%s, %d cores, %s", runtime.GOOS, runtime.GOARCH, runtime.GOMAXPROCS(0), runtime.Version())
}

// Settle comes before Close. On a store that has no expiry, it gives the clients time to delete
// the record of each name that they have used.
func (b *Bench) Settle() {
	if slices.Contains([]string{"kubernetes", "k8s", "nats", "natss", "s3"}, b.url.Scheme) && !b.used.IsZero() {
		// A record is deleted when it has been idle for a while, and that takes about as long as its use did.
		time.Sleep(idleRecord + min(b.used.Sub(b.began), idleRecord))
	}
}

// Close closes the clients. What they leave is for Tidy.
func (b *Bench) Close() error {
	if b.link != nil {
		defer b.link.Close()
	}
	return errors.Join(b.mine.Close(), b.other.Close())
}

// Tidy removes what would last, and waits for the rest to expire. It follows Close.
func (b *Bench) Tidy() error {
	if b.used.IsZero() {
		return nil
	}
	if s := b.url.Scheme; s == "zk" || s == "zks" || s == "zookeeper" {
		return removeZooKeeperNamespace(b.url)
	}
	time.Sleep(b.grace - time.Since(b.used))
	return nil
}
