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

// Replace writes the new ID into the node's data, since a node cannot be renamed. Deleting
// it and making another would not do: waiters take a deletion for their turn.
func (s *store) Replace(ctx context.Context, k backend.Key, oldID, newID string) error {
	dir := s.queuePath(k)
	for {
		found, err := s.findByID(ctx, dir, oldID)
		if err != nil {
			return err
		}
		if found == nil {
			return backend.ErrLost
		}
		s.readClock(ctx, dir, found.stat.Mzxid)
		written := s.leader.writtenBy(found.stat)
		// The write starts the TTL afresh, so it carries only what is left.
		left := time.Until(written.Add(found.ttl))
		if left <= 0 {
			return backend.ErrLost
		}

		path := dir + "/" + found.node.Key
		found.id, found.ttl = newID, left+time.Millisecond
		data := found.encode(found.node.ID)
		w := newWrite(path, &zk.SetDataRequest{Path: path, Data: data, Version: found.stat.Version})
		err = s.send(ctx, s.releases, w)
		switch {
		case errors.Is(err, zk.ErrNoAuth):
			// An earlier Replace may have sealed it.
			if changed, _ := s.allowWrites(ctx, path, true); changed {
				continue
			}
		case err == nil && !isLasting(found.stat):
			err = s.seal(ctx, path, w.replies[0].Stat.Version)
		}
		if !errors.Is(err, zk.ErrBadVersion) && !errors.Is(err, zk.ErrNoNode) {
			return err
		}
	}
}

// seal makes a node read-only, and fails with ErrBadVersion unless it still has version.
// A client that does not know of replacing would otherwise write its own data back when
// it renews. Now that fails, and its lease runs out. No such client makes a lasting node.
func (s *store) seal(ctx context.Context, path string, version int32) error {
	_, err := s.allowWrites(ctx, path, false)
	if err == nil {
		// A read could pass a write that was let through just before.
		err = s.session.check(ctx, path, version)
	}
	// An ACL without the right to change it leaves the node as safe, only not sealed.
	return unless(err, zk.ErrNoNode, zk.ErrNoAuth)
}

// allowWrites takes the right to write a node from everyone, or gives it to its administrators.
func (s *store) allowWrites(ctx context.Context, path string, allow bool) (changed bool, err error) {
	return repeat(ctx, s.session, func(conn *zk.Conn) (bool, error) {
		before, _, err := conn.GetACL(path)
		if err != nil {
			return false, err
		}
		after := slices.Clone(before)
		for i := range after {
			if !allow {
				after[i].Perms &^= zk.PermWrite
			} else if after[i].Perms&zk.PermAdmin != 0 {
				after[i].Perms |= zk.PermWrite
			}
		}
		if slices.Equal(before, after) {
			return false, nil
		}
		_, err = conn.SetACL(path, after, anyVersion)
		return err == nil, err
	})
}

// stored is a claim's node as it was read.
type stored struct {
	claimData
	node node
	stat *zk.Stat
}

// readClaim returns nil for a node that has gone.
func (s *store) readClaim(ctx context.Context, dir string, n node) (*stored, error) {
	r, err := s.session.get(ctx, dir+"/"+n.Key)
	if err != nil {
		return nil, unless(err, zk.ErrNoNode)
	}
	data, err := decodeClaim(dir, n, r.data)
	if err != nil {
		return nil, err
	}
	return &stored{data, n, r.stat}, nil
}

// findByID returns a claim that may be anyone's, or nil. A claim that was given its ID
// by Replace has it only in its data, so then the queue is read from the front.
func (s *store) findByID(ctx context.Context, dir, id string) (*stored, error) {
	if err := s.barrier(ctx, dir); err != nil {
		return nil, err
	}
	candidates := func() ([]node, error) {
		nodes, err := s.nodes(ctx, dir)
		if at := slices.IndexFunc(nodes, func(n node) bool { return n.ID == id }); at >= 0 {
			return nodes[at : at+1], nil
		}
		slices.SortFunc(nodes, node.Compare)
		return slices.DeleteFunc(nodes, func(n node) bool { return n.ID == "" }), err
	}
	read := func(n node) ([]*stored, error) {
		c, err := s.readClaim(ctx, dir, n)
		if c == nil || c.id != id {
			return nil, err
		}
		return []*stored{c}, nil
	}
	for found, err := range kit.ReadEach(shortQueue, candidates, read) {
		return found, err
	}
	return nil, nil
}
