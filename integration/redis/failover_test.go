//go:build slow

package redis_test

import (
	"errors"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/internal/harness"
	"github.com/anylock/anylock/internal/servers"
	"github.com/anylock/anylock/redisbackend"
)

// In a Cluster, the names with this tag belong to the first node, which is also
// the primary behind Sentinel.
const onFirst = "{b}"

func TestSentinelFailover(t *testing.T) { testFailover(t, servers.Sentinel, 2) }

func TestClusterFailover(t *testing.T) { testFailover(t, servers.ClusterWithReplicas, 1) }

// testFailover cuts replication and kills the primary. That forgets a grant which
// no replica had, and keeps one that all of them confirmed.
func testFailover(t *testing.T, start servers.Start, replicas int) {
	d := harness.Start(t, start, servers.Options{})
	plain, careful := open(t, d.URL), open(t, with(d.URL, "replicas="+strconv.Itoa(replicas)))
	confirmed := lock(t, careful, onFirst+"confirmed", long)
	waiter := lockBehind(t, plain, onFirst+"confirmed", long)
	queued(t, plain, onFirst+"confirmed", 2)
	check(t, confirmed.Renew(t.Context()))

	check(t, d.Nodes[0].Isolate())
	one := open(t, with(d.URL, "replicas=1"))
	_, err := one.TryLock(t.Context(), onFirst+"refused", long)
	wantErr(t, err, anylock.ErrUnavailable, "0 of the 1 replicas")
	queued(t, plain, onFirst+"refused", 0)
	wantErr(t, confirmed.Renew(t.Context()), anylock.ErrUnavailable)
	forgotten := lock(t, plain, onFirst+"forgotten", long, anylock.ManualRenew())

	check(t, d.Nodes[0].Kill())
	wantTwoHolders(t, forgotten, lock(t, open(t, d.URL), onFirst+"forgotten", long))
	wantBusy(t, open(t, d.URL), onFirst+"confirmed")

	// Grants need their replicas back.
	check(t, errors.Join(d.Nodes[0].Rejoin(), d.Start(t.Context())))
	wantRenewed(t, confirmed)
	check(t, confirmed.Unlock(t.Context()))
	wantLater(t, confirmed, await(t, waiter))
}

// The old primary keeps its connections open, so only silence tells of the change.
func TestWaitersFollowAFrozenPrimary(t *testing.T) {
	for name, start := range map[string]servers.Start{"Sentinel": servers.Sentinel, "Cluster": servers.ClusterWithReplicas} {
		t.Run(name, func(t *testing.T) {
			d := harness.Start(t, start, servers.Options{})
			c := open(t, d.URL)
			holder := lock(t, c, onFirst, long)
			waiter := lockBehind(t, c, onFirst, long)
			queued(t, c, onFirst, 2)
			primary := driver(t, d.Nodes[0])
			check(t, primary.Set(t.Context(), onFirst, "", 0).Err())
			eventually(t, "the replicas have the claims", func() bool {
				replicas := strings.Count(primary.Info(t.Context(), "replication").Val(), "state=online")
				return int(primary.Wait(t.Context(), replicas, time.Second).Val()) == replicas
			})

			check(t, d.Nodes[0].Freeze())
			wantRenewed(t, holder)
			check(t, holder.Unlock(t.Context()))
			wantLater(t, holder, await(t, waiter))
		})
	}
}

func TestSentinelDataLost(t *testing.T) { testFlush(t, servers.Sentinel) }

func TestClusterDataLost(t *testing.T) { testFlush(t, servers.ClusterWithReplicas) }

// Replicas follow their primary into a loss, so waiting for them does not help.
func testFlush(t *testing.T, start servers.Start) {
	d := harness.Start(t, start, servers.Options{})
	c := open(t, with(d.URL, "replicas=1"))
	first := lock(t, c, onFirst, long)
	check(t, driver(t, d.Nodes[0]).FlushAll(t.Context()).Err())
	wantTwoHolders(t, first, lock(t, c, onFirst, long))
}

func TestNewOverSentinelClient(t *testing.T) {
	d := harness.Start(t, servers.Sentinel, servers.Options{Volatile: true})
	client := redis.NewFailoverClient(&redis.FailoverOptions{MasterName: servers.MasterName, SentinelAddrs: []string{d.Sentinels[0].Addr}})
	defer client.Close()
	handOff(t, wrap(t, redisbackend.New(client, redisbackend.WithReplicas(2))))

	b := redisbackend.New(client, redisbackend.WithReplicas(3))
	defer b.Close()
	if _, err := b.Acquire(t.Context(), newClaim("name")); err == nil || !strings.Contains(err.Error(), "2 of the 3") {
		t.Errorf("a grant that waits for three of two replicas returned %v", err)
	}
}
