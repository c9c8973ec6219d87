//go:build slow

package etcd_test

import (
	"context"
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/internal/harness"
	"github.com/anylock/anylock/internal/servers"
)

// TestEtcdCluster has TLS, client certificates and a password too.
func TestEtcdCluster(t *testing.T) {
	runSuite(t, servers.EtcdCluster, servers.Options{ClientCerts: true, User: "locker", Password: password})
}

// ridesOut has a holder on each member, and a waiter behind each, when fault strikes.
func ridesOut(t *testing.T, fault func(*testing.T, *servers.Deployment)) {
	const ttl = 15 * time.Second
	d := harness.Start(t, servers.EtcdCluster, servers.Options{})
	var leases []anylock.Lease
	var waiters []<-chan outcome
	for i, n := range d.Nodes {
		dial, widen := nearTo(n)
		c := openThrough(t, d.URL, dial)
		leases = append(leases, lock(t, c, fmt.Sprint(i), anylock.WithTTL(ttl)))
		waiters = append(waiters, queue(t, c, fmt.Sprint(i)))
		widen()
	}
	fault(t, d)
	outlives(t, ttl, leases...)
	rival := open(t, d.URL)
	for i, l := range leases {
		busy(t, rival, l.Name())
		waiting(t, waiters[i])
		must(t, l.Unlock(t.Context()))
		if next := granted(t, waiters[i]); next.Token() <= l.Token() {
			t.Fatalf("token %d came after %d", next.Token(), l.Token())
		}
	}
}

func TestEtcdClusterFailover(t *testing.T) {
	faults := map[string]func(*testing.T, *servers.Deployment){
		"LeaderKilled":     func(t *testing.T, d *servers.Deployment) { must(t, leader(t, d).Kill()) },
		"LeaderFrozen":     func(t *testing.T, d *servers.Deployment) { must(t, leader(t, d).Freeze()) },
		"LeaderIsolated":   func(t *testing.T, d *servers.Deployment) { must(t, leader(t, d).Isolate()) },
		"FollowerFrozen":   func(t *testing.T, d *servers.Deployment) { must(t, follower(t, d).Freeze()) },
		"FollowerIsolated": func(t *testing.T, d *servers.Deployment) { must(t, follower(t, d).Isolate()) },
		"RollingRestart": func(t *testing.T, d *servers.Deployment) {
			for _, n := range d.Nodes {
				must(t, n.Kill())
				must(t, d.Start(t.Context()))
			}
		},
	}
	for name, fault := range faults {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			ridesOut(t, fault)
		})
	}
}

// TestEtcdClusterMinority cuts off the one member that some holders can reach.
func TestEtcdClusterMinority(t *testing.T) {
	for role, pick := range map[string]func(*testing.T, *servers.Deployment) *servers.Node{"Leader": leader, "Follower": follower} {
		t.Run(role, func(t *testing.T) {
			t.Parallel()
			d := harness.Start(t, servers.EtcdCluster, servers.Options{})
			member := pick(t, d)
			dial, _ := nearTo(member)
			var leases []anylock.Lease
			for i := range 8 {
				leases = append(leases, lock(t, openThrough(t, d.URL+"?ttl=3s", dial), fmt.Sprint(i)))
				time.Sleep(100 * time.Millisecond) // for every phase of a renewal
			}
			outlives(t, 2*time.Second, leases...)
			rival := open(t, d.URL)
			must(t, member.Isolate())

			var rivals sync.WaitGroup
			for _, l := range leases {
				rivals.Go(func() {
					ctx, cancel := context.WithTimeout(t.Context(), generous)
					defer cancel()
					switch next, err := rival.Lock(ctx, l.Name()); {
					case err != nil:
						t.Error(err)
					case l.Context().Err() == nil:
						t.Errorf("a rival holds %q, and the lease is valid for %v more", l.Name(), time.Until(l.ValidUntil()))
					case next.Token() <= l.Token():
						t.Errorf("token %d came after %d", next.Token(), l.Token())
					}
				})
			}
			rivals.Wait()
		})
	}
}

func TestEtcdClusterDataLost(t *testing.T) { dataLost(t, servers.EtcdCluster) }

// TestEtcdClusterLeaderResumes freezes the leader for longer than the TTL. Before
// 3.4.31 and 3.5.13 it then revokes every lease that it knows of.
func TestEtcdClusterLeaderResumes(t *testing.T) {
	const ttl = 12 * time.Second
	d := harness.Start(t, servers.EtcdCluster, servers.Options{})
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
