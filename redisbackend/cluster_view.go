package redisbackend

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"

	"github.com/redis/go-redis/v9"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/backend/kit"
)

// slotSample is the distance between the slots whose primaries are asked.
const slotSample = 16

// clusterView is one node's map of the slots.
type clusterView struct {
	ranges []redis.ClusterSlot // sorted
	// highest has each primary's highest slot, by its ID.
	highest map[string]int
}

func viewCluster(ctx context.Context, client *redis.Client) (clusterView, error) {
	ranges, err := client.ClusterSlots(ctx).Result() //nolint:staticcheck // Redis 6.2 has no CLUSTER SHARDS
	ranges = slices.DeleteFunc(ranges, func(r redis.ClusterSlot) bool { return len(r.Nodes) == 0 })
	slices.SortFunc(ranges, func(a, b redis.ClusterSlot) int { return cmp.Compare(a.End, b.End) })
	v := clusterView{ranges: ranges, highest: map[string]int{}}
	for _, r := range ranges {
		v.highest[r.Nodes[0].ID] = r.End
	}
	return v, err
}

// server returns the ID of the primary that is to serve req at addr, if it owns any slot.
func (v clusterView) server(req *request, addr string) (id string, ok bool) {
	at, _ := slices.BinarySearchFunc(v.ranges, int(req.slot()), func(r redis.ClusterSlot, slot int) int { return cmp.Compare(r.End, slot) })
	if req.asking {
		at = slices.IndexFunc(v.ranges, func(r redis.ClusterSlot) bool { return r.Nodes[0].Addr == addr })
	}
	if at < 0 || at == len(v.ranges) {
		return "", false
	}
	return v.ranges[at].Nodes[0].ID, true
}

// confirm returns once a majority of the primaries counts client's server as one of them,
// and tells req where that has its marker.
func (c *cluster) confirm(ctx context.Context, b *ballot[clusterView], client *redis.Client, req *request) error {
	if err := c.includePrimaries(ctx, b); err != nil {
		return err
	}
	b.include(client)
	addr := client.Options().Addr
	err := b.await(ctx, func(views map[string]clusterView) bool {
		own, answered := views[addr]
		id, owner := own.server(req, addr)
		req.ownsNoSlot = !owner
		if !owner {
			return answered // it is importing its first slot, and has the word of that slot's primary
		}
		req.slotsAbove = uint16(slots - 1 - own.highest[id])
		agreeing := 0
		for _, v := range views {
			if _, primary := v.highest[id]; primary {
				agreeing++
			}
		}
		return agreeing >= c.quorum(len(own.highest))
	})
	if err != nil {
		return fmt.Errorf("asking the Cluster about %s: %w", addr, err)
	}
	return nil
}

// includePrimaries takes them from the driver's map. Its own way to list them reloads that
// first, and so waits for a node that is frozen.
func (c *cluster) includePrimaries(ctx context.Context, b *ballot[clusterView]) error {
	if c.included.Load() == b {
		return nil
	}
	primaries, err := promptly(ctx, func() (primaries []*redis.Client, err error) {
		for slot := 0; slot < slots; slot += slotSample {
			client, err := c.client.MasterForKey(ctx, strconv.Itoa(int(slotTags()[slot])))
			switch {
			case err == nil:
				primaries = append(primaries, client)
			case !errors.Is(err, redis.ErrClusterTopologyUnhealthy): // which concerns that slot alone
				return nil, err
			}
		}
		return slices.Compact(primaries), nil
	})
	if err == nil {
		b.include(primaries...)
		c.included.Store(b)
	}
	return err
}

// askEach returns a reply of each primary.
func (c *cluster) askEach(ctx context.Context, namespace string) ([]reply, error) {
	b := c.current()
	if err := c.includePrimaries(ctx, b); err != nil {
		return nil, err
	}
	var view clusterView
	err := b.await(ctx, func(views map[string]clusterView) bool {
		for _, view = range views {
			return true
		}
		return false
	})
	highest := slices.Collect(maps.Values(view.highest))
	replies := make([]reply, len(highest))
	return replies, cmp.Or(err, kit.Each(len(highest), func(i int) error {
		k := backend.Key{Namespace: namespace, Name: "{" + strconv.Itoa(int(slotTags()[highest[i]])) + "}"}
		replies[i] = c.do(ctx, &request{op: opIdentify, claim: backend.Claim{Key: k}, lockKeyOnly: true})
		return replies[i].err
	}))
}
