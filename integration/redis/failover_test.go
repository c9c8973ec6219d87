//go:build slow

package redis_test

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/internal/testenv"
	"github.com/anylock/anylock/internal/testenv/locktest"
	"github.com/anylock/anylock/internal/testenv/servers"
	"github.com/anylock/anylock/redisbackend"
)

// In a Cluster, the names with this tag belong to the first node, which is also
// the primary behind Sentinel.
const onFirst = "{b}"

func TestSentinelFailover(t *testing.T) { testFailover(t, servers.Sentinel) }

func TestClusterFailover(t *testing.T) { testFailover(t, servers.ClusterWithReplicas) }

// testFailover cuts replication and kills the primary, which forgets the grants since.
func testFailover(t *testing.T, start servers.Start) {
	t.Parallel()
	d := testenv.Start(t, start, servers.Options{})
	// The lease has to ride out the election.
	careful, careless := open(t, with(d.URL, "quarantine=25s")), open(t, with(d.URL, "quarantine=off"))
	check(t, d.Nodes[0].Isolate())
	kept := lock(t, careful, onFirst+"kept", long)
	forgotten := lock(t, careless, onFirst+"forgotten", long)
	b, link := blindTo(t, d.URL, d.Nodes...)
	link.Heal()
	cutOff := lock(t, wrap(t, b), onFirst+"cut off", long)
	link.Cut()

	check(t, d.Nodes[0].Kill())
	wantTwoHolders(t, forgotten, lock(t, open(t, with(d.URL, "quarantine=off")), forgotten.Name(), long))
	rival := open(t, d.URL)
	next := lock(t, rival, cutOff.Name())
	wantErr(t, cutOff.Err(), anylock.ErrLost)
	wantLater(t, cutOff, next)
	wantKept(t, kept, rival)
}

func TestSentinelReplicasFailover(t *testing.T) { testConfirmedFailover(t, servers.Sentinel, 2) }

func TestClusterReplicasFailover(t *testing.T) {
	testConfirmedFailover(t, servers.ClusterWithReplicas, 1)
}

// What every replica has confirmed outlives the primary, with no client to put it back.
func testConfirmedFailover(t *testing.T, start servers.Start, replicas int) {
	t.Parallel()
	d := testenv.Start(t, start, servers.Options{})
	careful := open(t, with(d.URL, "replicas="+strconv.Itoa(replicas)))
	check(t, lock(t, careful, onFirst+"confirmed", anylock.WithMinHold(time.Hour)).Unlock(t.Context()))
	check(t, careful.Close())

	check(t, d.Nodes[0].Isolate())
	_, err := open(t, with(d.URL, "replicas=1")).TryLock(t.Context(), onFirst+"refused", long)
	wantErr(t, err, anylock.ErrUnavailable, "0 of the 1 replicas")
	queued(t, open(t, d.URL), onFirst+"refused", 0)

	check(t, d.Nodes[0].Kill())
	rival := open(t, d.URL)
	lock(t, rival, onFirst+"free", long)
	wantBusy(t, rival, onFirst+"confirmed")
}

func TestSentinelPlannedFailover(t *testing.T) {
	testPlannedFailover(t, servers.Sentinel, sentinelFailover)
}

func TestClusterPlannedFailover(t *testing.T) {
	testPlannedFailover(t, servers.ClusterWithReplicas, func(t *testing.T, d *servers.Deployment) {
		check(t, driver(t, d.Nodes[3]).Do(t.Context(), "cluster", "failover", "takeover").Err())
	})
}

// sentinelFailover leaves the old primary taking writes, since the sentinels cannot demote it.
func sentinelFailover(t *testing.T, d *servers.Deployment) {
	everywhere(t, drivers(t, d.Nodes[:1]), "acl", "setuser", "default", "-replicaof", "-slaveof")
	eventually(t, "a sentinel begins the failover", func() bool {
		return driver(t, d.Sentinels[0]).Do(t.Context(), "sentinel", "failover", servers.MasterName).Err() == nil
	})
	eventually(t, "every sentinel knows", func() bool { return locktest.Leader(t, d) != d.Nodes[0] })
}

