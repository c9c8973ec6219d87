package redisbackend

import (
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/anylock/anylock/backend"
)

func TestMergedCallsKeepTheOrderOfEachName(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		reqs := rapid.SliceOfN(rapid.Custom(func(t *rapid.T) *request {
			name := rapid.SampledFrom([]string{"a", "b", "c"}).Draw(t, "name")
			op := rapid.SampledFrom([]op{opJoin, opRelease, opRenew}).Draw(t, "op")
			return &request{op: op, claim: backend.Claim{Key: backend.Key{Name: name}, Limit: backend.Exclusive}}
		}), 0, 3*maxCall).Draw(t, "requests")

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
	})
}
