package backend

import (
	"slices"
	"testing"
)

// queues calls f with every queue of one to seven claims over four limits.
func queues(queue []int, f func([]int)) {
	if len(queue) > 0 {
		f(queue)
	}
	if len(queue) < 7 {
		for _, limit := range []int{Shared, Exclusive, 2, 3} {
			queues(append(slices.Clip(queue), limit), f)
		}
	}
}

func fits(holders []int) bool {
	return !slices.ContainsFunc(holders, func(limit int) bool { return limit != Shared && len(holders) > limit })
}

func TestAdmittedIsTheLongestRunThatBreaksNoLimit(t *testing.T) {
	queues(nil, func(q []int) {
		n := Admitted(q)
		if !fits(q[:n]) || n < len(q) && fits(q[:n+1]) {
			t.Fatalf("Admitted(%v) = %d", q, n)
		}
	})
}

func TestWaiterCannotHoldWhileItsBlockersStay(t *testing.T) {
	queues(nil, func(q []int) {
		blockers := Blockers(q)
		if holds := Admitted(q) == len(q); holds != (len(blockers) == 0) {
			t.Fatalf("Blockers(%v) = %v, but holding is %v", q, blockers, holds)
		}
		if len(blockers) == 0 {
			return
		}
		// Leaving only helps those behind, so the worst case is that all others left.
		var rest []int
		for _, i := range blockers {
			rest = append(rest, q[i])
		}
		rest = append(rest, q[len(q)-1])
		if Admitted(rest) == len(rest) {
			t.Fatalf("in %v the last claim can hold while %v all stay", q, blockers)
		}
	})
}
