package zkbackend

import (
	"context"
	"errors"
	"maps"
	"time"

	"github.com/go-zookeeper/zk"
	"golang.org/x/sync/semaphore"

	"github.com/anylock/anylock/backend/kit"
	"github.com/anylock/anylock/internal/ordered"
)

const (
	// A queue up to this long is cheaper to list than to sample.
	shortQueue = 64
	// nearFront is the most claims ahead of a waiter that is about to have its turn.
	nearFront = 16
)

// nameQueue is what this backend knows of a name.
type nameQueue struct {
	*ordered.View
	path      string
	preparing *semaphore.Weighted // held while the parent is being made

	// Guarded by store.mu.
	parent     *parent // nil unless it is thought to exist
	claims     int     // how many this backend has
	last       node    // the latest of them to be added to the view
	lastParent int64   // the zxid that created the parent of last
	used       time.Time
	tidied     bool                       // the parent has been dealt with since the name was last used
	watched    map[string]map[string]bool // by node name, the IDs of the waiters that it blocks
	sightings  map[string]sighting        // by node name
}

// queueAt needs s.mu.
func (s *store) queueAt(path string) *nameQueue {
	q := s.queues[path]
	if q == nil {
		q = &nameQueue{path: path, preparing: semaphore.NewWeighted(1), watched: map[string]map[string]bool{}, sightings: map[string]sighting{}}
		// A listing is never older than this session's last write, even on a follower that lags.
		q.View = ordered.NewView(func(ctx context.Context) ([]node, error) { return s.nodes(ctx, path) }, &s.wakeups)
		s.queues[path] = q
	}
	q.used, q.tidied = time.Now(), false
	return q
}

// add enters a new node in the view. Every child that is created takes the parent's next
// number, so none has come between two that are numbered in a row. It needs store.mu.
func (q *nameQueue) add(n node, parentZxid int64) {
	if parentZxid == q.lastParent && n.Order == q.last.Order+1 {
		q.AddAfter(n, q.last)
	} else {
		q.Add(n)
	}
	q.last, q.lastParent = n, parentZxid
}

// nodes lists a queue, in no order.
func (s *store) nodes(ctx context.Context, path string) ([]node, error) {
	children, err := s.session.children(ctx, path)
	return parseNodes(children), err
}

// departed notes that a node has gone.
func (s *store) departed(q *nameQueue, n node) {
	q.Remove(n)
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(q.sightings, n.Key)
	for id := range q.watched[n.Key] {
		s.wakeups.Wake(id)
	}
}

// lookAhead brings the view up to date far enough to tell whether c holds.
func (s *store) lookAhead(ctx context.Context, c *claim) error {
	if holds, found := c.queue.Holds(c.node); holds || !found {
		return nil
	}
	if c.queue.Len() <= shortQueue {
		return s.refresh(ctx, c.queue)
	}
	return s.sample(ctx, c)
}

// sample looks up a few claims ahead of c, and lists the queue if they cannot tell whether it holds.
func (s *store) sample(ctx context.Context, c *claim) error {
	q := c.queue
	sample := q.Sample(c.node)
	s.mu.Lock()
	follows := s.followed(c, sample.Positions)
	s.mu.Unlock()
	if follows != nil {
		return nil
	}
	found := make([]bool, len(sample.Positions))
	err := kit.Each(len(found), func(i int) error {
		_, err := s.session.get(ctx, q.path+"/"+sample.Positions[i].Key)
		found[i] = !errors.Is(err, zk.ErrNoNode)
		// A foreign node may be closed to us, which still shows that it is there.
		return unless(err, zk.ErrNoNode, zk.ErrNoAuth)
	})
	if err == nil && q.Check(sample, func(i int) bool { return found[i] }) {
		return s.refresh(ctx, q)
	}
	return err
}

// refresh lists the queue, and forgets the sightings of nodes that have gone.
func (s *store) refresh(ctx context.Context, q *nameQueue) error {
	err := q.Refresh(ctx)
	if err != nil && ctx.Err() != nil {
		return s.session.explain(err)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	maps.DeleteFunc(q.sightings, func(name string, seen sighting) bool {
		_, found := q.Holds(seen.node)
		return !found && q.watched[name] == nil
	})
	return err
}
