package zkbackend

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/go-zookeeper/zk"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/internal/task"
)

// Wait returns only when the claim has no blocker left, or something has failed. A
// blocker that goes may just leave the next in its place.
func (s *store) Wait(ctx context.Context, t backend.Ticket) (token int64) {
	s.board.Add(t.ID)
	defer s.board.Remove(t.ID)
	for {
		c, blockers := s.followBlockers(t.ID)
		if c == nil {
			return 0
		} else if len(blockers) == 0 {
			return s.admitted(ctx, c, t.Claim)
		}
		s.board.Wait(ctx, t.ID)

		s.mu.Lock()
		for _, n := range blockers {
			delete(c.line.followed[n.name], c.id)
		}
		s.mu.Unlock()
		if ctx.Err() != nil || s.lookAhead(ctx, c) != nil {
			return 0
		}
	}
}

// admitted returns the token of a claim that has no blocker left, if its node has
// outlasted them.
func (s *store) admitted(ctx context.Context, c *claim, bc backend.Claim) int64 {
	s.mu.Lock()
	_, listed := slices.BinarySearchFunc(c.line.holders, c.node, node.compare)
	s.mu.Unlock()
	if !listed {
		if _, err := s.session.get(ctx, c.path()); err != nil {
			return 0
		}
	}
	t, _ := s.ticket(c, bc)
	return t.Token
}

// followBlockers has the claim woken when one of its blockers goes.
func (s *store) followBlockers(id string) (*claim, []node) {
	s.mu.Lock()
	defer s.mu.Unlock()
	c := s.claims[id]
	if c == nil || c.over {
		return nil, nil
	}
	l := c.line
	if l.followed == nil {
		l.followed, l.sightings = map[string]map[string]bool{}, map[string]sighting{}
	}
	blockers := l.blockers(c.node)
	for _, n := range blockers {
		if l.followed[n.name] == nil {
			l.followed[n.name] = map[string]bool{}
			s.session.spawn(func() { s.follow(l, n) })
		}
		l.followed[n.name][id] = true
	}
	return c, blockers
}

// follow watches a node for all the waiters that it blocks. The driver cannot take
// a watch back, so it stays until the watch fires, for later waiters to share.
func (s *store) follow(l *line, n node) {
	ctx := s.session.ctx
	for ctx.Err() == nil {
		r, err := s.session.watch(ctx, l.path+"/"+n.name)
		gone := errors.Is(err, zk.ErrNoNode)
		if err == nil {
			gone = s.outwait(ctx, l, n, r)
		} else if !gone {
			task.Sleep(ctx, time.Second)
		}

		s.mu.Lock()
		if gone {
			s.strike(l, n)
		}
		done := gone || len(l.followed[n.name]) == 0
		if done {
			delete(l.followed, n.name)
		}
		s.mu.Unlock()
		if done {
			return
		}
	}
}

// outwait returns when the node changes, and reports whether it has gone.
//
// A live claim is renewed at a third of its TTL. If half passes, its client may be
// dead, and others ahead with it: their TTLs are then counted at the same time.
func (s *store) outwait(ctx context.Context, l *line, n node, r reading) (gone bool) {
	var alarm <-chan time.Time
	seen, mortal := s.sight(l, n, r)
	if mortal {
		alarm = time.After(time.Until(seen.at.Add(seen.ttl / 2)))
	}
	for surveyed := false; ; surveyed = true {
		select {
		case event := <-r.changed:
			return event.Type == zk.EventNodeDeleted
		case <-ctx.Done():
			return false
		case <-alarm:
		}
		if surveyed && s.evict(ctx, l, seen) {
			s.survey(ctx, l, n)
			return true
		}
		if !surveyed {
			s.survey(ctx, l, n)
			alarm = time.After(time.Until(seen.due()))
		} else {
			alarm = time.After(maxRedial)
		}
	}
}

// sighting is when a version of a node was first seen. Its client sent that version
// before then, so its lease ends, unless renewed, before a TTL has passed here.
type sighting struct {
	node    node
	version int32
	at      time.Time
	ttl     time.Duration
}

func (seen sighting) due() time.Time { return seen.at.Add(seen.ttl) }

// sight records a reading, and reports whether the node has a TTL.
func (s *store) sight(l *line, n node, r reading) (seen sighting, mortal bool) {
	ttl, _, err := decodeClaim(n.name, r.data)
	if n.id == "" || err != nil {
		return seen, false
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	seen, known := l.sightings[n.name]
	if !known || seen.version != r.stat.Version {
		seen = sighting{node: n, version: r.stat.Version, at: time.Now(), ttl: ttl}
		l.sightings[n.name] = seen
	}
	return seen, true
}

// evict deletes a node that is due, unless it has been renewed, and reports whether
// it has gone.
func (s *store) evict(ctx context.Context, l *line, seen sighting) bool {
	return unless(s.session.delete(ctx, l.path+"/"+seen.node.name, seen.version), zk.ErrNoNode) == nil
}

// survey sights the nodes ahead of a silent one, and evicts those that are due.
// It skips any whose last sighting has yet to come due.
func (s *store) survey(ctx context.Context, l *line, silent node) {
	s.mu.Lock()
	at, _ := l.find(silent)
	ahead := slices.DeleteFunc(slices.Clone(l.nodes[:at]), func(n node) bool {
		return n.id == "" || time.Now().Before(l.sightings[n.name].due())
	})
	s.mu.Unlock()

	_ = task.Each(len(ahead), func(i int) error {
		n := ahead[i]
		r, err := s.session.get(ctx, l.path+"/"+n.name)
		gone := errors.Is(err, zk.ErrNoNode)
		if err == nil {
			seen, mortal := s.sight(l, n, r)
			gone = mortal && time.Now().After(seen.due()) && s.evict(ctx, l, seen)
		}
		if gone {
			s.mu.Lock()
			defer s.mu.Unlock()
			s.strike(l, n)
		}
		return err
	})
}
