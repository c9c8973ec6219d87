//go:build slow

package zookeeper_test

import (
	"context"
	"errors"
	"net"
	"sync/atomic"
	"testing"
	"time"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/internal/testenv"
	"github.com/anylock/anylock/internal/testenv/locktest"
	"github.com/anylock/anylock/internal/testenv/servers"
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

// TestZooKeeperEnsembleMinHoldAcrossElection has nodes whose times are by an earlier leader's clock.
func TestZooKeeperEnsembleMinHoldAcrossElection(t *testing.T) {
	const hold, allowance = 4 * time.Second, time.Minute
	d := testenv.Start(t, servers.ZooKeeperEnsemble, servers.Options{})
	// A client that has taken a lock would sweep the holds away, so each is closed.
	leaveHold := func(namespace string) (id string) {
		c := open(t, d.URL, anylock.WithNamespace(namespace))
		lock(t, c, "job", anylock.WithMinHold(hold))
		id = inspect(t, c, "job")[0].ID
		must(t, c.Close())
		return id
	}
	leaveHold("old")
	id := leaveHold("revoked")
	time.Sleep(hold + allowance)
	leaveHold("recent")
	recentEnd := time.Now().Add(hold)
	must(t, locktest.Leader(t, d).Kill())
	locktest.Leader(t, d)
	time.Sleep(time.Until(recentEnd))

	try := func(namespace string) error {
		c := open(t, d.URL, anylock.WithNamespace(namespace))
		locktest.Eventually(t, "the ensemble serves", func() bool { return c.Ping(t.Context()) == nil })
		_, err := c.TryLock(t.Context(), "job")
		return err
	}
	if err := try("recent"); !errors.Is(err, anylock.ErrBusy) {
		t.Errorf("a hold that ended within the allowance for two servers' clocks gives %v", err)
	}
	if err := try("old"); err != nil {
		t.Errorf("a hold that ended long ago gives %v", err)
	}
	ctx, cancel := context.WithTimeout(t.Context(), 3*hold)
	defer cancel()
	if err := open(t, d.URL, anylock.WithNamespace("revoked")).Revoke(ctx, "job", id); !errors.Is(err, anylock.ErrLost) {
		t.Errorf("revoking a hold that ended long ago gives %v", err)
	}
}

// TestZooKeeperEnsembleLaggingServer moves a client to a server that turns it away for
// being behind, and later catches up.
func TestZooKeeperEnsembleLaggingServer(t *testing.T) {
	d := testenv.Start(t, servers.ZooKeeperEnsemble, servers.Options{Args: []string{"syncLimit=60"}})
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
