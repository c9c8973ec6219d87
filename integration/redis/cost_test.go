package redis_test

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/backend/kit"
	"github.com/anylock/anylock/internal/testenv/servers"
)

func TestReadingAMarkWritesNothing(t *testing.T) {
	onBoth(t, func(t *testing.T, d *servers.Deployment) {
		b, nodes := openBackend(t, d.URL, nil), drivers(t, d.Nodes)
		job := backend.Key{Namespace: "anylock", Name: "job"}
		_, err := b.Mark(t.Context(), job, 7)
		check(t, err)
		check(t, b.Unmark(t.Context(), backend.Key{Namespace: "anylock", Name: "other"})) // which waits for every node

		// The marker was last noted long ago, and the ledger has an entry that is over.
		changes := make([]int, len(nodes))
		for i, node := range nodes {
			marker := keyLike(t, node, "*}marker")
			fields := strings.Fields(node.Get(t.Context(), marker).Val())
			fields[4] = "0"
			check(t, node.Set(t.Context(), marker, strings.Join(fields, " "), 0).Err())
			check(t, node.ZAdd(t.Context(), keyLike(t, node, "*}ledger"), redis.Z{Score: 1, Member: "held anylock:over"}).Err())
			changes[i] = statistic(t, node, "rdb_changes_since_last_save")
		}
		for _, k := range []backend.Key{job, {Namespace: "anylock", Name: "none"}, job} {
			_, err := b.Mark(t.Context(), k, 0)
			check(t, err)
		}
		check(t, b.Close())
		for i, node := range nodes {
			if n := statistic(t, node, "rdb_changes_since_last_save") - changes[i]; n > 0 {
				t.Errorf("reading made %d changes on node %d", n, i)
			}
		}
	})
}

// Claims that arrive together get different permits from different nodes.
func TestTenTimesThePermitsCostTenTimesAsMuch(t *testing.T) {
	onBoth(t, func(t *testing.T, d *servers.Deployment) {
		const callers = 10
		b, node := openBackend(t, d.URL, nil), driver(t, d.Nodes[0])
		check(t, b.Unmark(t.Context(), newClaim("warm").Key))
		fill := func(permits int) (commands, bytes int) {
			check(t, node.ConfigResetStat(t.Context()).Err())
			claims := make([]backend.Claim, permits)
			take := func(i int) error {
				claims[i] = newClaim(fmt.Sprint(permits))
				claims[i].Limit = permits
				_, err := b.Acquire(t.Context(), claims[i])
				return err
			}
			check(t, kit.Each(callers, func(first int) (err error) {
				for i := first; i < permits && err == nil; i += callers {
					err = take(i)
				}
				return err
			}))
			// With every other permit taken, the free one is the hardest to find.
			for i := range permits / 3 {
				_, err := b.Release(t.Context(), claims[i])
				check(t, errors.Join(err, take(i)))
			}
			return statistic(t, node, "total_commands_processed"), statistic(t, node, "total_net_output_bytes")
		}
		fewCommands, fewBytes := fill(60)
		commands, bytes := fill(600)
		if commands > 15*fewCommands || bytes > 15*fewBytes {
			t.Errorf("the commands rose from %d to %d, and the replies from %d bytes to %d", fewCommands, commands, fewBytes, bytes)
		}
	})
}
