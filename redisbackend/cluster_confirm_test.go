package redisbackend

import (
	"fmt"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/anylock/anylock/backend"
)

// viewOf has the primaries a1, a2 and so on with a slot each, and last the primary own with the rest.
func viewOf(primaries int) clusterView {
	ranges := []redis.ClusterSlot{{Start: primaries, End: slots - 1, Nodes: []redis.ClusterNode{{ID: "own", Addr: "own"}}}}
	for i := 1; i < primaries; i++ {
		name := fmt.Sprint("a", i)
		ranges = append(ranges, redis.ClusterSlot{Start: i, End: i, Nodes: []redis.ClusterNode{{ID: name, Addr: name}}})
	}
	return newClusterView(ranges)
}

func TestWhoConfirmsAPrimary(t *testing.T) {
	for name, tc := range map[string]struct {
		primaries, inLastView int
		answered              []string
		lane                  lane
		want                  bool
		trustedFrom           int // an index of answered
	}{
		"a majority with the node":           {3, 3, []string{"own", "a1"}, others, true, 0},
		"more than a majority":               {3, 3, []string{"a1", "a2", "own"}, others, true, 1},
		"the node alone":                     {3, 3, []string{"own"}, holders, false, 0},
		"the others, for a new claim":        {3, 3, []string{"a1", "a2"}, others, false, 0},
		"the others, for a renewal":          {3, 3, []string{"a1", "a2"}, holders, true, 0},
		"a majority of a Cluster that grew":  {7, 3, []string{"a1", "a2"}, holders, false, 0},
		"the node and one that is a replica": {3, 3, []string{"own", "demoted"}, others, false, 0},
	} {
		n := &node{server: &server{addr: "own"}}
		n.arbiter = &arbiter[clusterView]{server: n.server}
		n.arbiter.last.Store(new(viewOf(tc.inLastView)))
		m := &slotMap{clusterView: viewOf(tc.primaries), ballot: newBallot[clusterView](t.Context())}
		m.ballot.asked["own"] = true
		first := time.Now().Add(-time.Minute)
		for i, addr := range tc.answered {
			view := m.clusterView
			view.sent = first.Add(time.Duration(i) * time.Second)
			m.ballot.answers[addr] = view
		}
		c := newCluster(nil, nodeConfig{quarantine: &quarantine{length: backend.DefaultQuarantine}}, nil)
		req := request{lane: tc.lane, claim: backend.Claim{Key: backend.Key{Namespace: "anylock", Name: "x"}}}
		if asked, got := c.hasConfirmed(m, n, req); got != tc.want || got && asked.Sub(first) != time.Duration(tc.trustedFrom)*time.Second {
			t.Errorf("%s: confirmed is %v, from %v after the first query", name, got, asked.Sub(first))
		}
	}
}
