package zkbackend

import (
	"context"
	"errors"
	"time"

	"github.com/go-zookeeper/zk"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/backend/kit"
)

func (s *store) Renew(ctx context.Context, t backend.Ticket) (backend.Ticket, error) {
	s.mu.Lock()
	c := s.claims[t.ID]
	live := c != nil && !c.over
	s.mu.Unlock()
	if !live || s.rollback.Err() != nil {
		return backend.Ticket{}, backend.ErrLost
	}
	c.turn.Lock()
	defer c.turn.Unlock()

	lane := s.waiters
	if t.Held {
		lane = s.holders
	}
	c.data.ttl = t.TTL
	if t.Lasting && !c.lasting.Load() {
		if err := s.makeLasting(ctx, c); err != nil {
			return backend.Ticket{}, err
		}
	}
	s.noteWait(c)
	err := s.rewrite(ctx, lane, c)
	if err == nil && !t.Held {
		err = s.lookAhead(ctx, c)
	}
	if err == nil && s.noteWait(c) {
		err = s.rewrite(ctx, lane, c)
	}
	if err != nil {
		return backend.Ticket{}, err
	}
	return s.ticket(c, t.Claim)
}

// noteWait ends the wait of a claim that has come to hold, and reports whether its data has changed.
func (s *store) noteWait(c *claim) bool {
	if holds, _ := c.queue.Holds(c.node); !holds {
		return false
	}
	waited := c.wait.Unwritten()
	c.wait.End()
	c.data.waited = max(c.data.waited, waited)
	return waited > 0
}

// rewrite gives the claim's node a new version, which starts its TTL afresh for
// whoever watches it.
func (s *store) rewrite(ctx context.Context, lane *lane, c *claim) error {
	for {
		p, err := s.session.promise(ctx, false)
		if err != nil {
			return err
		}
		if p.session != c.session && !c.lasting.Load() {
			return backend.ErrLost
		}
		// Naming the version stops a write that was given up on from bringing back its TTL.
		w := newWrite(c.id, &zk.SetDataRequest{Path: c.path(), Data: c.data.encode(c.node.ID), Version: c.version.Load()})
		sent := time.Now()
		switch err := s.send(ctx, lane, w); {
		case errors.Is(err, zk.ErrBadVersion), errors.Is(err, zk.ErrNoAuth):
			current, readErr := s.readClaim(ctx, c.queue.path, c.node)
			if readErr != nil {
				return readErr
			}
			if current == nil || current.id != c.id {
				return backend.ErrLost
			}
			if errors.Is(err, zk.ErrNoAuth) {
				return err
			}
			c.learn(current)
		case errors.Is(err, zk.ErrNoNode):
			return backend.ErrLost
		case errors.Is(err, zk.ErrConnectionClosed) && kit.Sleep(ctx, minRedial):
		case err != nil:
			return err
		case w.session != c.session && !c.lasting.Load():
			return backend.ErrLost
		default:
			c.version.Store(w.replies[0].Stat.Version)
			s.leader.note(w.replies[0].Stat, sent)
			s.mu.Lock()
			defer s.mu.Unlock()
			s.extend(c, sent, c.data.ttl, p)
			return nil
		}
	}
}

// extend records a committed write to the claim's node. It needs s.mu.
func (s *store) extend(c *claim, sent time.Time, ttl time.Duration, p promise) {
	c.until = sent.Add(ttl)
	if !c.lasting.Load() && p.until.Before(c.until) {
		c.until = p.until
	}
	if c.over {
		return
	}
	if c.expiry != nil {
		c.expiry.Stop()
	}
	// The session outlives a claim that is no longer renewed, so we delete it ourselves.
	var timer *time.Timer
	timer = time.AfterFunc(ttl, func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		if c.expiry == timer && !c.over {
			s.retire(c)
			c.expired, s.orphans[c] = true, true
		}
	})
	c.expiry = timer
}
