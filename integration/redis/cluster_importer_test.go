//go:build slow

package redis_test

import (
	"testing"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/internal/testenv"
	"github.com/anylock/anylock/internal/testenv/servers"
)

// A node leaves a slot that it is importing with its former owner, even once that has been replaced.
func TestImporterDoesNotVouchForAReplacedPrimary(t *testing.T) {
	t.Parallel()
	ctx, d := t.Context(), testenv.Start(t, servers.ClusterWithReplicas, servers.Options{Volatile: true})
	nodes := drivers(t, d.Nodes)
	former, importer, successor := nodes[0], nodes[1], nodes[3]
	b, link := blindTo(t, d.URL, d.Nodes[2:]...)
	link.Heal()
	stranded := lock(t, wrap(t, b), onFirst)
	link.Cut()

	const highest = 5460
	for _, slot := range []int64{former.ClusterKeySlot(ctx, onFirst).Val(), highest} {
		check(t, importer.Do(ctx, "cluster", "setslot", slot, "importing", former.ClusterMyID(ctx).Val()).Err())
	}
	check(t, former.ClusterForget(ctx, successor.ClusterMyID(ctx).Val()).Err()) // so it never hears of the failover
	check(t, successor.Do(ctx, "cluster", "failover", "force").Err())

	eventually(t, "the rival's nodes know the successor", func() bool {
		return nodes[2].ClusterSlots(ctx).Val()[0].Nodes[0].Addr == d.Nodes[3].Addr
	})
	lock(t, around(t, d.URL, d.Nodes[0]), onFirst)
	wantErr(t, stranded.Err(), anylock.ErrLost)
}
