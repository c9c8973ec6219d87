package zkbackend

import (
	"cmp"
	"context"
	"fmt"

	"github.com/go-zookeeper/zk"

	"github.com/anylock/anylock/backend"
)

const (
	// maxSwapBytes keeps the transaction of a swap, and its answer, under the server's megabyte.
	maxSwapBytes = 900_000
	// writeBytes is the most that a write without data takes in either, besides its path.
	writeBytes = 40
)

// makeLasting swaps a holder's ephemeral node for a persistent one.
func (s *store) makeLasting(ctx context.Context, c *claim) error {
	for {
		// A lagging read costs only another round, since the swap names the version.
		current, err := s.readClaim(ctx, c.queue.path, c.node)
		switch {
		case err != nil:
			return err
		case current == nil || current.id != c.id:
			return backend.ErrLost
		case isLasting(current.stat):
			c.learn(current)
			return nil
		}
		ops, err := s.swap(ctx, c, current)
		if err != nil {
			return err
		}
		// It goes alone, since it may fill a transaction.
		_, err = call(ctx, s.session, func(conn *zk.Conn) ([]zk.MultiResponse, error) { return conn.Multi(ops...) })
		if err := unless(err, zk.ErrBadVersion, zk.ErrNoNode); err != nil {
			return s.session.explain(err)
		}
	}
}

// swap returns one transaction that deletes a node and makes a persistent one of the same name.
//
// A waiter must not see the deletion. So the node is written first, which uses up every
// watch on it. And nobody may take the new node for a version of the old one that has run
// out. So it is written until its version is above all that the old one had.
func (s *store) swap(ctx context.Context, c *claim, old *stored) ([]any, error) {
	path, version := c.path(), old.stat.Version
	if most := maxSwapBytes / (max(len(path), 40) + writeBytes); int(version) > most {
		return nil, fmt.Errorf("%w: on ZooKeeper, a claim on this name can be detached only within its first %d renewals; take the lock with a longer TTL",
			backend.ErrInvalid, most)
	}
	data := c.data
	data.token, data.since = old.stat.Czxid, old.stat.Ctime
	data.ttl = max(data.ttl, old.ttl)
	ops := []any{
		&zk.SetDataRequest{Path: path, Version: version},
		&zk.DeleteRequest{Path: path, Version: anyVersion},
		&zk.CreateRequest{Path: path, Acl: s.acl()},
	}
	for range version {
		ops = append(ops, &zk.SetDataRequest{Path: path, Version: anyVersion})
	}
	ops = append(ops, &zk.SetDataRequest{Path: path, Data: data.encode(c.node.ID), Version: anyVersion})
	entry, err := s.indexing(ctx, c)
	return append(ops, entry...), err
}

// learn takes in a reading of c's node, which another client may have renewed, or a swap
// whose answer was lost may have replaced. It needs c.turn.
func (c *claim) learn(current *stored) {
	c.version.Store(current.stat.Version)
	c.lasting.Store(isLasting(current.stat))
	c.data.token, c.data.since = current.token, current.since
}

func (s *store) Adopt(ctx context.Context, t backend.Ticket) error {
	s.Disown(t)
	found, err := s.findByID(ctx, s.queuePath(t.Key), t.ID)
	switch {
	case err != nil:
		return err
	case found == nil:
		return backend.ErrLost
	case !isLasting(found.stat):
		return fmt.Errorf("%w: the claim has not been detached, so its node belongs to another client's session", backend.ErrInvalid)
	}
	c, err := s.register(t.Claim)
	if err != nil {
		return err
	}
	c.turn.Lock()
	defer c.turn.Unlock()
	c.data = found.claimData
	c.learn(found)
	s.mu.Lock()
	defer s.mu.Unlock()
	c.node, c.token, c.held = found.node, cmp.Or(found.token, found.stat.Czxid), true
	return nil
}

func (s *store) Disown(t backend.Ticket) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if c := s.claims[t.ID]; c != nil {
		s.retire(c)
		s.unregister(c)
	}
}
