package zkbackend

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync/atomic"
	"time"

	"github.com/go-zookeeper/zk"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/backend/kit"
)

const (
	// A queue up to this long is cheaper to list than to sample.
	shortQueue = 64
	// maxSample is the most nodes that a waiter reads to avoid listing a long one.
	maxSample = 16
)

// line is a name's queue as this backend knows it: the last listing, less the nodes
// since seen to go. Nothing can join ahead of a claim, so a line that is out of
// date may keep a waiter waiting but never admits it early.
//
// It is guarded by store.mu.
type line struct {
	path      string
	parent    *parent       // nil unless it is thought to exist
	preparing chan struct{} // held while the parent is being made
	claims    map[string]*claim
	used      time.Time
	tidied    bool // the parent has been dealt with since the line was last used

	nodes         []node
	limits        []int         // of each node
	listing       chan struct{} // held throughout a listing
	listingsBegun atomic.Int64
	listingShown  int64

	followed  map[string]map[string]bool // by node name, the IDs of the waiters that it blocks
	sightings map[string]sighting        // by node name
}

// lineAt needs s.mu.
func (s *store) lineAt(path string) *line {
	l := s.lines[path]
	if l == nil {
		l = &line{path: path, preparing: make(chan struct{}, 1), listing: make(chan struct{}, 1), claims: map[string]*claim{}}
		s.lines[path] = l
	}
	l.used, l.tidied = time.Now(), false
	return l
}

func (l *line) find(n node) (at int, found bool) {
	return slices.BinarySearchFunc(l.nodes, n, node.compare)
}

// blockers returns the nodes of which one must go before n can hold.
func (l *line) blockers(n node) (blockers []node) {
	if at, found := l.find(n); found {
		for _, i := range backend.Blockers(l.limits[:at+1]) {
			blockers = append(blockers, l.nodes[i])
		}
	}
	return blockers
}

// strike notes that a node has gone. It needs s.mu.
func (s *store) strike(l *line, n node) {
	if at, found := l.find(n); found {
		l.nodes, l.limits = slices.Delete(l.nodes, at, at+1), slices.Delete(l.limits, at, at+1)
	}
	delete(l.sightings, n.name)
	for id := range l.followed[n.name] {
		s.board.Wake(id)
	}
}

// lookAhead brings the line up to date far enough to tell whether c holds.
func (s *store) lookAhead(ctx context.Context, c *claim) error {
	l := c.line
	s.mu.Lock()
	at, _ := l.find(c.node)
	sample, short := l.blockers(c.node), len(l.nodes) <= shortQueue
	whole := len(sample) > 0 && at <= maxSample
	if whole {
		sample = slices.Clone(l.nodes[:at])
	}
	s.mu.Unlock()
	if len(sample) == 0 {
		return nil
	}
	if short || len(sample) > maxSample {
		return s.relist(ctx, l)
	}

	var changed atomic.Bool
	err := kit.Each(len(sample), func(i int) error {
		_, err := s.session.get(ctx, l.path+"/"+sample[i].name)
		if errors.Is(err, zk.ErrNoNode) {
			changed.Store(true)
			s.mu.Lock()
			defer s.mu.Unlock()
			s.strike(l, sample[i])
		}
		// A foreign node may be closed to us, which still shows that it is there.
		return unless(err, zk.ErrNoNode, zk.ErrNoAuth)
	})
	if err == nil && changed.Load() && !whole {
		return s.relist(ctx, l)
	}
	return err
}

// relist reads the whole queue. Callers that come during one listing share the next.
// It is never older than this session's last write, even on a follower that lags.
func (s *store) relist(ctx context.Context, l *line) error {
	stale := l.listingsBegun.Load()
	select {
	case l.listing <- struct{}{}:
		defer func() { <-l.listing }()
	case <-ctx.Done():
		return s.session.explain(ctx.Err())
	}
	if l.listingShown > stale {
		return nil
	}
	number := l.listingsBegun.Add(1)
	children, err := s.session.children(ctx, l.path)
	if err != nil {
		return err
	}
	nodes, limits := parseQueue(children)

	s.mu.Lock()
	defer s.mu.Unlock()
	l.listingShown, l.nodes, l.limits = number, nodes, limits
	maps.DeleteFunc(l.sightings, func(name string, seen sighting) bool {
		_, found := l.find(seen.node)
		return !found && l.followed[name] == nil
	})
	return nil
}
