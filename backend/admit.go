package backend

import "math"

// The limits of the two plain modes. Any greater limit is a semaphore's.
const (
	Shared    = 0
	Exclusive = 1
)

// Admitted returns how many claims hold, given the limits of a name's live
// claims in queue order. The holders are always the first ones.
//
// One rule gives every mode. With L the smallest limit among a claim and those
// ahead of it, where Shared counts as infinite, the claim holds when fewer than
// L are ahead. Claims only ever leave from ahead, so a holder stays one.
func Admitted(limits []int) int {
	least := math.MaxInt
	for ahead, limit := range limits {
		least = min(least, capacity(limit))
		if ahead >= least {
			return ahead
		}
	}
	return len(limits)
}

// Blockers returns the positions that the last claim of a queue must watch: it
// cannot come to hold until one of them leaves. It returns none for a holder.
//
// They are the L nearest claims ahead, with L as in [Admitted], except that the
// claim which sets L is always among them. So a mutex watches its predecessor,
// a reader the nearest writer, and a semaphore the n ahead.
func Blockers(limits []int) []int {
	last := len(limits) - 1
	least, setter := math.MaxInt, last
	for i := last; i >= 0 && least > Exclusive; i-- {
		if c := capacity(limits[i]); c < least {
			least, setter = c, i
		}
	}
	if last < least {
		return nil
	}
	watch := make([]int, least)
	for i := range watch {
		watch[i] = last - least + i
	}
	watch[0] = min(watch[0], setter)
	return watch
}

func capacity(limit int) int {
	if limit == Shared {
		return math.MaxInt
	}
	return limit
}
