package redisbackend

import (
	"math/rand/v2"
	"slices"
	"strconv"
	"testing"

	"github.com/anylock/anylock/backend"
)

func TestMergedCallsKeepTheOrderOfEachName(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	for range 200 {
		reqs := make([]*request, random.IntN(3*maxCall))
		names := 1 + random.IntN(len(reqs)+1)
		for i := range reqs {
			reqs[i] = &request{op: []op{opJoin, opRelease, opRenew}[random.IntN(3)]}
			reqs[i].claim.Name, reqs[i].claim.Limit = strconv.Itoa(random.IntN(names)), backend.Exclusive
		}

		order, served := map[string][]int{}, 0
		for _, c := range mergeCalls(reqs) {
			seen := map[string]bool{}
			for i, r := range c.reqs {
				if r != reqs[c.at[i]] || i >= maxCall || c.kind != mixed && (c.kind != r.kind() || seen[r.claim.Name]) {
					t.Fatalf("request %d does not belong in its call of %s", c.at[i], c.kind)
				}
				seen[r.claim.Name], order[r.claim.Name] = true, append(order[r.claim.Name], c.at[i])
				served++
			}
		}
		for name, at := range order {
			if !slices.IsSorted(at) || served != len(reqs) {
				t.Fatalf("%d requests are served, and those for %q in the order %v", served, name, at)
			}
		}
	}
}
