package etcd_test

import (
	"context"
	"crypto/rand"
	"encoding/hex"
	"errors"
	"net"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/backend"
	_ "github.com/anylock/anylock/etcdbackend"
	"github.com/anylock/anylock/internal/servers"
)

// generous is what a slow machine is allowed for anything that should be quick.
const generous = 30 * time.Second

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t *testing.T, err, want error, mentions ...string) {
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

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(generous); !holds(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("waited in vain until %s", what)
		}
	}
}

func open(t *testing.T, url string, opts ...anylock.ClientOption) *anylock.Client {
	t.Helper()
	c, err := anylock.Open(t.Context(), url, opts...)
	must(t, err)
	t.Cleanup(func() { _ = c.Close() })
	return c
}

// openThrough is open for a client whose connections dial makes.
func openThrough(t *testing.T, url string, dial func(context.Context, string, string) (net.Conn, error)) *anylock.Client {
	t.Helper()
	u, err := backend.ParseURL(url)
	must(t, err)
	u.Dial = dial
	b, err := backend.Open(u)
	must(t, err)
	return over(t, b, anylock.WithNamespace(u.Namespace), anylock.WithDefaults(anylock.WithTTL(u.TTL)))
}

func over(t *testing.T, b backend.Backend, opts ...anylock.ClientOption) *anylock.Client {
	t.Helper()
	c, err := anylock.New(b, opts...)
	must(t, err)
	t.Cleanup(func() { _ = c.Close() })
	return c
}

// openBackend is for what the core would make up for.
func openBackend(t *testing.T, url string) backend.Backend {
	t.Helper()
	u, err := backend.ParseURL(url)
	must(t, err)
	b, err := backend.Open(u)
	must(t, err)
	t.Cleanup(func() { _ = b.Close() })
	return b
}

func newClaim(name string, ttl time.Duration) backend.Claim {
	id := make([]byte, 16)
	_, _ = rand.Read(id)
	key := backend.Key{Namespace: backend.DefaultNamespace, Name: name}
	return backend.Claim{Key: key, ID: hex.EncodeToString(id), Limit: backend.Exclusive, TTL: ttl}
}

func lock(t *testing.T, c *anylock.Client, name string, opts ...anylock.Option) anylock.Lease {
	t.Helper()
	return granted(t, start(t, c, name, opts...))
}

func busy(t *testing.T, c *anylock.Client, name string, opts ...anylock.Option) {
	t.Helper()
	_, err := c.TryLock(t.Context(), name, opts...)
	wantError(t, err, anylock.ErrBusy)
}

func inspect(t *testing.T, c *anylock.Client, name string) []anylock.Entry {
	t.Helper()
	entries, err := c.Inspect(t.Context(), name)
	must(t, err)
	return entries
}

type outcome struct {
	lease anylock.Lease
	err   error
}

func start(t *testing.T, c *anylock.Client, name string, opts ...anylock.Option) <-chan outcome {
	done := make(chan outcome, 1)
	go func() {
		l, err := c.Lock(t.Context(), name, opts...)
		done <- outcome{l, err}
	}()
	return done
}

// queue starts a Lock and returns when it is in the queue.
func queue(t *testing.T, c *anylock.Client, name string) <-chan outcome {
	t.Helper()
	ahead := len(inspect(t, c, name))
	done := start(t, c, name)
	eventually(t, "the waiter is in the queue", func() bool { return len(inspect(t, c, name)) > ahead })
	return done
}

func granted(t *testing.T, done <-chan outcome) anylock.Lease {
	t.Helper()
	select {
	case o := <-done:
		must(t, o.err)
		return o.lease
	case <-time.After(generous):
		t.Fatal("waited in vain until the lock was granted")
		return nil
	}
}

func waiting(t *testing.T, done <-chan outcome) {
	t.Helper()
	if len(done) > 0 {
		t.Fatalf("a Lock that had to wait has returned, with error %v", (<-done).err)
	}
}

// outlives waits until every lease has been renewed beyond where it now ends by
// half of ttl, which takes a store that works again.
func outlives(t *testing.T, ttl time.Duration, leases ...anylock.Lease) {
	t.Helper()
	ends := make([]time.Time, len(leases))
	for i, l := range leases {
		ends[i] = l.ValidUntil().Add(ttl / 2)
	}
	for i, l := range leases {
		eventually(t, "the lease on "+l.Name()+" is renewed", func() bool {
			must(t, l.Err())
			return l.ValidUntil().After(ends[i])
		})
	}
}

// nearTo returns a dialer that reaches only n until the function is called.
func nearTo(n *servers.Node) (dial func(context.Context, string, string) (net.Conn, error), widen func()) {
	var wide atomic.Bool
	return func(ctx context.Context, network, addr string) (net.Conn, error) {
		if addr != n.Addr && !wide.Load() {
			return nil, errors.New("not this server yet")
		}
		return new(net.Dialer).DialContext(ctx, network, addr)
	}, func() { wide.Store(true) }
}

func leader(t *testing.T, d *servers.Deployment) *servers.Node {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), generous)
	defer cancel()
	n, err := d.Leader(ctx)
	must(t, err)
	return n
}

func follower(t *testing.T, d *servers.Deployment) *servers.Node {
	t.Helper()
	if leader(t, d) == d.Nodes[0] {
		return d.Nodes[1]
	}
	return d.Nodes[0]
}

// driver returns etcd's own client.
func driver(t *testing.T, d *servers.Deployment, user, password string) *clientv3.Client {
	t.Helper()
	config := clientv3.Config{TLS: d.TLSConfig(), Username: user, Password: password, DialTimeout: generous, Logger: zap.NewNop()}
	for _, n := range d.Nodes {
		config.Endpoints = append(config.Endpoints, n.Addr)
	}
	raw, err := clientv3.New(config)
	must(t, err)
	t.Cleanup(func() { _ = raw.Close() })
	return raw
}
