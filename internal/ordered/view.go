package ordered

import (
	"cmp"
	"context"
	"slices"
	"sync"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/backend/kit"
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
// etcd and ZooKeeper do: the last listing and the claims added since, less those seen to leave.
//
// A claim holds only if the view has every claim that is ahead of it. Nothing can join ahead
// of a claim, so a view that is out of date may keep a waiter waiting, but never admits it early.
//
// An adapter stores a claim, calls Add, and checks a Sample. Until the claim Holds, it watches
// the Blockers and calls Remove for each that leaves. A watch can miss that, so at each
// renewal it checks a Sample again. It calls Refresh only when a sample cannot tell.
type View struct {
	list    func(context.Context) ([]Position, error)
	wakeups *kit.Wakeups

	mu      sync.Mutex
	entries []entry
	limits  []int    // of each entry
	holders int      // how many of the first have no blocker
	through Position // the last claim with no gap ahead of it, even if it has left

	current, next *listing // the one under way, and the one that waits for it
}

type entry struct {
	Position
	own      bool // it is a claim of this client
	afterGap bool // there may be claims ahead of it that the view lacks
}

// listing is one reading of the queue. Its fields are guarded by View.mu.
type listing struct {
	ctx     context.Context
	cancel  context.CancelFunc
	callers int
	done    chan struct{}
	err     error

	// What has happened since it began, which it may not show.
	added   map[string]int64 // the Order of each Key that Add was given
	removed map[string]int64 // the Order of each Key that Remove was given
}

// NewView returns an empty view. list reads the whole queue at one moment, in any order, and
// must show every claim that was stored before it was called. A claim is woken when it
// has no blocker left, and when it is removed.
func NewView(list func(context.Context) ([]Position, error), wakeups *kit.Wakeups) *View {
	return &View{list: list, wakeups: wakeups}
}

// Refresh lists the queue. Callers that come during one listing share the next, which
// goes on for as long as any of them waits.
func (v *View) Refresh(ctx context.Context) error {
	l := v.joinListing()
	select {
	case <-l.done:
		return l.err
	case <-ctx.Done():
		v.leaveListing(l)
		return ctx.Err()
	}
}

func (v *View) joinListing() *listing {
	v.mu.Lock()
	defer v.mu.Unlock()
	if v.next == nil {
		v.next = &listing{done: make(chan struct{}), added: map[string]int64{}, removed: map[string]int64{}}
		v.next.ctx, v.next.cancel = context.WithCancel(context.Background())
	}
	l := v.next
	l.callers++
	if v.current == nil {
		v.beginListing()
	}
	return l
}

func (v *View) leaveListing(l *listing) {
	v.mu.Lock()
	defer v.mu.Unlock()
	l.callers--
	if l.callers > 0 {
		return
	}
	l.cancel()
	if v.next == l {
		v.next = nil
	}
}

// beginListing starts the next listing, if anyone waits for one. It needs v.mu.
func (v *View) beginListing() {
	l := v.next
	v.current, v.next = l, nil
	if l == nil {
		return
	}
	go func() {
		defer l.cancel()
		positions, err := v.list(l.ctx)
		slices.SortFunc(positions, Position.Compare)

		v.mu.Lock()
		defer v.mu.Unlock()
		if err == nil {
			v.show(l, positions)
		}
		l.err = err
		close(l.done)
		v.beginListing()
	}()
}

// show replaces the entries with a listing's. It needs v.mu.
func (v *View) show(l *listing, positions []Position) {
	old := v.entries
	v.entries, v.limits = make([]entry, 0, len(positions)), v.limits[:0]
	v.holders, v.through = 0, Position{}
	for _, p := range positions {
		v.through = p
		order, removed := l.removed[p.Key]
		if !removed || p.Order > order {
			v.insert(len(v.entries), entry{Position: p})
		}
	}
	for _, e := range old {
		order, added := l.added[e.Key]
		added = added && order == e.Order
		if !e.own && !added {
			continue
		}
		at, listed := v.find(e.Position)
		switch {
		case listed && e.own:
			v.entries[at].own, v.entries[at].ID = true, e.ID
		case !listed && added:
			v.insert(at, e)
		}
	}
	v.admit()
}

// Add notes a claim that is known to have been stored. One with an ID is taken for this client's own.
// It can hold once a listing has shown it.
func (v *View) Add(p Position) { v.AddAfter(p, Position{}) }

// AddAfter is Add for a claim that was the very next to arrive after previous. If the view has
// all that is ahead of that one, p can hold without a listing.
func (v *View) AddAfter(p, previous Position) {
	v.mu.Lock()
	defer v.mu.Unlock()
	if v.current != nil {
		v.current.added[p.Key] = max(v.current.added[p.Key], p.Order)
	}
	at, found := v.find(p)
	if !found {
		v.insert(at, entry{Position: p, afterGap: true})
	}
	e := &v.entries[at]
	if p.ID != "" {
		e.ID, e.own = p.ID, true
	}
	if previous.Key != "" && previous.Compare(v.through) == 0 {
		e.afterGap, v.through = false, p
	}
	v.admit()
}

// insert needs v.mu.
func (v *View) insert(at int, e entry) {
	v.entries = slices.Insert(v.entries, at, e)
	v.limits = slices.Insert(v.limits, at, e.Limit)
	v.holders = min(v.holders, at)
}

// Remove notes that the claims which were stored under gone.Key, up to gone.Order, have left.
func (v *View) Remove(gone Position) {
	v.mu.Lock()
	defer v.mu.Unlock()
	if l := v.current; l != nil {
		l.removed[gone.Key] = max(l.removed[gone.Key], gone.Order)
	}
	at, found := v.find(gone)
	if !found {
		at = slices.IndexFunc(v.entries[:at], func(e entry) bool { return e.Key == gone.Key })
	}
	if at < 0 {
		return
	}
	v.wakeups.Wake(v.entries[at].ID)
	v.entries, v.limits = without(v.entries, at), without(v.limits, at)
	if at < v.holders {
		v.holders--
	}
	v.admit()
}

// without deletes an element by moving the shorter side, since most claims leave from the front.
func without[T any](s []T, at int) []T {
	if at > len(s)/2 {
		return slices.Delete(s, at, at+1)
	}
	copy(s[1:], s[:at])
	clear(s[:1])
	return s[1:]
}

// admit wakes the claims that have lost their last blocker. It needs v.mu.
func (v *View) admit() {
	for holders := backend.Admitted(v.limits); v.holders < holders; v.holders++ {
		v.wakeups.Wake(v.entries[v.holders].ID)
	}
}

// Holds reports whether p is known to hold, and whether it is in the queue at all.
func (v *View) Holds(p Position) (holds, found bool) {
	v.mu.Lock()
	defer v.mu.Unlock()
	at, found := v.find(p)
	return found && at < v.holders && !v.entries[at].afterGap, found
}

// Len returns how many claims the view has.
func (v *View) Len() int {
	v.mu.Lock()
	defer v.mu.Unlock()
	return len(v.entries)
}

// CountAhead returns how many of them are ahead of p.
func (v *View) CountAhead(p Position) int {
	v.mu.Lock()
	defer v.mu.Unlock()
	at, _ := v.find(p)
	return at
}

// Ahead returns the claims ahead of p.
func (v *View) Ahead(p Position) []Position {
	v.mu.Lock()
	defer v.mu.Unlock()
	at, _ := v.find(p)
	return v.first(at)
}

func (v *View) first(n int) []Position {
	positions := make([]Position, n)
	for i := range positions {
		positions[i] = v.entries[i].Position
	}
	return positions
}

// Blockers returns the claims of which one must leave before p can hold. A waiter that has
// none and does not hold needs a Refresh.
//
// Of a client's waiters for a semaphore of many permits, only the first is given them all. Each
// of the others follows: its one blocker is the client's waiter ahead of it, for as long as that waits.
func (v *View) Blockers(p Position) []Position {
	v.mu.Lock()
	defer v.mu.Unlock()
	at, found := v.find(p)
	if !found {
		return nil
	}
	return v.blockers(at)
}

func (v *View) find(p Position) (at int, found bool) {
	return slices.BinarySearchFunc(v.entries, p, entry.Compare)
}

func (v *View) blockers(at int) (blockers []Position) {
	if at < v.holders {
		return nil
	}
	if v.hasManyBlockers(at) {
		for _, e := range slices.Backward(v.entries[v.holders:at]) {
			if e.own {
				return []Position{e.Position}
			}
		}
	}
	for _, i := range backend.Blockers(v.limits[:at+1]) {
		blockers = append(blockers, v.entries[i].Position)
	}
	return blockers
}

func (v *View) hasManyBlockers(waiter int) bool {
	return !slices.ContainsFunc(v.limits[:waiter+1], func(limit int) bool { return limit != backend.Shared && limit <= maxSample })
}

// Sample is a few claims whose presence shows that a waiter still has to wait. To look
// them up is far cheaper than to list a long queue.
type Sample struct {
	Positions []Position
	waiter    Position
	complete  bool // they are all that the view has ahead
	tooFew    bool // they show nothing
}

// Sample returns the claims that p should look up. There are none if it holds.
func (v *View) Sample(p Position) Sample {
	v.mu.Lock()
	defer v.mu.Unlock()
	s := Sample{waiter: p}
	ahead, found := v.find(p)
	if !found {
		return s
	}
	switch blockers := v.blockers(ahead); {
	case len(blockers) == 0:
	case len(blockers) > maxSample:
		s.tooFew = true
	case ahead > maxSample:
		s.Positions = blockers
	default:
		s.Positions, s.complete = v.first(ahead), true
	}
	return s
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
	v.mu.Lock()
	defer v.mu.Unlock()
	at, present := v.find(s.waiter)
	return refresh || present && at < v.holders && v.entries[at].afterGap
}
