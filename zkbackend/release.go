package zkbackend

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/go-zookeeper/zk"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/backend/kit"
)

func (s *store) Release(ctx context.Context, bc backend.Claim) (wasLive bool, err error) {
	dir := s.queuePath(bc.Key)
	s.mu.Lock()
	c := s.claims[bc.ID]
	if c == nil || c.queue.path != dir {
		s.queueAt(dir) // so that the name's node is tidied away
		s.mu.Unlock()
		return s.removeByID(ctx, dir, bc.ID)
	}
	s.retire(c)
	expired := c.expired
	s.mu.Unlock()

	removed, err := s.remove(ctx, c)
	return removed && !expired, err
}

// retire ends a claim's renewals and its wait. It needs s.mu.
func (s *store) retire(c *claim) {
	c.over = true
	if c.expiry != nil {
		c.expiry.Stop()
	}
	s.wakeups.Wake(c.id)
	s.wakeFollowers(c)
}

// remove deletes the node of a claim that is over. If it fails, sweep takes over:
// the node would otherwise last as long as the session.
func (s *store) remove(ctx context.Context, c *claim) (removed bool, err error) {
	s.mu.Lock()
	creation, n, replaced := c.creation, c.node, c.replaced
	s.mu.Unlock()
	switch {
	case replaced:
		var gone bool
		gone, err = s.evictIfExpired(ctx, c.queue, n)
		replaced = !gone
	case n.Key != "":
		removed, replaced, err = s.removeAs(ctx, c.queue.path, n, c.id, c.version.Load())
	case creation != nil:
		removed, err = s.undo(ctx, c, creation)
	}
	if c.lasting.Load() && err == nil && !replaced {
		s.unindex(ctx, c.queue.path, cmp.Or(n.ID, c.id))
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case s.claims[c.id] != c:
	case err != nil || replaced:
		s.orphans[c], c.replaced = true, c.replaced || replaced
	default:
		s.unregister(c)
		c.queue.Remove(c.node)
	}
	return removed, err
}

// undo deletes whatever a creation made, once the driver is done with it. After
// that it cannot come late: a server drops what arrives on a session's old socket.
func (s *store) undo(ctx context.Context, c *claim, creation *write) (bool, error) {
	creation.withdraw()
	select {
	case <-creation.landed:
	case <-ctx.Done():
		return false, s.session.explain(ctx.Err())
	}
	switch {
	case creation.err == nil:
		err := s.removeNode(ctx, creation.replies[0].String, anyVersion)
		return err == nil, unless(err, zk.ErrNoNode)
	case creation.didNothing():
		return false, nil
	}
	return s.removeByID(ctx, c.queue.path, c.id)
}

// removeByID deletes a claim that may be anyone's, but no foreign node.
func (s *store) removeByID(ctx context.Context, dir, id string) (bool, error) {
	found, err := s.findByID(ctx, dir, id)
	if found == nil {
		return false, err
	}
	removed, _, err := s.removeAs(ctx, dir, found.node, id, found.stat.Version)
	if removed && isLasting(found.stat) {
		s.unindex(ctx, dir, found.node.ID)
	}
	return removed, err
}

// removeAs deletes a node that had id at version, unless it has since been given another.
func (s *store) removeAs(ctx context.Context, dir string, n node, id string, version int32) (removed, replaced bool, err error) {
	for {
		err := s.removeNode(ctx, dir+"/"+n.Key, version)
		if !errors.Is(err, zk.ErrBadVersion) {
			return err == nil, false, unless(err, zk.ErrNoNode)
		}
		current, err := s.readClaim(ctx, dir, n)
		if current == nil {
			return false, false, err
		}
		if current.id != id {
			return false, true, nil
		}
		version = current.stat.Version
	}
}

func (s *store) removeNode(ctx context.Context, path string, version int32) error {
	return s.send(ctx, s.releases, newWrite(path, &zk.DeleteRequest{Path: path, Version: version}))
}

// sweep deletes the nodes of orphans, and of names that have lain idle.
func (s *store) sweep(ctx context.Context, idle time.Duration) {
	s.mu.Lock()
	orphans := slices.Collect(maps.Keys(s.orphans))
	s.mu.Unlock()
	_ = kit.Each(len(orphans), func(i int) error {
		_, err := s.remove(ctx, orphans[i])
		return err
	})
	s.tidy(ctx, idle)
}
