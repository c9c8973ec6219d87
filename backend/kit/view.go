package kit

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"sync/atomic"

	"golang.org/x/sync/semaphore"

	"github.com/anylock/anylock/backend"
)

// maxSample is the most claims that a waiter looks up to avoid listing its queue.
const maxSample = 16

// Position is a claim in a queue that the store orders.
type Position struct {
	// Order is the store's number for the claim's arrival, and Key what it stored the claim
	// under. Some stores use a key again.
	Order int64
	Key   string
	// ID is the one to wake the claim by, or empty.
	ID    string
	Limit int
}

// Compare puts positions in queue order.
func (p Position) Compare(other Position) int {
	return cmp.Or(cmp.Compare(p.Order, other.Order), cmp.Compare(p.Key, other.Key))
}

// View is what a client knows of a queue that the store orders but does not decide on, as
// etcd and ZooKeeper do: the last listing, less the claims since seen to leave. Nothing can
// join ahead of a claim, so a view that is out of date may keep a waiter waiting, but never
// admits it early.
//
// An adapter stores a claim and calls Refresh. Until the claim Holds, it watches the
// Blockers and calls Remove for each that leaves. A watch can miss that, so at each
// renewal it also checks a Sample.
type View struct {
	list    func(context.Context) ([]Position, error)
	wakeups *Wakeups

	listing       *semaphore.Weighted // held throughout a listing, and guards listingShown
	listingsBegun atomic.Int64
	listingShown  int64

	mu        sync.Mutex
	positions []Position
	limits    []int            // of each position
	holders   int              // how many of the first hold
	removed   map[string]int64 // during a listing, the Order of each Key that Remove was given
}

// NewView returns an empty view. list reads the whole queue, in any order, and must
// show every claim that was stored before it was called. A claim is woken when it
// comes to hold, and when it is removed.
func NewView(list func(context.Context) ([]Position, error), wakeups *Wakeups) *View {
	return &View{list: list, wakeups: wakeups, listing: semaphore.NewWeighted(1)}
}

// Refresh lists the queue. Callers that come during one listing share the next.
func (v *View) Refresh(ctx context.Context) error {
	tooOld := v.listingsBegun.Load()
	if err := v.listing.Acquire(ctx, 1); err != nil {
		return err
	}
	defer v.listing.Release(1)
	if v.listingShown > tooOld {
		return nil
	}

	removed := map[string]int64{}
	v.mu.Lock()
	v.removed = removed
	v.mu.Unlock()
	number := v.listingsBegun.Add(1)
	positions, err := v.list(ctx)
	slices.SortFunc(positions, Position.Compare)

	v.mu.Lock()
	defer v.mu.Unlock()
	v.removed = nil
	if err != nil {
		return err
	}
	v.listingShown = number
	v.positions = slices.DeleteFunc(positions, func(p Position) bool {
		order, found := removed[p.Key]
		return found && p.Order <= order
	})
	v.limits, v.holders = v.limits[:0], 0
	for _, p := range v.positions {
		v.limits = append(v.limits, p.Limit)
	}
	v.admit()
	return nil
}

// Remove notes that the claims which were stored under gone.Key, up to gone.Order, have left.
func (v *View) Remove(gone Position) {
	v.mu.Lock()
	defer v.mu.Unlock()
	if v.removed != nil {
		v.removed[gone.Key] = max(v.removed[gone.Key], gone.Order)
	}
	at := slices.IndexFunc(v.positions, func(p Position) bool { return p.Order <= gone.Order && p.Key == gone.Key })
	if at < 0 {
		return
	}
	v.wakeups.Wake(v.positions[at].ID)
	v.positions = slices.Delete(v.positions, at, at+1)
	v.limits = slices.Delete(v.limits, at, at+1)
	if at < v.holders {
		v.holders--
	}
	v.admit()
}

// admit wakes the claims that have come to hold. It needs v.mu.
func (v *View) admit() {
	for holders := backend.Admitted(v.limits); v.holders < holders; v.holders++ {
		v.wakeups.Wake(v.positions[v.holders].ID)
	}
}

// Holds reports whether p holds, and whether it is in the queue at all.
func (v *View) Holds(p Position) (holds, found bool) {
	v.mu.Lock()
	defer v.mu.Unlock()
	at, found := v.find(p)
	return found && at < v.holders, found
}

// Len returns the length of the queue.
func (v *View) Len() int {
	v.mu.Lock()
	defer v.mu.Unlock()
	return len(v.positions)
}

// Ahead returns the claims ahead of p.
func (v *View) Ahead(p Position) []Position {
	v.mu.Lock()
	defer v.mu.Unlock()
	at, _ := v.find(p)
	return slices.Clone(v.positions[:at])
}

// Blockers returns the claims of which one must leave before p can hold.
func (v *View) Blockers(p Position) []Position {
	v.mu.Lock()
	defer v.mu.Unlock()
	return v.blockers(p)
}

func (v *View) find(p Position) (at int, found bool) {
	return slices.BinarySearchFunc(v.positions, p, Position.Compare)
}

func (v *View) blockers(p Position) (blockers []Position) {
	if at, found := v.find(p); found {
		for _, i := range backend.Blockers(v.limits[:at+1]) {
			blockers = append(blockers, v.positions[i])
		}
	}
	return blockers
}

// Sample is a few claims whose presence shows that a waiter still has to wait. To look
// them up is far cheaper than to list a long queue.
type Sample struct {
	Positions []Position
	complete  bool // they are all that is ahead, so it shows when the waiter holds too
	tooFew    bool // they show nothing
}

// Sample returns the claims that the waiter p should look up.
func (v *View) Sample(p Position) Sample {
	v.mu.Lock()
	defer v.mu.Unlock()
	blockers := v.blockers(p)
	ahead, _ := v.find(p)
	switch {
	case len(blockers) == 0:
		return Sample{}
	case len(blockers) > maxSample:
		return Sample{tooFew: true}
	case ahead > maxSample:
		return Sample{Positions: blockers}
	}
	return Sample{Positions: slices.Clone(v.positions[:ahead]), complete: true}
}

// Check removes each claim of a sample that was not found, by its index. It reports
// whether only Refresh can now tell if the waiter holds.
func (v *View) Check(s Sample, found func(i int) bool) (refresh bool) {
	refresh = s.tooFew
	for i, p := range s.Positions {
		if !found(i) {
			v.Remove(p)
			refresh = !s.complete
		}
	}
	return refresh
}
