package zkbackend

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"time"

	"github.com/go-zookeeper/zk"

	"github.com/anylock/anylock/internal/task"
)

// sighting is a version of a node, and a time by which it had been written. Its client
// sent that version before then, so its lease ends, unless renewed, within a TTL.
type sighting struct {
	node    node
	version int32
	lasting bool
	datable bool // by the leader's clock, and so by any client
	at      time.Time
	ttl     time.Duration
}

func (seen sighting) due() time.Time { return seen.at.Add(seen.ttl) }

// sight records a reading, and reports whether the node has a TTL.
func (s *store) sight(l *line, n node, r reading) (seen sighting, mortal bool) {
	data, err := decodeClaim(l.path, n, r.data)
	if n.id == "" || err != nil {
		return seen, false
	}
	seen = sighting{node: n, version: r.stat.Version, lasting: isLasting(r.stat), ttl: data.ttl}
	seen.at, seen.datable = s.leader.writtenBy(r.stat)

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

// evict deletes a node that is due, unless it has been renewed, and reports whether
// it has gone.
func (s *store) evict(ctx context.Context, l *line, seen sighting) bool {
	err := s.session.delete(ctx, l.path+"/"+seen.node.name, seen.version)
	if err == nil && seen.lasting {
		s.unindex(ctx, l.path, seen.node.id)
	}
	return unless(err, zk.ErrNoNode) == nil
}

// evictIfDue reads a node, evicts it if it is due, and strikes it if it has gone.
func (s *store) evictIfDue(ctx context.Context, l *line, n node) (gone bool, err error) {
	path := l.path + "/" + n.name
	r, err := s.session.get(ctx, path)
	if unless(err, zk.ErrNoNode) != nil {
		return false, err
	}
	gone = errors.Is(err, zk.ErrNoNode)
	if !gone {
		s.readClock(ctx, l.path, r.stat.Mzxid)
		seen, mortal := s.sight(l, n, r)
		switch {
		case mortal && time.Now().After(seen.due()):
			gone = s.evict(ctx, l, seen)
		case mortal && seen.lasting && !seen.datable:
			// No session will take it away, and no client may stay for its whole TTL. Written
			// again, it has a time from the present leader.
			_, _ = call(ctx, s.session, func(conn *zk.Conn) (*zk.Stat, error) { return conn.Set(path, r.data, seen.version) })
		}
	}
	if gone {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.strike(l, n)
	}
	return gone, nil
}

// evictDue is evictIfDue for many nodes, and reports whether any has gone. It skips
// foreign ones, and those whose last sighting has yet to come due if patient is set.
func (s *store) evictDue(ctx context.Context, l *line, nodes []node, patient bool) (anyGone bool, err error) {
	s.mu.Lock()
	nodes = slices.DeleteFunc(nodes, func(n node) bool {
		return n.id == "" || patient && time.Now().Before(l.sightings[n.name].due())
	})
	s.mu.Unlock()

	var changed atomic.Bool
	err = task.Each(len(nodes), func(i int) error {
		gone, err := s.evictIfDue(ctx, l, nodes[i])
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
	anyGone, err := s.evictDue(ctx, c.line, blockers, false)
	if err == nil && anyGone {
		_, err = s.evictDue(ctx, c.line, s.ahead(c.line, c.node), false)
	}
	return err
}
