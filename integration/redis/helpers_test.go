package redis_test

import (
	"cmp"
	"context"
	"errors"
	"net"
	"net/url"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/internal/testenv/faultnet"
	"github.com/anylock/anylock/internal/testenv/locktest"
	"github.com/anylock/anylock/internal/testenv/servers"
	_ "github.com/anylock/anylock/redisbackend"
)

// patience is how long a test waits for what must happen.
const patience = locktest.Generous

var (
	check      = locktest.Must
	wantErr    = locktest.WantError
	wantBusy   = locktest.Busy
	eventually = locktest.Eventually
	open       = locktest.Open
	wrap       = locktest.Over
)

func newClaim(name string) backend.Claim { return locktest.NewClaim(name, time.Minute) }

// with adds parameters to a URL.
func with(storeURL, params string) string {
	if strings.Contains(storeURL, "?") {
		return storeURL + "&" + params
	}
	return storeURL + "?" + params
}

// as gives a URL other credentials.
func as(storeURL, user, password string) string {
	scheme, rest, _ := strings.Cut(storeURL, "://")
	return scheme + "://" + url.UserPassword(user, password).String() + "@" + rest[strings.Index(rest, "@")+1:]
}

// driver returns a driver client of one node.
func driver(t *testing.T, n *servers.Node) *redis.Client {
	client := redis.NewClient(&redis.Options{Addr: n.Addr})
	t.Cleanup(func() { _ = client.Close() })
	return client
}

func drivers(t *testing.T, nodes []*servers.Node) (clients []*redis.Client) {
	for _, n := range nodes {
		clients = append(clients, driver(t, n))
	}
	return clients
}

// traces returns a function that lists a namespace's keys on every node.
func traces(t *testing.T, d *servers.Deployment) func(context.Context, string) ([]string, error) {
	clients := drivers(t, d.Nodes)
	return func(ctx context.Context, namespace string) (keys []string, err error) {
		for _, client := range clients {
			found, err := client.Keys(ctx, namespace+":*").Result()
			if err != nil {
				return nil, err
			}
			keys = append(keys, found...)
		}
		slices.Sort(keys)
		return slices.Compact(keys), nil
	}
}

// openBackend opens a backend that reaches each address in links through that link.
func openBackend(t *testing.T, storeURL string, links map[string]*faultnet.Link) backend.Backend {
	t.Helper()
	u, err := backend.ParseURL(storeURL)
	check(t, err)
	direct := newLink(t)
	u.Dial = func(ctx context.Context, network, addr string) (net.Conn, error) {
		return cmp.Or(links[addr], direct).Dial(ctx, network, addr)
	}
	b, err := backend.Open(u)
	check(t, err)
	t.Cleanup(func() { _ = b.Close() })
	return b
}

func newLink(t *testing.T) *faultnet.Link {
	link := faultnet.New()
	t.Cleanup(link.Close)
	return link
}

func lock(t *testing.T, c *anylock.Client, name string, opts ...anylock.Option) anylock.Lease {
	t.Helper()
	return await(t, lockBehind(t, c, name, opts...))
}

// grant is the outcome of a Lock.
type grant struct {
	lease anylock.Lease
	err   error
}

func lockBehind(t *testing.T, c *anylock.Client, name string, opts ...anylock.Option) <-chan grant {
	done := make(chan grant, 1)
	go func() {
		ctx, cancel := context.WithTimeout(t.Context(), 3*patience) // a wait may span a failover
		defer cancel()
		l, err := c.Lock(ctx, name, opts...)
		done <- grant{l, err}
	}()
	return done
}

func await(t *testing.T, done <-chan grant) anylock.Lease {
	t.Helper()
	g := <-done
	check(t, g.err)
	return g.lease
}

// queued waits until name has n claims, and returns them.
func queued(t *testing.T, c *anylock.Client, name string, n int) (entries []anylock.Entry) {
	t.Helper()
	eventually(t, "the queue has its claims", func() bool {
		var err error
		entries, err = c.Inspect(t.Context(), name)
		return err == nil && len(entries) == n
	})
	return entries
}

// wantRenewed renews l, which an outage may refuse for a while but never lose.
func wantRenewed(t *testing.T, l anylock.Lease) {
	t.Helper()
	eventually(t, "the lease is renewed", func() bool {
		check(t, l.Err())
		return l.Renew(t.Context()) == nil
	})
}

func wantLater(t *testing.T, earlier, later anylock.Lease) {
	t.Helper()
	if later.Token() <= earlier.Token() {
		t.Fatalf("token %v came after %v", later.Token(), earlier.Token())
	}
}

// wipe restarts nodes without their data.
func wipe(t *testing.T, nodes ...*servers.Node) {
	t.Helper()
	for _, n := range nodes {
		check(t, errors.Join(n.Kill(), n.Wipe()))
	}
	for _, n := range nodes {
		check(t, n.Start(t.Context()))
	}
}

// long keeps a lease from running out, or being renewed, within a test.
var long = anylock.WithTTL(time.Minute)
