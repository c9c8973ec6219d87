package zkbackend

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"time"

	"github.com/go-zookeeper/zk"

	"github.com/anylock/anylock/backend/kit"
)

// sighting is a version of a node, and a time by which it had been written. Its client
// sent that version before then, so its lease ends, unless renewed, within a TTL.
type sighting struct {
	node    node
	version int32
	lasting bool
	at      time.Time
	ttl     time.Duration
}

func (seen sighting) expires() time.Time { return seen.at.Add(seen.ttl) }

// sight records a reading. It reports false for a node that has no TTL.
func (s *store) sight(q *nameQueue, n node, r reading) (seen sighting, ok bool) {
	data, err := decodeClaim(q.path, n, r.data)
	if n.ID == "" || err != nil {
		return seen, false
	}
	seen = sighting{node: n, version: r.stat.Version, lasting: isLasting(r.stat), at: s.leader.writtenBy(r.stat), ttl: data.ttl}

	s.mu.Lock()
	defer s.mu.Unlock()
	earlier, known := q.sightings[n.Key]
	if known && earlier.version == seen.version && earlier.at.Before(seen.at) {
		seen.at = earlier.at
	}
	q.sightings[n.Key] = seen
	return seen, true
}

// evict deletes a node that has expired, unless it has been renewed, and reports whether
// it has gone.
func (s *store) evict(ctx context.Context, q *nameQueue, seen sighting) bool {
	err := s.session.delete(ctx, q.path+"/"+seen.node.Key, seen.version)
	if err == nil && seen.lasting {
		s.unindex(ctx, q.path, seen.node.ID)
	}
	return unless(err, zk.ErrNoNode) == nil
}

// evictIfExpired reads a node, evicts it if it has expired, and takes it out of the view if it has gone.
func (s *store) evictIfExpired(ctx context.Context, q *nameQueue, n node) (gone bool, err error) {
	r, err := s.session.get(ctx, q.path+"/"+n.Key)
	if unless(err, zk.ErrNoNode) != nil {
		return false, err
	}
	gone = errors.Is(err, zk.ErrNoNode)
	if !gone {
		s.readClock(ctx, q.path, r.stat.Mzxid)
		seen, ok := s.sight(q, n, r)
		if ok && time.Now().After(seen.expires()) {
			gone = s.evict(ctx, q, seen)
		}
	}
	if gone {
		s.departed(q, n)
	}
	return gone, nil
}

// evictExpired is evictIfExpired for many nodes, and reports whether any has gone. It
// skips foreign ones.
func (s *store) evictExpired(ctx context.Context, q *nameQueue, nodes []node) (anyGone bool, err error) {
	nodes = slices.DeleteFunc(nodes, func(n node) bool { return n.ID == "" })
	var changed atomic.Bool
	err = kit.Each(len(nodes), func(i int) error {
		gone, err := s.evictIfExpired(ctx, q, nodes[i])
		if gone {
			changed.Store(true)
		}
		// Another login's node may be closed to us, and then blocks as a foreign one does.
		return unless(err, zk.ErrNoAuth)
	})
	return changed.Load(), err
}

// evictBlockers evicts the dead claims that keep c from holding, for a claim that will not wait.
// One live blocker usually settles it, however long the queue.
func (s *store) evictBlockers(ctx context.Context, c *claim) error {
	anyGone, err := s.evictExpired(ctx, c.queue, c.queue.Blockers(c.node))
	if err != nil || !anyGone {
		return err
	}
	if err := s.refresh(ctx, c.queue); err != nil {
		return err
	}
	_, err = s.evictExpired(ctx, c.queue, c.queue.Ahead(c.node))
	return err
}
