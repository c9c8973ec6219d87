package redis_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/internal/testenv"
	"github.com/anylock/anylock/internal/testenv/servers"
)

const markerPrefix = "anylock:~anylock{39296}"

// wantRefused fails if TryLock gets name, or fails otherwise than as busy or in quarantine.
func wantRefused(t *testing.T, c *anylock.Client, name string) {
	t.Helper()
	if _, err := c.TryLock(t.Context(), name); !errors.Is(err, anylock.ErrBusy) {
		wantErr(t, err, anylock.ErrUnavailable, "quarantine")
	}
}

// wantKept fails unless l outlasts the quarantine with its token, and then passes to rival.
func wantKept(t *testing.T, l anylock.Lease, rival *anylock.Client) {
	t.Helper()
	next := lockBehind(t, rival, l.Name(), long)
	check(t, lock(t, rival, l.Name()+" is not held", long).Unlock(t.Context()))
	wantRenewed(t, l)
	if e := queued(t, rival, l.Name(), 2)[0]; !e.Held || e.Token != l.Token() || len(next) > 0 {
		t.Fatalf("the holder is %+v, want the token %v", e, l.Token())
	}
	check(t, l.Unlock(t.Context()))
	wantLater(t, l, await(t, next))
}

// wantTwoHolders checks the loss that a store without a quarantine cannot
// prevent, and what is left: the tokens are ordered, and the first is told.
func wantTwoHolders(t *testing.T, first, second anylock.Lease) {
	t.Helper()
	check(t, first.Err())
	wantLater(t, first, second)
	eventually(t, "the first holder learns of its loss", func() bool {
		return first.Renew(t.Context()) != nil && first.Err() != nil
	})
	wantErr(t, first.Err(), anylock.ErrLost)
}

// eachLoss runs test with each way in which a server forgets what came after its snapshot.
func eachLoss(t *testing.T, test func(t *testing.T, storeURL string, lose func())) {
	t.Parallel()
	for name, lose := range map[string]func(*testing.T, *servers.Deployment){
		"flush":        func(t *testing.T, d *servers.Deployment) { everywhere(t, drivers(t, d.Nodes), "flushall") },
		"empty":        func(t *testing.T, d *servers.Deployment) { wipe(t, d.Nodes...) },
		"old snapshot": func(t *testing.T, d *servers.Deployment) { check(t, d.Restart(t.Context())) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			d := testenv.Start(t, servers.Redis, servers.Options{Volatile: true})
			everywhere(t, drivers(t, d.Nodes), "save")
			test(t, d.URL, func() { lose(t, d) })
		})
	}
}

func TestRedisDataLost(t *testing.T) {
	eachLoss(t, func(t *testing.T, storeURL string, lose func()) {
		tick, runs := time.Now(), 0
		once := func(c *anylock.Client) {
			_, err := c.Once(t.Context(), "job", tick, func(context.Context, anylock.Lease) error { runs++; return nil })
			check(t, err)
		}
		once(open(t, storeURL))
		first := lock(t, open(t, storeURL), "name", anylock.WithTTL(time.Hour))
		lose()

		rival := open(t, storeURL)
		_, err := rival.TryLock(t.Context(), "name")
		wantErr(t, err, anylock.ErrUnavailable, "quarantine")
		once(rival)
		if runs != 1 {
			t.Errorf("the tick ran %d times", runs)
		}
		wantKept(t, first, rival)
	})
}

func TestRedisWithoutQuarantine(t *testing.T) {
	eachLoss(t, func(t *testing.T, storeURL string, lose func()) {
		c := open(t, with(storeURL, "quarantine=off"))
		first := lock(t, c, "name", long)
		lose()
		wantTwoHolders(t, first, lock(t, c, "name", long))
	})
}

