//go:build slow

package redis_test

import (
	"context"
	"net"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/internal/testenv"
	"github.com/anylock/anylock/internal/testenv/servers"
	"github.com/anylock/anylock/redisbackend"
)

func TestNewOverClusterClient(t *testing.T) {
	d := testenv.Start(t, servers.Cluster, servers.Options{Volatile: true})
	client := redis.NewClusterClient(&redis.ClusterOptions{Addrs: []string{d.Nodes[0].Addr}})
	defer client.Close()
	c := wrap(t, redisbackend.New(client))
	handOff(t, c)

	names := []string{"a", "{a}", "a{}b", "a}b", "{", "}", "{}", "}{", "{{a}}", "{}{a}", "{a}{b}", "a{b", "\x00{\xff}"}
	for _, name := range names {
		lock(t, c, name, anylock.Shared())
		wantBusy(t, c, name)
	}
	listed := 0
	for _, err := range c.List(t.Context(), "") {
		check(t, err)
		listed++
	}
	if listed != len(names) {
		t.Errorf("listed %d of %d names", listed, len(names))
	}
	check(t, c.Close())
	check(t, client.Ping(t.Context()).Err())

	_, err := open(t, "redis://"+d.Nodes[2].Addr).TryLock(t.Context(), onFirst)
	wantErr(t, err, anylock.ErrInvalid, "redis+cluster://")
}

func TestClusterSlotMigration(t *testing.T) {
	d := testenv.Start(t, servers.ClusterWithReplicas, servers.Options{Volatile: true})
	c, nodes := open(t, with(d.URL, "replicas=1")), drivers(t, d.Nodes[:3])
	source, target := nodes[0], nodes[1]
	slot := int(source.ClusterKeySlot(t.Context(), onFirst).Val())
	sourceID, targetID := source.ClusterMyID(t.Context()).Val(), target.ClusterMyID(t.Context()).Val()
	host, port, err := net.SplitHostPort(d.Nodes[1].Addr)
	check(t, err)

	holder, reader := lock(t, c, onFirst+"held", long), lock(t, c, onFirst+"read", long, anylock.Shared())
	early := lock(t, c, onFirst+"early", long)
	waiter := lockBehind(t, c, onFirst+"held", long)
	queued(t, c, onFirst+"held", 2)
	check(t, target.Do(t.Context(), "cluster", "setslot", slot, "importing", sourceID).Err())
	check(t, source.Do(t.Context(), "cluster", "setslot", slot, "migrating", targetID).Err())

	// A name with nothing on the source is served by the target at once.
	fresh := lock(t, c, onFirst+"fresh", long, anylock.Shared())
	next := lockBehind(t, c, onFirst+"fresh", long)
	queued(t, c, onFirst+"fresh", 2)
	wantBusy(t, c, onFirst+"fresh")
	check(t, fresh.Renew(t.Context()))
	check(t, fresh.Unlock(t.Context()))
	wantLater(t, fresh, await(t, next))

	// A holder on the source can leave, and its name follows once its floor has expired.
	check(t, early.Unlock(t.Context()))
	wantLater(t, early, lock(t, c, onFirst+"early", long))

	// The holder is renewed wherever its key is, and nobody gets past it.
	for _, key := range source.ClusterGetKeysInSlot(t.Context(), slot, 100).Val() {
		check(t, holder.Renew(t.Context()))
		ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
		_, err := c.TryLock(ctx, onFirst+"held")
		cancel()
		if err == nil {
			t.Fatalf("a second holder got in before %q moved", key)
		}
		check(t, source.Migrate(t.Context(), host, port, key, 0, patience).Err())
	}
	wantBusy(t, c, onFirst+"held")
	check(t, holder.Renew(t.Context()))
	everywhere(t, []*redis.Client{target, source, nodes[2]}, "cluster", "setslot", slot, "node", targetID)

	wantBusy(t, c, onFirst+"fresh")
	check(t, reader.Renew(t.Context()))
	check(t, holder.Unlock(t.Context()))
	wantLater(t, holder, await(t, waiter))
}

func TestClusterFrozenShardSparesTheOthers(t *testing.T) {
	d := testenv.Start(t, servers.Cluster, servers.Options{Volatile: true, Args: []string{"--cluster-require-full-coverage", "no"}})
	c := open(t, d.URL)
	stuck, spared := lock(t, c, onFirst, long), lock(t, c, "{a}", long)
	check(t, d.Nodes[0].Freeze())
	for range 5 {
		go func() { _ = stuck.Renew(t.Context()) }()
		check(t, spared.Renew(t.Context()))
	}
	check(t, d.Nodes[0].Thaw())
	wantRenewed(t, stuck)
}
