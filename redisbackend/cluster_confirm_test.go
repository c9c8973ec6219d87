package redisbackend

import (
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/anylock/anylock/backend"
)

// viewOf gives a slot to each of owners in turn, and the rest to the last. A node's ID is its address.
func viewOf(owners string) clusterView {
	var ranges []redis.ClusterSlot
	for slot, owner := range owners {
		ranges = append(ranges, redis.ClusterSlot{Start: slot, End: slot, Nodes: []redis.ClusterNode{{ID: string(owner), Addr: string(owner)}}})
	}
	ranges[len(ranges)-1].End = slots - 1
	return newClusterView(ranges)
}

// The node is O, and its replica S. The request's slot is among the last.
func TestWhoConfirmsAPrimary(t *testing.T) {
	const usual = "ABOOO"
	for name, tc := range map[string]struct {
		answers map[string]string
		want    bool
	}{
		"a majority with the node":           {map[string]string{"O": usual, "A": usual}, true},
		"the node alone":                     {map[string]string{"O": usual}, false},
		"the others alone":                   {map[string]string{"A": usual, "B": usual}, false},
		"the node and one that is a replica": {map[string]string{"O": usual, "S": usual}, false},
		"a majority of a Cluster that grew":  {map[string]string{"O": "ABCDEFOOO", "A": usual, "B": usual}, false},
		"one that has seen a slot move":      {map[string]string{"O": usual, "A": "ABAOO"}, true},
		"one that has seen a failover":       {map[string]string{"O": usual, "A": "ABSSS"}, false},
		"an importer of its first slot":      {map[string]string{"O": usual, "A": "ABOSS"}, false},
		"an importer of its last slot":       {map[string]string{"O": usual, "A": "ABSSO"}, false},
		"all, when they name its successor":  {map[string]string{"O": "ABSSS", "A": "ABSSS", "B": "ABSSS"}, false},
	} {
		own := &server{addr: "O"}
		n := &member{&node{server: own}, &arbiter[clusterView]{server: own}}
		m := &slotMap{clusterView: viewOf(usual), ballot: newBallot[clusterView](t.Context())}
		m.ballot.asked["O"] = true
		for addr, owners := range tc.answers {
			m.ballot.answers[addr] = viewOf(owners)
		}
		c := newCluster(nil, nodeConfig{quarantine: &quarantine{length: backend.DefaultQuarantine}}, nil)
		req := request{lane: holders, claim: backend.Claim{Key: backend.Key{Namespace: "anylock", Name: "x"}}}
		if got := c.hasConfirmed(m, n, req, "O"); got != tc.want {
			t.Errorf("%s: confirmed is %v", name, got)
		}
	}
}

// With the importer's view, the successor S would need three votes, and the importer's does not count.
func TestViewWithoutTheReplacedPrimaryPrevails(t *testing.T) {
	for range 20 { // a map's order is random
		if got := commonest(map[string]clusterView{"A": viewOf("ABOSS"), "B": viewOf("ABSSS")}).primaries; len(got) != 3 {
			t.Fatalf("the primaries are %q", got)
		}
	}
}