func TestNewServer(t *testing.T) {
	t.Parallel()
	const length = 3 * time.Second
	for name, start := range map[string]servers.Start{"Redis": servers.Redis, "Redlock": servers.Redlock} {
		fresh := func(t *testing.T) *servers.Deployment {
			t.Parallel()
			return testenv.Start(t, start, servers.Options{Volatile: true, Fresh: true})
		}
		t.Run(name+" just started", func(t *testing.T) {
			d := fresh(t)
			_, err := open(t, with(d.URL, "quarantine=1m")).TryLock(t.Context(), "name")
			wantErr(t, err, anylock.ErrUnavailable, "has just started", "quarantine for another", "quarantine=off")
			_, err = open(t, with(d.URL, "quarantine=off")).TryLock(t.Context(), "name")
			check(t, err)
		})
		t.Run(name+" up for a quarantine", func(t *testing.T) {
			d := fresh(t)
			time.Sleep(length + 2*time.Second)
			_, err := open(t, with(d.URL, "quarantine="+length.String())).TryLock(t.Context(), "name")
			check(t, err)
		})
		t.Run(name+" once flushed", func(t *testing.T) {
			d := fresh(t)
			everywhere(t, drivers(t, d.Nodes), "flushdb")
			time.Sleep(length + 2*time.Second)
			c, begin := open(t, with(d.URL, "quarantine="+length.String())), time.Now()
			lock(t, c, "name")
			if time.Since(begin) < length {
				t.Errorf("the first grant came after %v", time.Since(begin))
			}
		})
	}
}

func TestLongestQuarantineCounts(t *testing.T) {
	d := testenv.Start(t, servers.Redis, servers.Options{Volatile: true})
	lock(t, open(t, with(d.URL, "quarantine=1h")), "name", long)
	c := open(t, with(d.URL, "quarantine=1s"))
	warnings, err := c.Check(t.Context())
	check(t, err)
	if !strings.Contains(fmt.Sprint(warnings), "another client has quarantine=1h") {
		t.Errorf("got the warnings %v", warnings)
	}
	everywhere(t, drivers(t, d.Nodes), "flushall")
	_, err = c.TryLock(t.Context(), "name")
	if q, ok := errors.AsType[*backend.QuarantineError](err); !ok || q.Left < 59*time.Minute {
		t.Errorf("got the error %v, want a quarantine of an hour", err)
	}
}

// The first release's least privileges have no INFO, and no key outside the namespace.
func TestMarkerAloneCatchesAFlush(t *testing.T) {
	t.Parallel()
	d := testenv.Start(t, servers.Redis, servers.Options{Volatile: true})
	nodes := drivers(t, d.Nodes)
	everywhere(t, nodes, slices.Concat([]any{"acl", "setuser", "locker", "on", ">secret"}, documentedRules(t, "redis.md"),
		[]any{"-info", "resetkeys", "~shop:*"})...)
	storeURL := with(as(d.URL, "locker", "secret"), "namespace=shop&quarantine=4s")
	first, rival := lock(t, open(t, storeURL), "name", long), open(t, storeURL)
	everywhere(t, nodes, "flushall")
	wantRefused(t, rival, "name")
	wantKept(t, first, rival)
}

// fill writes far more than the server has room for, in keys that it may evict.
func fill(t *testing.T, node *redis.Client) {
	t.Helper()
	value := strings.Repeat("x", 10_000)
	for i := range 2000 {
		check(t, node.Set(t.Context(), fmt.Sprint("cache:", i), value, time.Hour).Err())
	}
}

func TestEviction(t *testing.T) {
	t.Parallel()
	for _, policy := range []string{"volatile-lru", "allkeys-lru", "volatile-ttl"} {
		t.Run(policy, func(t *testing.T) {
			t.Parallel()
			d := testenv.Start(t, servers.Redis, servers.Options{Volatile: true, Args: []string{"--maxmemory", "8mb", "--maxmemory-policy", policy}})
			node, holder, rival := driver(t, d.Nodes[0]), open(t, d.URL), open(t, d.URL)
			var leases []anylock.Lease
			for i := range 200 {
				leases = append(leases, lock(t, holder, fmt.Sprint(i), []anylock.Option{anylock.Shared(), anylock.Permits(2), long}[i%3]))
			}
			check(t, lock(t, holder, "submit", anylock.WithMinHold(time.Hour)).Unlock(t.Context()))
			time.Sleep(1100 * time.Millisecond) // the server counts idle time in seconds
			fill(t, node)
			if left := len(node.Keys(t.Context(), "anylock:[0-9]*").Val()); left == len(leases) {
				t.Fatal("no lock key was evicted")
			}
			check(t, node.ConfigSet(t.Context(), "maxmemory", "0").Err())

			for _, l := range leases {
				wantRefused(t, rival, l.Name())
			}
			for _, l := range leases {
				wantRenewed(t, l)
				wantRefused(t, rival, l.Name())
				check(t, l.Unlock(t.Context()))
			}
			for _, l := range leases {
				wantLater(t, l, lock(t, rival, l.Name()))
			}
			wantRefused(t, rival, "submit")
		})
	}
}

