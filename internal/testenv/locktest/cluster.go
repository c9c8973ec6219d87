package locktest

import (
	"context"
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/internal/testenv"
	"github.com/anylock/anylock/internal/testenv/servers"
)

// ridesOut has a holder on each member, and a waiter behind each, when fault strikes.
func ridesOut(t *testing.T, cluster servers.Start, fault func(*testing.T, *servers.Deployment)) {
	const ttl = 15 * time.Second
	d := testenv.Start(t, cluster, servers.Options{})
	var leases []anylock.Lease
	var waiters []<-chan Outcome
	for i, n := range d.Nodes {
		dial, widen := NearTo(n)
		c := OpenThrough(t, d.URL, dial)
		leases = append(leases, Lock(t, c, fmt.Sprint(i), anylock.WithTTL(ttl)))
		waiters = append(waiters, Queue(t, c, fmt.Sprint(i)))
		widen()
	}
	fault(t, d)
	Outlives(t, ttl, leases...)
	rival := Open(t, d.URL)
	for i, l := range leases {
		Busy(t, rival, l.Name())
		Waiting(t, waiters[i])
		Must(t, l.Unlock(t.Context()))
		if next := Granted(t, waiters[i]); next.Token() <= l.Token() {
			t.Fatalf("token %d came after %d", next.Token(), l.Token())
		}
	}
}

// Failover expects leases and waiters to outlast each fault that leaves a majority.
func Failover(t *testing.T, cluster servers.Start) {
	faults := map[string]func(*testing.T, *servers.Deployment){
		"LeaderKilled":     func(t *testing.T, d *servers.Deployment) { Must(t, Leader(t, d).Kill()) },
		"LeaderFrozen":     func(t *testing.T, d *servers.Deployment) { Must(t, Leader(t, d).Freeze()) },
		"LeaderIsolated":   func(t *testing.T, d *servers.Deployment) { Must(t, Leader(t, d).Isolate()) },
		"FollowerFrozen":   func(t *testing.T, d *servers.Deployment) { Must(t, Follower(t, d).Freeze()) },
		"FollowerIsolated": func(t *testing.T, d *servers.Deployment) { Must(t, Follower(t, d).Isolate()) },
		"RollingRestart": func(t *testing.T, d *servers.Deployment) {
			for _, n := range d.Nodes {
				Must(t, n.Kill())
				Must(t, d.Start(t.Context()))
			}
		},
	}
	for name, fault := range faults {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			ridesOut(t, cluster, fault)
		})
	}
}

// Minority cuts off the one member that some holders, with params in their URL, can reach.
func Minority(t *testing.T, cluster servers.Start, params string) {
	for role, pick := range map[string]func(*testing.T, *servers.Deployment) *servers.Node{"Leader": Leader, "Follower": Follower} {
		t.Run(role, func(t *testing.T) {
			t.Parallel()
			d := testenv.Start(t, cluster, servers.Options{})
			member := pick(t, d)
			dial, _ := NearTo(member)
			var leases []anylock.Lease
			for i := range 8 {
				leases = append(leases, Lock(t, OpenThrough(t, d.URL+params, dial), fmt.Sprint(i)))
				time.Sleep(100 * time.Millisecond) // for every phase of a renewal
			}
			Outlives(t, 2*time.Second, leases...)
			rival := Open(t, d.URL)
			Must(t, member.Isolate())

			var rivals sync.WaitGroup
			for _, l := range leases {
				rivals.Go(func() {
					ctx, cancel := context.WithTimeout(t.Context(), Generous)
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