// No replica has the grants. One holder can reach every server, and one only the old primary.
func testPlannedFailover(t *testing.T, start servers.Start, failOver func(*testing.T, *servers.Deployment)) {
	t.Parallel()
	d := testenv.Start(t, start, servers.Options{})
	b, link := blindTo(t, d.URL, slices.Concat(d.Nodes[1:], d.Sentinels)...)
	link.Heal()
	check(t, d.Nodes[0].Isolate())
	stranded, kept := lock(t, wrap(t, b), onFirst+"stranded"), lock(t, open(t, d.URL), onFirst+"kept")
	link.Cut()
	failOver(t, d)

	rival := open(t, d.URL)
	next := lock(t, rival, stranded.Name())
	wantErr(t, stranded.Err(), anylock.ErrLost)
	wantLater(t, stranded, next)
	wantKept(t, kept, rival)
}

func TestOneListedSentinelLeadsToTheRest(t *testing.T) {
	t.Parallel()
	d := testenv.Start(t, servers.Sentinel, servers.Options{Volatile: true})
	c := open(t, "redis+sentinel://"+d.Sentinels[0].Addr+"?master_name="+servers.MasterName)
	handOff(t, c)
	check(t, errors.Join(d.Sentinels[1].Kill(), d.Sentinels[2].Kill()))
	eventually(t, "one sentinel of three is too few", func() bool {
		err := c.Ping(t.Context())
		return errors.Is(err, anylock.ErrUnavailable) && strings.Contains(err.Error(), "sentinels")
	})
}

func TestCutOffPrimaryOfAClusterIsNotUsed(t *testing.T) {
	t.Parallel()
	d := testenv.Start(t, servers.Cluster, servers.Options{Volatile: true})
	alone, _ := blindTo(t, d.URL, d.Nodes[1:]...)
	if _, err := alone.Acquire(t.Context(), newClaim(onFirst)); err == nil || !strings.Contains(err.Error(), "asking the Cluster") {
		t.Errorf("with the word of one primary in three, Acquire returned %v", err)
	}
	withAnother, _ := blindTo(t, d.URL, d.Nodes[2])
	_, err := withAnother.Acquire(t.Context(), newClaim(onFirst))
	check(t, err)
}

func TestRedlockSlowRollingRestart(t *testing.T) { testRollingRestart(t, 20*time.Second) }

