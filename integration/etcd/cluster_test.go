//go:build slow

package etcd_test

import (
	"context"
	"fmt"
	"net"
	"sync/atomic"
	"testing"
	"time"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/internal/testenv"
	"github.com/anylock/anylock/internal/testenv/faultnet"
	"github.com/anylock/anylock/internal/testenv/locktest"
	"github.com/anylock/anylock/internal/testenv/servers"
)

// TestEtcdCluster has TLS, client certificates and a password too.
func TestEtcdCluster(t *testing.T) {
	runSuite(t, servers.EtcdCluster, servers.Options{ClientCerts: true, User: "locker", Password: password})
}

func TestEtcdClusterFailover(t *testing.T) { locktest.Failover(t, servers.EtcdCluster) }

func TestEtcdClusterMinority(t *testing.T) {
	locktest.Minority(t, servers.EtcdCluster, "?ttl=3s")
}

func TestEtcdClusterDataLost(t *testing.T) { dataLost(t, servers.EtcdCluster) }

// TestEtcdClusterLaggingMember moves a client to a member that has missed its writes.
func TestEtcdClusterLaggingMember(t *testing.T) {
	d := testenv.Start(t, servers.EtcdCluster, servers.Options{})
	lagging, link := locktest.Follower(t, d), faultnet.New()
	defer link.Close()
	var only atomic.Pointer[servers.Node]
	only.Store(leader(t, d))
	c := openThrough(t, d.URL+"?ttl=1m", func(ctx context.Context, network, _ string) (net.Conn, error) {
		return link.Dial(ctx, network, only.Load().Addr)
	})
	must(t, lagging.Isolate())
	l := lock(t, c, "name")
	only.Store(lagging)
	link.Cut()
	link.Heal()
	wantError(t, c.Ping(t.Context()), anylock.ErrUnavailable)
	must(t, lagging.Rejoin())
	eventually(t, "the client is back", func() bool {
		must(t, l.Err())
		return c.Ping(t.Context()) == nil
	})
	must(t, l.Renew(t.Context()))
}

// TestEtcdClusterLeaderResumes freezes the leader for longer than the TTL. Before
// 3.4.31 and 3.5.13 it then revokes every lease that it knows of.
func TestEtcdClusterLeaderResumes(t *testing.T) {
	const ttl = 12 * time.Second
	d := testenv.Start(t, servers.EtcdCluster, servers.Options{})
	c := open(t, d.URL)
	var leases []anylock.Lease
	for i := range 200 { // enough that it is still at it when it has stepped down
		leases = append(leases, lock(t, c, fmt.Sprint(i), anylock.WithTTL(ttl)))
	}
	old := leader(t, d)
	must(t, old.Freeze())
	outlives(t, 5*ttl/2, leases...)
	must(t, old.Thaw())
	outlives(t, ttl, leases...)
}