// Whichever of a name's keys goes, nobody gets in beside its holder, and it is not stuck.
func TestEachKeyLost(t *testing.T) {
	t.Parallel()
	onBoth(t, func(t *testing.T, d *servers.Deployment) {
		storeURL := with(d.URL, "quarantine=4s")
		holder, rival, nodes := open(t, storeURL), open(t, storeURL), drivers(t, d.Nodes)
		var leases []anylock.Lease
		var waiters []<-chan grant
		for i, mode := range []anylock.Option{long, anylock.Shared()} {
			for _, kind := range []string{"lock", "state", "claims", "waiters", "holders", "expiries", "all"} {
				name := fmt.Sprint(kind, i)
				leases, waiters = append(leases, lock(t, holder, name, mode, long)), append(waiters, lockBehind(t, rival, name, long))
				queued(t, rival, name, 2)
				pattern := map[string]string{"lock": "anylock:" + name, "all": "*:" + name}[kind]
				if pattern == "" {
					pattern = "*}" + kind + ":" + name
				}
				for _, node := range nodes {
					check(t, node.Eval(t.Context(), `for _, k in ipairs(redis.call('KEYS', ARGV[1])) do redis.call('DEL', k) end return 1`, nil, pattern).Err())
				}
				if _, err := rival.TryLock(t.Context(), name); err == nil && leases[len(leases)-1].Err() == nil {
					t.Fatalf("two holders of %s", name)
				}
			}
		}
		for i, l := range leases {
			if len(waiters[i]) > 0 && l.Err() == nil {
				t.Errorf("two holders of %s", l.Name())
			}
			_ = l.Unlock(t.Context()) // it may have been lost
		}
		for i, l := range leases {
			wantLater(t, l, await(t, waiters[i]))
		}
	})
}

// ranAgain counts the jobs that run for tick.
func ranAgain(t *testing.T, c *anylock.Client, tick time.Time, names ...string) (runs int) {
	t.Helper()
	for _, name := range names {
		_, err := c.Once(t.Context(), name, tick, func(context.Context, anylock.Lease) error { runs++; return nil })
		check(t, err)
	}
	return runs
}

func TestRestartThatNobodyReachesInTime(t *testing.T) {
	t.Parallel()
	const length = 3 * time.Second
	d := testenv.Start(t, servers.Redis, servers.Options{Volatile: true})
	storeURL, tick := with(d.URL, "quarantine="+length.String()), time.Now()
	b, link := blindTo(t, storeURL, d.Nodes...)
	link.Heal()
	runner, rival := wrap(t, b), open(t, storeURL)
	check(t, lock(t, runner, "submit", anylock.WithMinHold(time.Hour)).Unlock(t.Context()))
	ranAgain(t, runner, tick, "job")
	check(t, rival.Ping(t.Context()))

	link.Cut()
	wipe(t, d.Nodes...)
	time.Sleep(length + 2*time.Second)
	link.Heal()
	if ranAgain(t, rival, tick, "job") > 0 {
		t.Error("the tick ran again")
	}
	lock(t, rival, "free")
	wantBusy(t, rival, "submit")
}

// The marker is in constant use, so the server evicts the idle marks long before it.
func TestEvictedMark(t *testing.T) {
	d := testenv.Start(t, servers.Redis, servers.Options{Volatile: true, Args: []string{"--maxmemory", "8mb", "--maxmemory-policy", "volatile-lru"}})
	node, tick, runner := driver(t, d.Nodes[0]), time.Now(), open(t, d.URL)
	drop := func(name string) { check(t, node.Del(t.Context(), keyLike(t, node, "*}mark:"+name)).Err()) }
	ranAgain(t, runner, tick, "evicted", "removed", "forgotten")
	check(t, runner.Close())
	c := open(t, d.URL)

	drop("removed") // as the first release forgets
	if ranAgain(t, c, tick, "removed") != 1 {
		t.Error("on a server that has evicted nothing, a removed mark came back")
	}
	fill(t, node)
	drop("evicted")
	check(t, c.Forget(t.Context(), "forgotten"))
	if ranAgain(t, c, tick, "evicted") != 0 || ranAgain(t, c, tick, "forgotten") != 1 {
		t.Error("an evicted mark was lost, or a forgotten one came back")
	}
}

