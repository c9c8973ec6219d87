package etcdbackend

import (
	"cmp"
	"context"
	"slices"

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
	waiters map[string]*claim
	watch   *watch

	turn                  chan struct{} // held throughout a scan
	scansBegun, scanShown int
	struck                map[string]bool // those that have left during this scan, or nil between scans
}

type place struct {
	created int64
	id      string
}

func (p place) compare(q place) int {
	return cmp.Or(cmp.Compare(p.created, q.created), cmp.Compare(p.id, q.id))
}

func (l *line) find(c *claim) (at int, found bool) {
	return slices.BinarySearchFunc(l.places, place{c.created, c.id}, place.compare)
}

// blockers returns the IDs of which one must leave before c can hold.
func (l *line) blockers(c *claim) (ids []string) {
	if at, found := l.find(c); found {
		for _, i := range backend.Blockers(l.limits[:at+1]) {
			ids = append(ids, l.places[i].id)
		}
	}
	return ids
}

// sample is a few keys whose presence shows that a waiter still has to wait. The
// server reads a whole queue to give any of it in order, so this is far cheaper.
type sample struct {
	ids     []string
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
		return sample{ids: blockers}
	}
	all := sample{whole: true}
	for _, p := range l.places[:at] {
		all.ids = append(all.ids, p.id)
	}
	return all
}

func (s *store) enterLine(c *claim) *line {
	s.mu.Lock()
	defer s.mu.Unlock()
	l := s.lines[c.prefix]
	if l == nil {
		l = &line{prefix: c.prefix, waiters: map[string]*claim{}, turn: make(chan struct{}, 1)}
	}
	if !c.released {
		s.lines[c.prefix], l.waiters[c.id], c.line = l, c, l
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
	if delete(l.waiters, c.id); len(l.waiters) == 0 {
		delete(s.lines, l.prefix)
		if l.watch != nil {
			l.watch.cancel()
		}
	}
}

// strike notes that a claim has left the store. It needs s.mu.
func (s *store) strike(l *line, id string) {
	if l.struck != nil {
		l.struck[id] = true
	}
	if at := slices.IndexFunc(l.places, func(p place) bool { return p.id == id }); at >= 0 {
		l.places, l.limits = slices.Delete(l.places, at, at+1), slices.Delete(l.limits, at, at+1)
		s.wakeAdmitted(l)
	}
	if l.waiters[id] != nil {
		s.board.Wake(id)
	}
}

// wakeAdmitted needs s.mu.
func (s *store) wakeAdmitted(l *line) {
	for _, p := range l.places[:backend.Admitted(l.limits)] {
		if l.waiters[p.id] != nil {
			s.board.Wake(p.id)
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
	l.struck = map[string]bool{}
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
			if id := string(kv.Key[len(l.prefix):]); !l.struck[id] {
				l.places, l.limits = append(l.places, place{kv.CreateRevision, id}), append(l.limits, entries[i].Limit)
			}
		}
		s.wakeAdmitted(l)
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
