package zkbackend

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/go-zookeeper/zk"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/backend/kit"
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
// outlasted them and still has its ID.
func (s *store) admitted(ctx context.Context, c *claim, bc backend.Claim) int64 {
	own, _ := s.readClaim(ctx, c.line.path, c.node)
	if own == nil || own.id != c.id {
		return 0
	}
	t, _ := s.ticket(c, bc)
	return t.Token
}

// followBlockers has the claim woken when one of its blockers goes.
func (s *store) followBlockers(id string) (*claim, []node) {
	s.mu.Lock()
	defer s.mu.Unlock()
	c := s.claims[id]
	if c == nil || c.over || s.rollback.Err() != nil {
		return nil, nil
	}
	l := c.line
	if l.followed == nil {
		l.followed = map[string]map[string]bool{}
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
	for first := true; ctx.Err() == nil; first = false {
		r, err := s.session.watch(ctx, l.path+"/"+n.name)
		gone := errors.Is(err, zk.ErrNoNode)
		if err == nil {
			if first && n.id != "" { // Later versions are seen as they come.
				s.readClock(ctx, l.path, r.stat.Mzxid)
			}
			gone = s.outwait(ctx, l, n, r)
		} else if !gone {
			kit.Sleep(ctx, time.Second)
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
	seen, ok := s.sight(l, n, r)
	if ok {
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
			alarm = time.After(time.Until(seen.expires()))
		} else {
			alarm = time.After(maxRedial)
		}
	}
}

// survey sights the nodes ahead of a silent one, and evicts those that have expired.
func (s *store) survey(ctx context.Context, l *line, silent node) {
	nodes := s.ahead(l, silent)
	s.mu.Lock()
	nodes = slices.DeleteFunc(nodes, func(n node) bool { return time.Now().Before(l.sightings[n.name].expires()) })
	s.mu.Unlock()
	_, _ = s.evictExpired(ctx, l, nodes) // A node that it misses is followed in its turn.
}