// The old primary keeps its connections open, so only silence tells of the change.
func TestWaitersFollowAFrozenPrimary(t *testing.T) {
	t.Parallel()
	for name, start := range map[string]servers.Start{"Sentinel": servers.Sentinel, "Cluster": servers.ClusterWithReplicas} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			d := testenv.Start(t, start, servers.Options{})
			c := open(t, with(d.URL, "quarantine=25s")) // the lease has to ride out the election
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

func TestNewOverSentinelClient(t *testing.T) {
	d := testenv.Start(t, servers.Sentinel, servers.Options{Volatile: true})
	client := redis.NewFailoverClient(&redis.FailoverOptions{MasterName: servers.MasterName, SentinelAddrs: []string{d.Sentinels[0].Addr}})
	defer client.Close()
	handOff(t, wrap(t, redisbackend.New(client, redisbackend.WithReplicas(2))))

	b := redisbackend.New(client, redisbackend.WithReplicas(3))
	defer b.Close()
	if _, err := b.Acquire(t.Context(), newClaim("name")); err == nil || !strings.Contains(err.Error(), "2 of the 3") {
		t.Errorf("a grant that waits for three of two replicas returned %v", err)
	}
}

// The driver's client stays with a primary for as long as no sentinel tells it of another.
func TestSentinelClientStopsRenewingWithoutASentinel(t *testing.T) {
	t.Parallel()
	d, link := testenv.Start(t, servers.Sentinel, servers.Options{Volatile: true}), newLink(t)
	client := redis.NewFailoverClient(&redis.FailoverOptions{
		MasterName: servers.MasterName, SentinelAddrs: []string{d.Sentinels[0].Addr},
		Dialer: func(ctx context.Context, network, addr string) (net.Conn, error) {
			if addr == d.Nodes[0].Addr {
				return new(net.Dialer).DialContext(ctx, network, addr)
			}
			return link.Dial(ctx, network, addr)
		},
	})
	defer client.Close()
	stranded := lock(t, wrap(t, redisbackend.New(client)), "name")
	link.Cut()
	sentinelFailover(t, d)
	lock(t, open(t, d.URL), "name")
	wantErr(t, stranded.Err(), anylock.ErrLost)
}

// For up to a second, clients that have yet to ask the sentinels again write to the old primary.
func TestMarksWrittenToTheOldPrimaryArePutBack(t *testing.T) {
	t.Parallel()
	d, tick := testenv.Start(t, servers.Sentinel, servers.Options{Volatile: true}), time.Now()
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	ran := make([][]string, 4)
	var runners sync.WaitGroup
	for i := range ran {
		c := open(t, d.URL)
		runners.Go(func() {
			for n := 0; ctx.Err() == nil; n++ {
				name := fmt.Sprint(i, "-", n)
				if did, _ := c.Once(ctx, name, tick, func(context.Context, anylock.Lease) error { return nil }); did {
					ran[i] = append(ran[i], name)
				}
				time.Sleep(50 * time.Millisecond)
			}
		})
		time.Sleep(250 * time.Millisecond) // so that they ask at different moments
	}
	sentinelFailover(t, d)
	rival := open(t, d.URL)
	lock(t, rival, "free")
	stop()
	runners.Wait()
	if names := slices.Concat(ran...); ranAgain(t, rival, tick, names...) > 0 || len(names) == 0 {
		t.Errorf("some of %d ticks ran again", len(names))
	}
}

func TestRedlockFailover(t *testing.T) {
	for name, fail := range map[string]func(*servers.Node) error{"killed": (*servers.Node).Kill, "frozen": (*servers.Node).Freeze} {
		t.Run(name, func(t *testing.T) {
			d, storeURL := startRedlock(t, 5)
			// A call that waited for a frozen node would now wait for good.
			a, b := open(t, with(storeURL, "read_timeout=-1")), open(t, with(storeURL, "read_timeout=-1"))
			first := lock(t, a, "held", long)
			queued(t, b, "held", 1)
			check(t, errors.Join(fail(d.Nodes[0]), fail(d.Nodes[1])))
			wantBusy(t, b, "held")
			check(t, first.Renew(t.Context()))
			next := lockBehind(t, b, "held")
			queued(t, a, "held", 2)
			check(t, first.Unlock(t.Context()))
			wantLater(t, first, await(t, next))

			// Waiting out even 250 ms a call would take 100 s.
			ctx, cancel := context.WithTimeout(t.Context(), patience)
			defer cancel()
			for range 200 {
				l, err := a.TryLock(ctx, "name")
				check(t, err)
				check(t, l.Unlock(ctx))
			}

			check(t, d.Nodes[2].Kill())
			err := a.Ping(t.Context())
			wantErr(t, err, anylock.ErrUnavailable, "no majority", d.Nodes[2].Addr)
		})
	}
}

func TestRedlockAllDataLost(t *testing.T) {
	t.Parallel()
	d, storeURL := startRedlock(t, 5)
	first := lock(t, open(t, storeURL), "name", long)
	wipe(t, d.Nodes...)

	// While one node is silent, the others cannot know that it is empty too.
	_, err := around(t, storeURL, d.Nodes[0]).TryLock(t.Context(), "name")
	wantErr(t, err, anylock.ErrUnavailable, "no majority", "has restarted or lost its data")
	wantKept(t, first, open(t, storeURL))
}

func TestRedlockQuickRollingRestart(t *testing.T) { testRollingRestart(t, time.Second) }

func testRollingRestart(t *testing.T, apart time.Duration) {
	t.Parallel()
	d, storeURL := startRedlock(t, 5)
	first, rival := lock(t, open(t, storeURL), "name"), open(t, storeURL)
	for i, n := range d.Nodes {
		if i > 0 {
			time.Sleep(apart)
		}
		wipe(t, n)
		wantRefused(t, rival, "name")
		check(t, first.Err())
	}
	wantKept(t, first, rival)
}
