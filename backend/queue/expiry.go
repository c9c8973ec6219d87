package queue

import (
	"maps"
	"slices"
	"time"
)

// expiryHeap is a [heap.Interface] whose first claim is the next to expire.
type expiryHeap []*entry

func (h expiryHeap) Len() int           { return len(h) }
func (h expiryHeap) Less(i, j int) bool { return h[i].Expires.Before(h[j].Expires) }

func (h expiryHeap) Swap(i, j int) {
	h[i], h[j] = h[j], h[i]
	h[i].heapIndex, h[j].heapIndex = i, j
}

func (h *expiryHeap) Push(x any) {
	e := x.(*entry)
	e.heapIndex = len(*h)
	*h = append(*h, e)
}

func (h *expiryHeap) Pop() any {
	last := len(*h) - 1
	e := (*h)[last]
	*h = slices.Delete(*h, last, last+1)
	return e
}

// refusals are the IDs whose Release found no claim. All last equally long, so they need no heap.
type refusals struct {
	until map[string]time.Time
	// oldestFirst also has the refusals that a later one of the same ID has replaced.
	oldestFirst []refusal
}

type refusal struct {
	id    string
	until time.Time
}

func restoreRefusals(until map[string]time.Time) (r refusals) {
	byTime := func(a, b string) int { return until[a].Compare(until[b]) }
	for _, id := range slices.SortedFunc(maps.Keys(until), byTime) {
		r.add(id, until[id])
	}
	return r
}

func (r *refusals) add(id string, until time.Time) {
	if r.until == nil {
		r.until = map[string]time.Time{}
	}
	r.until[id] = until
	r.oldestFirst = append(r.oldestFirst, refusal{id, until})
}

func (r *refusals) has(id string) bool {
	_, refused := r.until[id]
	return refused
}

func (r *refusals) expire(now time.Time) {
	for len(r.oldestFirst) > 0 && !now.Before(r.oldestFirst[0].until) {
		id := r.oldestFirst[0].id
		r.oldestFirst = r.oldestFirst[1:]
		if !now.Before(r.until[id]) {
			delete(r.until, id)
		}
	}
}
