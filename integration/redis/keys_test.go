package redis_test

import (
	"fmt"
	"regexp"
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

// onBoth runs test on one server and on Redlock, whose nodes have the same keys.
func onBoth(t *testing.T, test func(t *testing.T, d *servers.Deployment)) {
	o := servers.Options{Volatile: true}
	t.Run("Redis", func(t *testing.T) { test(t, testenv.Start(t, servers.Redis, o)) })
	t.Run("Redlock", func(t *testing.T) { test(t, testenv.Start(t, servers.Redlock, o)) })
}

// everywhere runs a command on each node.
func everywhere(t *testing.T, nodes []*redis.Client, command ...any) {
	t.Helper()
	for _, node := range nodes {
		check(t, node.Do(t.Context(), command...).Err())
	}
}

func TestForeignHolderBlocksUs(t *testing.T) {
	onBoth(t, func(t *testing.T, d *servers.Deployment) {
		c, nodes := open(t, with(d.URL, "namespace=lock")), drivers(t, d.Nodes)
		b := openBackend(t, d.URL, nil)
		for name, command := range map[string][]any{
			"expiring": {"set", "lock:expiring", "theirs", "nx", "px", 60000},
			"lasting":  {"set", "lock:lasting", "theirs", "nx"},
			"hash":     {"hset", "lock:hash", "uuid:1", 1},
		} {
			everywhere(t, nodes, command...)
			wantBusy(t, c, name)
			wantBusy(t, c, name, anylock.Shared())
			waiter := newClaim(name)
			waiter.Namespace = "lock"
			ticket, err := b.Acquire(t.Context(), waiter)
			check(t, err)
			entries := queued(t, c, name, 2)
			if e := entries[0]; !e.Foreign || !e.Held || e.ID != "" || e.Expires.IsZero() == (name == "expiring") {
				t.Errorf("%s is listed as %+v", name, e)
			}
			for _, id := range []string{"", "theirs", newClaim(name).ID} {
				if c.ForceRelease(t.Context(), name, id) == nil {
					t.Errorf("%s was released by the ID %q", name, id)
				}
			}
			for _, node := range nodes {
				if node.Del(t.Context(), "lock:"+name).Val() != 1 {
					t.Fatalf("the key of %s had been removed", name)
				}
			}
			admit(t, b, ticket)
		}
	})
}

func TestWeBlockForeignHolders(t *testing.T) {
	onBoth(t, func(t *testing.T, d *servers.Deployment) {
		c, nodes := open(t, with(d.URL, "namespace=lock")), drivers(t, d.Nodes)
		free := func() bool {
			count := 0
			for _, node := range nodes {
				if ttl := node.PTTL(t.Context(), "lock:orders:42").Val(); ttl == -2 {
					count++
				} else if ttl < 0 {
					t.Fatal("the lock key has no TTL")
				}
			}
			return count > len(nodes)/2
		}
		for _, mode := range []anylock.Option{long, anylock.Shared(), anylock.Permits(2)} {
			first := lock(t, c, "orders:42", mode)
			next := lockBehind(t, c, "orders:42")
			queued(t, c, "orders:42", 2)
			if free() {
				t.Fatal("the key is free under a holder")
			}
			check(t, first.Unlock(t.Context()))
			if free() {
				t.Fatal("the key is free during a hand-off")
			}
			check(t, await(t, next).Unlock(t.Context()))
			eventually(t, "the key is free", free)
		}
	})
}

func TestFormat(t *testing.T) {
	d := testenv.Start(t, servers.Redis, servers.Options{Volatile: true})
	c, node := open(t, with(d.URL, "namespace=")), driver(t, d.Nodes[0])
	l := lock(t, c, "foo", anylock.WithOwner("an owner"))
	lockBehind(t, c, "foo")
	queued(t, c, "foo", 2)

	record := regexp.MustCompile(fmt.Sprintf(`^anylock1 [0-9a-f]{32} 1 %d \d{16} \d{16} 0 [0-9a-f]{16} an owner$`, l.Token()))
	if value := node.Get(t.Context(), "foo").Val(); !record.MatchString(value) {
		t.Errorf("the lock key holds %q", value)
	}
	marker := regexp.MustCompile(`^anylock1 [0-9a-f]{40} \d+ 15000 \d{13} started$`)
	if value := node.Get(t.Context(), markerPrefix+"marker").Val(); !marker.MatchString(value) {
		t.Errorf("the marker holds %q", value)
	}
	if entries := node.ZRange(t.Context(), markerPrefix+"ledger", 0, -1).Val(); !slices.Equal(entries, []string{"held foo", ""}) {
		t.Errorf("the ledger holds %q", entries)
	}
	keys := slices.Sorted(slices.Values(node.Keys(t.Context(), "[^a]*").Val()))
	tag := regexp.MustCompile(`\{\d+\}`).FindString(keys[1])
	want := []string{"foo"}
	for _, kind := range []string{"claims", "expiries", "state", "waiters"} {
		want = append(want, "~anylock"+tag+kind+":foo")
	}
	if !slices.Equal(keys, want) {
		t.Fatalf("the keys are %q, want %q", keys, want)
	}

	// A name that spells a side key is a name like any other.
	for _, name := range append(keys[1:], "~anylock~"+keys[1]) {
		lock(t, c, name)
		if node.Exists(t.Context(), "~anylock~"+name).Val() != 1 {
			t.Errorf("%q is not escaped", name)
		}
	}
	var listed []string
	for e, err := range c.List(t.Context(), "~") {
		check(t, err)
		listed = append(listed, e.Name)
	}
	if want := append(keys[1:], "~anylock~"+keys[1]); !slices.Equal(listed, want) {
		t.Errorf("listed %q, want %q", listed, want)
	}
	for e, err := range c.List(t.Context(), "anylock:") {
		t.Errorf("listed %+v, %v", e, err)
	}
	queued(t, c, "foo", 2)
}

func TestNewerFormatIsRefused(t *testing.T) {
	onBoth(t, func(t *testing.T, d *servers.Deployment) {
		b, nodes := openBackend(t, d.URL, nil), drivers(t, d.Nodes)
		first := newClaim("state")
		_, err := b.Acquire(t.Context(), first)
		check(t, err)
		_, err = b.Mark(t.Context(), first.Key, 1)
		check(t, err)
		for _, pattern := range []string{"*}state:state", "*}mark:state"} {
			everywhere(t, nodes, "set", keyLike(t, nodes[0], pattern), "anylock2 something new")
		}
		everywhere(t, nodes, "set", "anylock:lock", "anylock2 something new")

		for _, name := range []string{"lock", "state"} {
			_, err = b.Acquire(t.Context(), newClaim(name))
			wantErr(t, err, backend.ErrInvalid, "version 2", "upgrade")
		}
		_, err = b.Mark(t.Context(), first.Key, 0)
		wantErr(t, err, backend.ErrInvalid, "version 2")
		marker := nodes[0].Get(t.Context(), markerPrefix+"marker").Val()
		everywhere(t, nodes, "set", markerPrefix+"marker", "anylock2 something new")
		_, err = b.Acquire(t.Context(), newClaim("other"))
		wantErr(t, err, backend.ErrInvalid, "version 2")
		everywhere(t, nodes, "set", markerPrefix+"marker", marker)
		if len(nodes) > 1 {
			everywhere(t, nodes, "hset", "~anylock:node", "format", "anylock2")
			_, err = b.Acquire(t.Context(), newClaim("other"))
			wantErr(t, err, backend.ErrInvalid, "version 2")
		}
	})
}

func keyLike(t *testing.T, node *redis.Client, pattern string) string {
	t.Helper()
	var keys []string
	eventually(t, "there is one key like "+pattern, func() bool {
		keys = node.Keys(t.Context(), pattern).Val()
		return len(keys) == 1
	})
	return keys[0]
}

// A floor an hour ahead is what a clock that stepped back finds.
func TestTokensRiseAheadOfTheClock(t *testing.T) {
	onBoth(t, func(t *testing.T, d *servers.Deployment) {
		c, nodes := open(t, d.URL), drivers(t, d.Nodes)
		check(t, lock(t, c, "name").Unlock(t.Context()))
		queued(t, c, "name", 0)
		state, last := keyLike(t, nodes[0], "*}state:name"), time.Now().Add(time.Hour).UnixMicro()
		everywhere(t, nodes[:len(nodes)/2+1], "set", state, fmt.Sprintf("anylock1 %d 0", last), "px", 60000)
		for _, mode := range []anylock.Option{long, anylock.Shared(), long, anylock.Permits(2), long} {
			l := lock(t, c, "name", mode)
			if int64(l.Token()) <= last {
				t.Fatalf("token %d came after %d", l.Token(), last)
			}
			last = int64(l.Token())
			check(t, l.Unlock(t.Context()))
		}
		if life := nodes[0].PTTL(t.Context(), state).Val(); life < 59*time.Minute {
			t.Errorf("the floor lives %v, which is before the clock reaches it", life)
		}
	})
}

func TestLockKeyLivesToItsLastReader(t *testing.T) {
	d := testenv.Start(t, servers.Redis, servers.Options{Volatile: true})
	c, node := open(t, d.URL), driver(t, d.Nodes[0])
	slow := lock(t, c, "name", anylock.Shared(), long)
	lock(t, c, "name", anylock.Shared(), anylock.WithTTL(10*time.Second))
	if life := node.PTTL(t.Context(), "anylock:name").Val(); life < 30*time.Second {
		t.Errorf("a short reader cut the key's life to %v", life)
	}
	check(t, slow.Unlock(t.Context()))
	if life := node.PTTL(t.Context(), "anylock:name").Val(); life <= 0 || life > 11*time.Second {
		t.Errorf("the key has %v left for a reader of 10s", life)
	}

	// Without the key another library could have held the name.
	other := lock(t, c, "name", anylock.Shared())
	check(t, node.Del(t.Context(), "anylock:name").Err())
	wantErr(t, other.Renew(t.Context()), anylock.ErrLost)
	if keys := strings.Join(node.Keys(t.Context(), "*").Val(), " "); strings.Contains(keys, "holders") {
		t.Errorf("void holders are left in %s", keys)
	}
}