// A restart and a failover lose the server's count of evictions too, and can lose its memory limit.
func TestEvictionBeforeTheCountIsReset(t *testing.T) {
	t.Parallel()
	d := testenv.Start(t, servers.Redis, servers.Options{Volatile: true, Args: []string{"--maxmemory", "1gb", "--maxmemory-policy", "allkeys-lru"}})
	const length = 4 * time.Second
	storeURL, node, tick := with(d.URL, "quarantine="+length.String()), driver(t, d.Nodes[0]), time.Now()
	first := open(t, storeURL)
	check(t, lock(t, first, "submit", anylock.WithMinHold(time.Hour)).Unlock(t.Context()))
	ranAgain(t, first, tick, "job")
	check(t, first.Close())
	check(t, node.Del(t.Context(), "anylock:submit", keyLike(t, node, "*}mark:job")).Err()) // which leaves the count at 0
	check(t, node.ConfigSet(t.Context(), "maxmemory", "0").Err())

	c := open(t, storeURL)
	if ranAgain(t, c, tick, "job") > 0 {
		t.Error("the tick ran again")
	}
	_, err := c.Lock(t.Context(), "submit", anylock.WithMaxWait(2*length))
	wantErr(t, err, anylock.ErrUnavailable, "quarantine")

	// This is the manual's way out.
	check(t, node.ZRem(t.Context(), keyLike(t, node, "*}ledger"), "held anylock:submit", "lost anylock:submit").Err())
	lock(t, c, "submit")
}

// A volatile policy can take a hold, since that has a TTL.
func TestVolatileEvictionBeforeTheCountIsReset(t *testing.T) {
	t.Parallel()
	d := testenv.Start(t, servers.Redis, servers.Options{Volatile: true, Args: []string{"--maxmemory-policy", "volatile-lru"}})
	const length = 2 * time.Second
	storeURL := with(d.URL, "quarantine="+length.String())
	first := open(t, storeURL)
	check(t, lock(t, first, "submit", anylock.WithMinHold(time.Hour)).Unlock(t.Context()))
	check(t, first.Close())
	check(t, driver(t, d.Nodes[0]).Del(t.Context(), "anylock:submit").Err())

	_, err := open(t, storeURL).Lock(t.Context(), "submit", anylock.WithMaxWait(2*length))
	wantErr(t, err, anylock.ErrUnavailable, "quarantine")
}

func TestEvictionOfTheMarkerBeforeTheCountIsReset(t *testing.T) {
	t.Parallel()
	d := testenv.Start(t, servers.Redis, servers.Options{Volatile: true, Args: []string{"--maxmemory", "1gb", "--maxmemory-policy", "allkeys-lru"}})
	node := driver(t, d.Nodes[0])
	check(t, node.Del(t.Context(), node.Keys(t.Context(), "*").Val()...).Err())
	_, err := open(t, d.URL).TryLock(t.Context(), "name")
	wantErr(t, err, anylock.ErrUnavailable, "has lost keys") // and not that it has just started
}

// A client of the first release keeps no ledger either.
func TestHoldRemovedWithoutTheLedgerPausesBriefly(t *testing.T) {
	t.Parallel()
	d := testenv.Start(t, servers.Redis, servers.Options{Volatile: true})
	c := open(t, with(d.URL, "quarantine=2s"))
	check(t, lock(t, c, "name", anylock.WithMinHold(24*time.Hour)).Unlock(t.Context()))
	check(t, open(t, with(d.URL, "quarantine=off")).ForceRelease(t.Context(), "name", queued(t, c, "name", 1)[0].ID))
	lock(t, c, "name", anylock.WithMaxWait(patience))
}

// The client that detached the claim must not put it back once it has seen that another has finished with it.
func TestUsedHandleStaysUsedAfterALoss(t *testing.T) {
	const quarantine = time.Second
	d := testenv.Start(t, servers.Redis, servers.Options{})
	storeURL := with(d.URL, "quarantine=1s")
	detacher, worker := open(t, storeURL), open(t, storeURL)
	h, err := detacher.Detach(t.Context(), lock(t, detacher, "name", long))
	check(t, err)
	check(t, worker.UnlockHandle(t.Context(), h))
	time.Sleep(3 * quarantine) // it looks three times in each

	check(t, driver(t, d.Nodes[0]).FlushAll(t.Context()).Err())
	_, err = worker.Resume(t.Context(), h)
	wantErr(t, err, anylock.ErrLost)
}
