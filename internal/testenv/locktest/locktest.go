// Package locktest has what the tests on real servers share.
package locktest

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"net"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/internal/claimid"
	"github.com/anylock/anylock/internal/testenv/servers"
)

// Generous is what a slow machine is allowed for anything that should be quick.
const Generous = 30 * time.Second

var quiet = anylock.WithLogger(slog.New(slog.DiscardHandler))

// Must fails the test on an error.
func Must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// WantError fails unless err matches want and has each of mentions.
func WantError(t *testing.T, err, want error, mentions ...string) {
	t.Helper()
	if !errors.Is(err, want) {
		t.Fatalf("got error %v, want %q", err, want)
	}
	for _, text := range mentions {
		if !strings.Contains(err.Error(), text) {
			t.Fatalf("error %q does not mention %q", err, text)
		}
	}
}

// Eventually waits for a condition, which is described by what.
func Eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(Generous); !holds(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("waited in vain until %s", what)
		}
	}
}

// Open returns a client that closes with the test.
func Open(t *testing.T, url string, opts ...anylock.ClientOption) *anylock.Client {
	t.Helper()
	c, err := anylock.Open(t.Context(), url, append([]anylock.ClientOption{quiet}, opts...)...)
	Must(t, err)
	t.Cleanup(func() { _ = c.Close() })
	return c
}

// OpenThrough is Open for a client whose connections dial makes.
func OpenThrough(t *testing.T, url string, dial func(context.Context, string, string) (net.Conn, error)) *anylock.Client {
	t.Helper()
	u, err := backend.ParseURL(url)
	Must(t, err)
	u.Dial = dial
	b, err := backend.Open(u)
	Must(t, err)
	return Over(t, b, anylock.WithNamespace(u.Namespace), anylock.WithDefaults(anylock.WithTTL(cmp.Or(u.TTL, backend.DefaultTTL))))
}

// Over is Open for a backend.
func Over(t *testing.T, b backend.Backend, opts ...anylock.ClientOption) *anylock.Client {
	t.Helper()
	c, err := anylock.New(b, append([]anylock.ClientOption{quiet}, opts...)...)
	Must(t, err)
	t.Cleanup(func() { _ = c.Close() })
	return c
}

// OpenBackend is for what the core would make up for.
func OpenBackend(t *testing.T, url string) backend.Backend {
	t.Helper()
	u, err := backend.ParseURL(url)
	Must(t, err)
	b, err := backend.Open(u)
	Must(t, err)
	t.Cleanup(func() { _ = b.Close() })
	return b
}

// NewClaim returns an exclusive claim with a fresh ID.
func NewClaim(name string, ttl time.Duration) backend.Claim {
	key := backend.Key{Namespace: backend.DefaultNamespace, Name: name}
	return backend.Claim{Key: key, ID: claimid.New(), Limit: backend.Exclusive, TTL: ttl}
}

// Lock waits for name.
func Lock(t *testing.T, c *anylock.Client, name string, opts ...anylock.Option) anylock.Lease {
	t.Helper()
	return Granted(t, Start(t, c, name, opts...))
}

// Busy expects name to be taken.
func Busy(t *testing.T, c *anylock.Client, name string, opts ...anylock.Option) {
	t.Helper()
	_, err := c.TryLock(t.Context(), name, opts...)
	WantError(t, err, anylock.ErrBusy)
}

// Inspect returns the queue of name.
func Inspect(t *testing.T, c *anylock.Client, name string) []anylock.Entry {
	t.Helper()
	entries, err := c.Inspect(t.Context(), name)
	Must(t, err)
	return entries
}

// Outcome is what a Lock returned.
type Outcome struct {
	Lease anylock.Lease
	Err   error
}

// Start runs a Lock beside the test.
func Start(t *testing.T, c *anylock.Client, name string, opts ...anylock.Option) <-chan Outcome {
	done := make(chan Outcome, 1)
	go func() {
		l, err := c.Lock(t.Context(), name, opts...)
		done <- Outcome{l, err}
	}()
	return done
}

// Queue starts a Lock and returns when it is in the queue.
func Queue(t *testing.T, c *anylock.Client, name string) <-chan Outcome {
	t.Helper()
	ahead := len(Inspect(t, c, name))
	done := Start(t, c, name)
	Eventually(t, "the waiter is in the queue", func() bool { return len(Inspect(t, c, name)) > ahead })
	return done
}

// Granted waits for the lease of a Start.
func Granted(t *testing.T, done <-chan Outcome) anylock.Lease {
	t.Helper()
	select {
	case o := <-done:
		Must(t, o.Err)
		return o.Lease
	case <-time.After(Generous):
		t.Fatal("waited in vain until the lock was granted")
		return nil
	}
}

// Waiting expects a Start not to have returned.
func Waiting(t *testing.T, done <-chan Outcome) {
	t.Helper()
	if len(done) > 0 {
		t.Fatalf("a Lock that had to wait has returned, with error %v", (<-done).Err)
	}
}

// Outlives waits until every lease has been renewed beyond where it now ends by
// half of ttl, which takes a store that works again.
func Outlives(t *testing.T, ttl time.Duration, leases ...anylock.Lease) {
	t.Helper()
	ends := make([]time.Time, len(leases))
	for i, l := range leases {
		ends[i] = l.ValidUntil().Add(ttl / 2)
	}
	for i, l := range leases {
		Eventually(t, "the lease on "+l.Name()+" is renewed", func() bool {
			Must(t, l.Err())
			return l.ValidUntil().After(ends[i])
		})
	}
}

// NearTo returns a dialer that reaches only n until the function is called.
func NearTo(n *servers.Node) (dial func(context.Context, string, string) (net.Conn, error), widen func()) {
	var wide atomic.Bool
	return func(ctx context.Context, network, addr string) (net.Conn, error) {
		if addr != n.Addr && !wide.Load() {
			return nil, errors.New("not this server yet")
		}
		return new(net.Dialer).DialContext(ctx, network, addr)
	}, func() { wide.Store(true) }
}

// Leader returns the server that leads.
func Leader(t *testing.T, d *servers.Deployment) *servers.Node {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), Generous)
	defer cancel()
	n, err := d.Leader(ctx)
	Must(t, err)
	return n
}

// Follower returns a server that does not lead.
func Follower(t *testing.T, d *servers.Deployment) *servers.Node {
	t.Helper()
	if Leader(t, d) == d.Nodes[0] {
		return d.Nodes[1]
	}
	return d.Nodes[0]
}
