package ordered_test

import (
	"slices"
	"testing"

	"github.com/anylock/anylock/internal/ordered"
)

func TestPack(t *testing.T) {
	const maxOps = 120
	groups := make([]string, 100)
	for i := 9; i < len(groups); i += 10 {
		groups[i] = "hot"
	}
	packed := 0
	for _, txn := range ordered.Pack(groups, maxOps, func(group string) (int, string) { return 3, group }) {
		packed += len(txn)
		hot := slices.DeleteFunc(slices.Clone(txn), func(group string) bool { return group == "" })
		if 3*len(txn) > maxOps || len(hot) > 1 {
			t.Errorf("a transaction has %d requests, %d of them for one name", len(txn), len(hot))
		}
	}
	if packed != len(groups) {
		t.Errorf("%d requests were packed as %d", len(groups), packed)
	}
}
