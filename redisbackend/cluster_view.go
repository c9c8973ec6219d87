package redisbackend

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strconv"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/backend/kit"
)

// clusterView is one node's map of the slots.
type clusterView struct {
	ranges []redis.ClusterSlot // sorted
	// lowest and highest have each primary's first and last slot, by its ID.
	lowest, highest     map[string]int
	primaries, replicas []string // their addresses, sorted
}

// slotMap is the view by which requests are routed, and the ballot of the primaries on it.
type slotMap struct {
	clusterView
	ballot *ballot[clusterView]
	asked  time.Time // when its inquiry began
}

func newClusterView(ranges []redis.ClusterSlot) clusterView {
	v := clusterView{lowest: map[string]int{}, highest: map[string]int{}}
	v.ranges = slices.DeleteFunc(slices.Clone(ranges), func(r redis.ClusterSlot) bool { return len(r.Nodes) == 0 })
	slices.SortFunc(v.ranges, func(a, b redis.ClusterSlot) int { return cmp.Compare(a.End, b.End) })
	for _, r := range v.ranges {
		id := r.Nodes[0].ID
		if _, seen := v.highest[id]; !seen {
			v.lowest[id] = r.Start
		}
		v.highest[id] = r.End
		v.primaries = append(v.primaries, r.Nodes[0].Addr)
		for _, replica := range r.Nodes[1:] {
			v.replicas = append(v.replicas, replica.Addr)
		}
	}
	slices.Sort(v.primaries)
	slices.Sort(v.replicas)
	v.primaries, v.replicas = slices.Compact(v.primaries), slices.Compact(v.replicas)
	return v
}

func viewCluster(ctx context.Context, client *redis.Client) (clusterView, error) {
	ranges, err := client.ClusterSlots(ctx).Result() //nolint:staticcheck // Redis 6.2 has no CLUSTER SHARDS
	for _, r := range ranges {
		for i := range r.Nodes {
			r.Nodes[i].Addr = reachable(r.Nodes[i].Addr, client.Options().Addr)
		}
	}
	return newClusterView(ranges), err
}

func (v clusterView) owner(slot uint16) (owner redis.ClusterNode, ok bool) {
	at, _ := slices.BinarySearchFunc(v.ranges, int(slot), func(r redis.ClusterSlot, slot int) int { return cmp.Compare(r.End, slot) })
	if at == len(v.ranges) {
		return owner, false
	}
	return v.ranges[at].Nodes[0], true
}

// server returns the ID of the primary that is to serve req at addr, if it owns any slot.
func (v clusterView) server(req *request, addr string) (id string, ok bool) {
	if !req.asking {
		owner, ok := v.owner(req.slot())
		return owner.ID, ok
	}
	at := slices.IndexFunc(v.ranges, func(r redis.ClusterSlot) bool { return r.Nodes[0].Addr == addr })
	if at < 0 {
		return "", false
	}
	return v.ranges[at].Nodes[0].ID, true
}

// commonest returns the view that most others agree with on who the primaries are. In a tie it is
// that with fewer, since a node that is importing a slot can list a replaced primary as well.
func commonest(views map[string]clusterView) (best clusterView) {
	most := 0
	for _, v := range views {
		agreeing := 0
		for _, other := range views {
			if len(v.primaries) > 0 && slices.Equal(v.primaries, other.primaries) {
				agreeing++
			}
		}
		if agreeing > most || agreeing == most && len(v.primaries) < len(best.primaries) {
			best, most = v, agreeing
		}
	}
	return best
}

