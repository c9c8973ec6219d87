package redis_test

import (
	"context"
	"net"
	"sync/atomic"
	"testing"
	"time"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/internal/testenv"
	"github.com/anylock/anylock/internal/testenv/faultnet"
	"github.com/anylock/anylock/internal/testenv/servers"
)

// replicated starts a primary and its replica, with no sentinel.
func replicated(t *testing.T) (primary, replica *servers.Node, url string) {
	first, second := testenv.Start(t, servers.Redis, servers.Options{}), testenv.Start(t, servers.Redis, servers.Options{})
	primary, replica = first.Nodes[0], second.Nodes[0]
	check(t, driver(t, primary).ConfigSet(t.Context(), "repl-diskless-sync-delay", "0").Err())
	follow(t, replica, primary)
	eventually(t, "the replica is in step", func() bool {
		return driver(t, primary).Wait(t.Context(), 1, 100*time.Millisecond).Val() == 1
	})
	check(t, first.Age(t.Context())) // a first replica changes the replication ID
	return primary, replica, first.URL + "?replicas=1"
}

func follow(t *testing.T, replica, primary *servers.Node) {
	host, port, _ := net.SplitHostPort(primary.Addr)
	check(t, driver(t, replica).Do(t.Context(), "replicaof", host, port).Err())
}

// A managed server's address moves to the new primary, and leaves the old connections open.
func TestAddressMovesToTheNewPrimary(t *testing.T) {
	old, promoted, url := replicated(t)
	u, err := backend.ParseURL(url)
	check(t, err)
	var serving atomic.Pointer[servers.Node]
	serving.Store(old)
	u.Dial = func(ctx context.Context, network, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, network, serving.Load().Addr)
	}
	b, err := backend.Open(u)
	check(t, err)
	held := lock(t, wrap(t, b), "name", long)
	check(t, held.Renew(t.Context()))

	check(t, driver(t, promoted).Do(t.Context(), "replicaof", "no", "one").Err())
	follow(t, old, promoted)
	serving.Store(promoted)
	wantRenewed(t, held)
}

// The driver would use one connection for WAIT and another for a read.
func TestReadBetweenConfirmedWritesIsPrompt(t *testing.T) {
	primary, _, url := replicated(t)
	link := newLink(t)
	c := wrap(t, openBackend(t, url, map[string]*faultnet.Link{primary.Addr: link}))
	lock(t, c, "name", long)
	link.HoldReplies()
	defer link.Heal()
	ctx, cancel := context.WithCancel(t.Context())
	done := make(chan error, 1)
	go func() { done <- c.Ping(ctx) }()
	eventually(t, "a reply is held back", link.Held)
	cancel()
	select {
	case err := <-done:
		wantErr(t, err, context.Canceled)
	case <-time.After(2 * time.Second):
		t.Fatal("Ping outlived its context")
	}
}
