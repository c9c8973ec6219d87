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
func (s *store) sight(l *line, n node, r reading) (seen sighting, ok bool) {
	data, err := decodeClaim(l.path, n, r.data)
	if n.id == "" || err != nil {
		return seen, false
	}
	seen = sighting{node: n, version: r.stat.Version, lasting: isLasting(r.stat), at: s.leader.writtenBy(r.stat), ttl: data.ttl}

	s.mu.Lock()
	defer s.mu.Unlock()
	earlier, known := l.sightings[n.name]
	if known && earlier.version == seen.version && earlier.at.Before(seen.at) {
		seen.at = earlier.at
	}
	if l.sightings == nil {
		l.sightings = map[string]sighting{}
	}
	l.sightings[n.name] = seen
	return seen, true
}

// evict deletes a node that has expired, unless it has been renewed, and reports whether
// it has gone.
func (s *store) evict(ctx context.Context, l *line, seen sighting) bool {
	err := s.session.delete(ctx, l.path+"/"+seen.node.name, seen.version)
	if err == nil && seen.lasting {
		s.unindex(ctx, l.path, seen.node.id)
	}
	return unless(err, zk.ErrNoNode) == nil
}

// evictIfExpired reads a node, evicts it if it has expired, and strikes it if it has gone.
func (s *store) evictIfExpired(ctx context.Context, l *line, n node) (gone bool, err error) {
	r, err := s.session.get(ctx, l.path+"/"+n.name)
	if unless(err, zk.ErrNoNode) != nil {
		return false, err
	}
	gone = errors.Is(err, zk.ErrNoNode)
	if !gone {
		s.readClock(ctx, l.path, r.stat.Mzxid)
		seen, ok := s.sight(l, n, r)
		if ok && time.Now().After(seen.expires()) {
			gone = s.evict(ctx, l, seen)
		}
	}
	if gone {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.strike(l, n)
	}
	return gone, nil
}

// evictExpired is evictIfExpired for many nodes, and reports whether any has gone. It
// skips foreign ones.
func (s *store) evictExpired(ctx context.Context, l *line, nodes []node) (anyGone bool, err error) {
	nodes = slices.DeleteFunc(nodes, func(n node) bool { return n.id == "" })
	var changed atomic.Bool
	err = kit.Each(len(nodes), func(i int) error {
		gone, err := s.evictIfExpired(ctx, l, nodes[i])
		if gone {
			changed.Store(true)
		}
		// Another login's node may be closed to us, and then blocks as a foreign one does.
		return unless(err, zk.ErrNoAuth)
	})
	return changed.Load(), err
}

// ahead returns the nodes ahead of n.
func (s *store) ahead(l *line, n node) []node {
	s.mu.Lock()
	defer s.mu.Unlock()
	at, _ := l.find(n)
	return slices.Clone(l.nodes[:at])
}

// clearWay evicts the dead claims that keep c from holding, for a claim that will not wait.
// One live blocker usually settles it, however long the queue.
func (s *store) clearWay(ctx context.Context, c *claim) error {
	s.mu.Lock()
	blockers := c.line.blockers(c.node)
	s.mu.Unlock()
	anyGone, err := s.evictExpired(ctx, c.line, blockers)
	if err == nil && anyGone {
		_, err = s.evictExpired(ctx, c.line, s.ahead(c.line, c.node))
	}
	return err
}