// inquire asks the primaries for their maps, and returns once a majority has answered.
func (c *cluster) inquire(ctx context.Context, began time.Time) (*slotMap, error) {
	// The ballot goes on after that, since a request needs the answer of its own node.
	asking, stopAsking := context.WithTimeout(c.tasks.Context(), askWait)
	m := &slotMap{ballot: newBallot[clusterView](asking), asked: began}
	var err error
	m.clusterView, err = c.firstView(ctx, m.ballot)
	named := slices.Clone(m.primaries)
	if err == nil && (c.userSlots == nil || c.quarantine.length > 0) {
		named, err = c.askPrimaries(ctx, m)
	}
	if err != nil {
		stopAsking()
		return nil, err
	}

	c.mu.Lock()
	defer c.mu.Unlock()
	if began.Before(c.agreed.asked) { // a later inquiry has overtaken this one
		time.AfterFunc(callLinger, stopAsking)
		return m, nil
	}
	time.AfterFunc(callLinger, c.stopAsking) // requests may still wait for the former ballot
	c.agreed, c.unsure, c.stopAsking = m, false, stopAsking
	c.keepOnly(named)
	return m, nil
}

// firstView returns a map that says whom to ask. That is the last one, unless an inquiry has
// made nothing of it. Then any node will do that the client has heard of. Meanwhile the last
// map's primaries are asked in coming, which saves a round trip if they are only slow.
func (c *cluster) firstView(ctx context.Context, coming *ballot[clusterView]) (clusterView, error) {
	if c.userSlots != nil {
		ranges, err := lingering(ctx, c.userSlots)
		return newClusterView(ranges), explain(err)
	}
	c.mu.Lock()
	view, unsure := c.agreed.clusterView, c.unsure
	c.unsure = true
	c.mu.Unlock()
	if len(view.primaries) > 0 && !unsure {
		return view, nil
	}
	coming.include(c.arbitersAt(view.primaries)...)
	b := newBallot[clusterView](ctx)
	b.include(c.arbitersAt(slices.Concat(c.seeds, view.primaries, view.replicas))...)
	err := b.await(ctx, func(views map[string]clusterView) bool {
		view = commonest(views)
		return len(view.primaries) > 0
	})
	return view, err
}

// askPrimaries holds m's ballot, and gives m the view that prevails. It returns the
// address of every node that some answer counts as a primary.
func (c *cluster) askPrimaries(ctx context.Context, m *slotMap) (named []string, err error) {
	m.ballot.include(c.arbitersAt(m.primaries)...)
	var prevailing clusterView
	err = m.ballot.await(ctx, func(views map[string]clusterView) bool {
		if len(views) < c.quorum(len(m.primaries)) {
			return false
		}
		for _, v := range views {
			named = append(named, v.primaries...)
		}
		prevailing = commonest(views)
		return true
	})
	if c.userSlots != nil {
		return slices.Clone(m.primaries), err
	}
	if err == nil {
		m.clusterView = prevailing
		m.ballot.include(c.arbitersAt(m.primaries)...)
	}
	return named, err
}

// keepOnly closes every node but those at addrs, and those to which requests are being
// redirected. That fails the requests that wait for a former primary. It needs c.mu.
func (c *cluster) keepOnly(addrs []string) {
	maps.DeleteFunc(c.redirected, func(_ string, at time.Time) bool { return time.Since(at) > redirectLife })
	slices.Sort(addrs)
	for addr, n := range c.nodes {
		_, named := slices.BinarySearch(addrs, addr)
		if _, redirected := c.redirected[addr]; !named && !redirected {
			delete(c.nodes, addr)
			go n.close()
		}
	}
}

func (c *cluster) mayBeSharded() bool { return true }

// askEach returns a reply of each primary.
func (c *cluster) askEach(ctx context.Context, namespace string) ([]reply, error) {
	m, err := c.find(ctx, others)
	if err != nil {
		return nil, err
	}
	highest := map[string]int{}
	for _, r := range m.ranges {
		highest[r.Nodes[0].Addr] = r.End
	}
	replies := make([]reply, len(m.primaries))
	return replies, kit.Each(len(m.primaries), func(i int) error {
		k := backend.Key{Namespace: namespace, Name: "{" + strconv.Itoa(int(slotTags()[highest[m.primaries[i]]])) + "}"}
		replies[i] = c.do(ctx, &request{op: opIdentify, claim: backend.Claim{Key: k}, lockKeyOnly: true})
		return replies[i].err
	})
}
