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
	s.wakeups.Add(t.ID)
	defer s.wakeups.Remove(t.ID)
	for intact := false; ; {
		c, blockers, follows := s.watchBlockers(t.ID)
		if c == nil {
			return 0
		}
		if len(blockers) == 0 {
			if c.wait.Unwritten() > 0 || !intact && !s.isIntact(ctx, c) { // a long wait is for Renew to write
				return 0
			}
			t, _ = s.ticket(c, t.Claim)
			if t.Held {
				c.wait.End()
			}
			return t.Token
		}
		s.wakeups.Wait(ctx, t.ID)

		s.mu.Lock()
		for _, n := range blockers {
			delete(c.queue.watched[n.Key], c.id)
		}
		if follows != nil {
			delete(follows.followers, c.id)
		}
		s.mu.Unlock()
		if ctx.Err() != nil {
			return 0
		}
		intact = false
		if follows != nil || watchesSuffice(c) {
			continue
		}
		var err error
		intact, err = s.lookAgain(ctx, c)
		if err != nil {
			return 0
		}
	}
}

// lookAgain is lookAhead for a waiter that has been woken. One for a mutex is likely to hold, so
// it reads its node at the same time. It reports whether it holds, and its node has outlasted its blockers.
func (s *store) lookAgain(ctx context.Context, c *claim) (intact bool, err error) {
	holds, _ := c.queue.Holds(c.node)
	if holds || c.node.Limit != backend.Exclusive || c.queue.Len() > shortQueue {
		return false, s.lookAhead(ctx, c)
	}
	// The read may be the older of the two. Its watch then tells of a change before any later answer does.
	read := make(chan reading, 1)
	go func() {
		r, _ := s.session.watch(ctx, c.path())
		read <- r
	}()
	err = s.refresh(ctx, c.queue)
	if holds, _ = c.queue.Holds(c.node); !holds {
		return false, err
	}
	r := <-read
	data, decodeErr := decodeClaim(c.queue.path, c.node, r.data)
	return decodeErr == nil && data.id == c.id && len(r.changed) == 0, err
}

// watchesSuffice reports whether c is near the front of a semaphore with too many permits to
// sample. Its blockers are then nearly all that is ahead, so a listing would add little.
func watchesSuffice(c *claim) bool {
	beyond := c.queue.CountAhead(c.node) - c.node.Limit
	return c.node.Limit > shortQueue && beyond >= 0 && beyond < nearFront
}

// isIntact reports whether the claim's node is there, and still has its ID.
func (s *store) isIntact(ctx context.Context, c *claim) bool {
	own, _ := s.readClaim(ctx, c.queue.path, c.node)
	return own != nil && own.id == c.id
}

// watchBlockers has the claim woken when one of its blockers goes, or when the claim that it follows stops waiting.
func (s *store) watchBlockers(id string) (c *claim, blockers []node, follows *claim) {
	s.mu.Lock()
	defer s.mu.Unlock()
	c = s.claims[id]
	if c == nil || c.over || s.rollback.Err() != nil {
		return nil, nil, nil
	}
	q := c.queue
	blockers = q.Blockers(c.node)
	follows = s.followed(c, blockers)
	if follows != nil {
		if follows.followers == nil {
			follows.followers = map[string]bool{}
		}
		follows.followers[id] = true
		return c, blockers, follows
	}
	for _, n := range blockers {
		if q.watched[n.Key] == nil {
			q.watched[n.Key] = map[string]bool{}
			s.session.tasks.Go(func() { s.watchNode(q, n) })
		}
		q.watched[n.Key][id] = true
	}
	return c, blockers, nil
}

// followed returns the one blocker of a waiter far back in its queue, if that is a waiter of this
// backend too, or else nil. It looks ahead for both, so its node need be neither watched nor read,
// which would be most of what a heartbeat costs. It needs s.mu.
func (s *store) followed(c *claim, blockers []node) *claim {
	if len(blockers) != 1 || c.queue.CountAhead(c.node) <= nearFront {
		return nil
	}
	ahead := s.claims[blockers[0].ID]
	if ahead == nil || ahead.over || ahead.held {
		return nil
	}
	if holds, _ := c.queue.Holds(ahead.node); holds {
		return nil
	}
	return ahead
}

// wakeFollowers is for a claim that no longer waits. It needs s.mu.
func (s *store) wakeFollowers(c *claim) {
	for id := range c.followers {
		s.wakeups.Wake(id)
	}
}

// watchNode watches a node for all the waiters that it blocks. The driver cannot take
// a watch back, so it stays until the watch fires, for later waiters to share.
func (s *store) watchNode(q *nameQueue, n node) {
	ctx := s.session.tasks.Context()
	for first := true; ctx.Err() == nil; first = false {
		r, err := s.session.watch(ctx, q.path+"/"+n.Key)
		gone := errors.Is(err, zk.ErrNoNode)
		if err == nil {
			if first && n.ID != "" { // Later versions are seen as they come.
				s.readClock(ctx, q.path, r.stat.Mzxid)
			}
			gone = s.awaitChange(ctx, q, n, r)
		} else if !gone {
			kit.Sleep(ctx, time.Second)
		}

		if gone {
			s.departed(q, n)
		}
		s.mu.Lock()
		done := gone || len(q.watched[n.Key]) == 0
		if done {
			delete(q.watched, n.Key)
		}
		s.mu.Unlock()
		if done {
			return
		}
	}
}

// awaitChange returns when the node changes, and reports whether it has gone.
//
// A live claim is renewed at a third of its TTL. If half passes, its client may be
// dead, and others ahead with it: their TTLs are then counted at the same time.
func (s *store) awaitChange(ctx context.Context, q *nameQueue, n node, r reading) (gone bool) {
	var alarm <-chan time.Time
	seen, ok := s.sight(q, n, r)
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
		if surveyed && s.evict(ctx, q, seen) {
			s.survey(ctx, q, n)
			return true
		}
		if !surveyed {
			s.survey(ctx, q, n)
			alarm = time.After(time.Until(seen.expires()))
		} else {
			alarm = time.After(maxRedial)
		}
	}
}

// survey sights the nodes ahead of a silent one, and evicts those that have expired.
func (s *store) survey(ctx context.Context, q *nameQueue, silent node) {
	nodes := q.Ahead(silent)
	s.mu.Lock()
	nodes = slices.DeleteFunc(nodes, func(n node) bool { return time.Now().Before(q.sightings[n.Key].expires()) })
	s.mu.Unlock()
	_, _ = s.evictExpired(ctx, q, nodes) // A node that it misses is watched in its turn.
}
