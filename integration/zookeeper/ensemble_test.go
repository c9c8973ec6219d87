//go:build slow

package zookeeper_test

import (
	"context"
	"net"
	"sync/atomic"
	"testing"
	"time"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/internal/harness"
	"github.com/anylock/anylock/internal/locktest"
	"github.com/anylock/anylock/internal/servers"
)

// TestZooKeeperEnsemble has TLS, client certificates and a password too.
func TestZooKeeperEnsemble(t *testing.T) {
	runSuite(t, servers.ZooKeeperEnsemble, servers.Options{ClientCerts: true, User: "locker", Password: password})
}

func TestZooKeeperEnsembleFailover(t *testing.T) { locktest.Failover(t, servers.ZooKeeperEnsemble) }

// The sessions end long before the TTLs, and before the member stops answering.
func TestZooKeeperEnsembleMinority(t *testing.T) {
	locktest.Minority(t, servers.ZooKeeperEnsemble, "?ttl=1m&session_timeout=2s")
}

// TestZooKeeperEnsembleMinHoldAcrossElection has a node whose time is by an earlier leader's clock.
func TestZooKeeperEnsembleMinHoldAcrossElection(t *testing.T) {
	const hold = 6 * time.Second
	d := harness.Start(t, servers.ZooKeeperEnsemble, servers.Options{})
	c := open(t, d.URL)
	lock(t, c, "name", anylock.WithMinHold(hold))
	must(t, c.Close())
	must(t, locktest.Leader(t, d).Kill())
	killed := time.Now()
	locktest.Leader(t, d)
	if freed := tryUntilFree(t, d.URL, "name"); freed.Sub(killed) < hold {
		t.Fatalf("the hold ended %v after the election, so two servers' clocks were compared", freed.Sub(killed))
	}
}

// TestZooKeeperEnsembleLaggingServer moves a client to a server that turns it away for
// being behind, and later catches up.
func TestZooKeeperEnsembleLaggingServer(t *testing.T) {
	d := harness.Start(t, servers.ZooKeeperEnsemble, servers.Options{Args: []string{"syncLimit=60"}})
	lagging, link := locktest.Follower(t, d), newLink(t)
	var only atomic.Pointer[servers.Node]
	var dials atomic.Int32
	only.Store(locktest.Leader(t, d))
	c := openThrough(t, d.URL+"?ttl=1m", func(ctx context.Context, network, _ string) (net.Conn, error) {
		dials.Add(1)
		return link.Dial(ctx, network, only.Load().Addr)
	})
	must(t, lagging.Isolate())
	l := lock(t, c, "name")
	only.Store(lagging)
	link.Cut()
	link.Heal()
	before := dials.Load()
	eventually(t, "the client has been turned away for a while", func() bool { return dials.Load() > before+30 })
	must(t, lagging.Rejoin())
	eventually(t, "the client is back", func() bool {
		must(t, l.Err())
		return c.Ping(t.Context()) == nil
	})
	must(t, l.Renew(t.Context()))
}

func TestZooKeeperEnsembleDataLost(t *testing.T) { dataLost(t, servers.ZooKeeperEnsemble) }
