package etcdbackend

import (
	"cmp"
	"context"
	"slices"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"

	"github.com/anylock/anylock/backend"
)

// maxSample is the most keys ahead that a waiter's renewal reads.
const maxSample = 16

// line is a name's queue as its waiters in this backend know it: the last scan,
// less the claims since seen to leave. Nothing can join ahead of a claim, so a
// line that is out of date may keep a waiter waiting but never admits it early.
//
// It is guarded by store.mu.
type line struct {
	prefix  string
	places  []place
	limits  []int // of each place
	waiters map[place]*claim
	watch   *watch

	turn                  chan struct{} // held throughout a scan
	scansBegun, scanShown int
	struck                map[string]int64 // the strikes during this scan, by slot; nil between scans
}

// place is one life of a key. Both anylock and concurrency.Mutex use keys again.
type place struct {
	created int64  // the key's create revision
	slot    string // what follows the queue's prefix
}

func placeOf(prefix string, kv *mvccpb.KeyValue) place {
	return place{kv.CreateRevision, string(kv.Key[len(prefix):])}
}

// shownBy reports whether a read of p's key found it in this life.
func (p place) shownBy(reply *pb.ResponseOp) bool {
	kvs := reply.GetResponseRange().GetKvs()
	return len(kvs) > 0 && kvs[0].CreateRevision == p.created
}

// leaseShownBy returns the lease of a key that was read, or zero if it is missing.
func leaseShownBy(reply *pb.ResponseOp) int64 {
	if kvs := reply.GetResponseRange().GetKvs(); len(kvs) > 0 {
		return kvs[0].Lease
	}
	return 0
}

func (p place) compare(q place) int {
	return cmp.Or(cmp.Compare(p.created, q.created), cmp.Compare(p.slot, q.slot))
}

func (l *line) find(c *claim) (at int, found bool) {
	return slices.BinarySearchFunc(l.places, c.place, place.compare)
}

// blockers returns the places of which one must leave before c can hold.
func (l *line) blockers(c *claim) (blockers []place) {
	if at, found := l.find(c); found {
		for _, i := range backend.Blockers(l.limits[:at+1]) {
			blockers = append(blockers, l.places[i])
		}
	}
	return blockers
}

// sample is a few keys whose presence shows that a waiter still has to wait. The
// server reads a whole queue to give any of it in order, so this is far cheaper.
type sample struct {
	places  []place
	whole   bool // they are all that is ahead, so it shows when the waiter holds too
	partial bool // they are too few to show anything
}

func (l *line) sample(c *claim) sample {
	blockers := l.blockers(c)
	at, _ := l.find(c)
	switch {
	case len(blockers) == 0:
		return sample{}
	case len(blockers) > maxSample:
		return sample{partial: true}
	case at > maxSample:
		return sample{places: blockers}
	}
	return sample{places: slices.Clone(l.places[:at]), whole: true}
}

// reads asks for c's key, and then whether each of the sample's exists.
func (ahead sample) reads(c *claim) []*pb.RequestOp {
	ops := []*pb.RequestOp{opGet(c.key())}
	for _, p := range ahead.places {
		ops = append(ops, opStat(c.prefix+p.slot))
	}
	return ops
}

// learn takes in the replies to reads, and reports whether only a scan can tell
// if the claim holds.
func (s *store) learn(c *claim, l *line, ahead sample, replies []*pb.ResponseOp) (unsure bool, err error) {
	if !c.ownedIn(replies[0]) {
		return false, backend.ErrLost
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	unsure = ahead.partial
	for i, p := range ahead.places {
		if !p.shownBy(replies[1+i]) {
			s.strike(l, p)
			unsure = !ahead.whole
		}
	}
	return unsure, nil
}

func (s *store) enterLine(c *claim) *line {
	s.mu.Lock()
	defer s.mu.Unlock()
	l := s.lines[c.prefix]
	if l == nil {
		l = &line{prefix: c.prefix, waiters: map[place]*claim{}, turn: make(chan struct{}, 1)}
	}
	if !c.released {
		s.lines[c.prefix], l.waiters[c.place], c.line = l, c, l
		s.board.Add(c.id)
	}
	return l
}

// leaveLine needs s.mu.
func (s *store) leaveLine(c *claim) {
	l := c.line
	if l == nil {
		return
	}
	c.line = nil
	s.board.Wake(c.id)
	s.board.Remove(c.id)
	if delete(l.waiters, c.place); len(l.waiters) == 0 {
		delete(s.lines, l.prefix)
		if l.watch != nil {
			l.watch.cancel()
		}
	}
}

// strike notes that the lives of a key which began by gone.created are over. It
// needs s.mu.
func (s *store) strike(l *line, gone place) {
	if l.struck != nil {
		l.struck[gone.slot] = max(l.struck[gone.slot], gone.created)
	}
	if at := slices.IndexFunc(l.places, func(p place) bool { return p.slot == gone.slot && p.created <= gone.created }); at >= 0 {
		s.wake(l, l.places[at:at+1])
		l.places, l.limits = slices.Delete(l.places, at, at+1), slices.Delete(l.limits, at, at+1)
		s.wake(l, l.places[:backend.Admitted(l.limits)])
	}
}

// wake wakes this backend's waiters among places. It needs s.mu.
func (s *store) wake(l *line, places []place) {
	for _, p := range places {
		if c := l.waiters[p]; c != nil {
			s.board.Wake(c.id)
		}
	}
}

// rescan brings l up to date. Callers that come during one scan share the next.
func (s *store) rescan(ctx context.Context, l *line) error {
	s.mu.Lock()
	stale := l.scansBegun
	s.mu.Unlock()
	select {
	case l.turn <- struct{}{}:
		defer func() { <-l.turn }()
	case <-ctx.Done():
		return s.route.withFailure(ctx.Err())
	}
	if l.scanShown > stale {
		return nil
	}

	s.mu.Lock()
	l.scansBegun++
	l.struck = map[string]int64{}
	s.mu.Unlock()

	var entries []backend.Entry
	reply, err := s.read(ctx, rangeOf(l.prefix))
	if err == nil {
		entries, err = decodeQueue(reply.Kvs)
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	if err == nil {
		l.scanShown, l.places, l.limits = l.scansBegun, l.places[:0], l.limits[:0]
		for i, kv := range reply.Kvs {
			if p := placeOf(l.prefix, kv); p.created > l.struck[p.slot] {
				l.places, l.limits = append(l.places, p), append(l.limits, entries[i].Limit)
			}
		}
		s.wake(l, l.places[:backend.Admitted(l.limits)])
	}
	l.struck = nil
	return err
}

// decodeQueue puts the keys of one name in queue order, and decodes each.
func decodeQueue(kvs []*mvccpb.KeyValue) (entries []backend.Entry, err error) {
	slices.SortFunc(kvs, func(a, b *mvccpb.KeyValue) int {
		if a.CreateRevision != b.CreateRevision {
			return cmp.Compare(a.CreateRevision, b.CreateRevision)
		}
		return slices.Compare(a.Key, b.Key)
	})
	entries = make([]backend.Entry, len(kvs))
	for i, kv := range kvs {
		if entries[i], err = decodeClaim(kv); err != nil {
			return nil, err
		}
	}
	return entries, nil
}
