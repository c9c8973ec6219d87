//go:build slow

package redis_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/anylock/anylock/internal/testenv"
	"github.com/anylock/anylock/internal/testenv/servers"
)

// A node leaves a slot that it is importing with its former owner, even once that has been replaced.
func TestImporterDoesNotVouchForAReplacedPrimary(t *testing.T) {
	t.Parallel()
	ctx, d := t.Context(), testenv.Start(t, servers.ClusterWithReplicas, servers.Options{Volatile: true})
	former, importer := driver(t, d.Nodes[0]), driver(t, d.Nodes[1])
	const highest = 5460
	for _, slot := range []int64{former.ClusterKeySlot(ctx, onFirst).Val(), highest} {
		check(t, importer.Do(ctx, "cluster", "setslot", slot, "importing", former.ClusterMyID(ctx).Val()).Err())
	}
	check(t, d.Nodes[0].LeaveClusterBus(ctx))
	eventually(t, "the importer knows the successor, and the former primary serves", func() bool {
		isSuccessors := func(r redis.ClusterSlot) bool { return r.Nodes[0].Addr == d.Nodes[3].Addr }
		view := importer.ClusterSlots(ctx).Val() //nolint:staticcheck // it is what the backend asks
		return slices.ContainsFunc(view, isSuccessors) && strings.Contains(former.ClusterInfo(ctx).Val(), "cluster_state:ok")
	})

	b, _ := blindTo(t, "redis+cluster://"+d.Nodes[0].Addr, d.Nodes[2:]...)
	_, err := b.Acquire(ctx, newClaim(onFirst))
	if err == nil || !strings.Contains(err.Error(), "about "+d.Nodes[0].Addr+": too few agree") {
		t.Errorf("a client that reaches only those two got %v", err)
	}
}
