package zkbackend

import (
	"bytes"
	"context"
	"errors"
	"path"

	"github.com/go-zookeeper/zk"
)

// parent is a name's node, as it was last seen.
type parent struct {
	data []byte
}

// ours reports whether anylock made the node, and so may write to it and delete it.
func (p *parent) ours() bool { return p != nil && string(p.data) == header }

// prepare sees to it that the name's node exists, or lately did.
func (s *store) prepare(ctx context.Context, q *nameQueue) (*parent, error) {
	if err := q.preparing.Acquire(ctx, 1); err != nil {
		return nil, s.session.explain(err)
	}
	defer q.preparing.Release(1)
	s.mu.Lock()
	p := q.parent
	s.mu.Unlock()

	for p == nil {
		// A container goes when its last child does, should this process die first.
		p = &parent{data: []byte(header)}
		err := s.createNode(ctx, q.path, p.data, zk.FlagContainer)
		// Without the right to create it, the node may still have been made for us.
		if errors.Is(err, zk.ErrNodeExists) || errors.Is(err, zk.ErrNoAuth) {
			existing, getErr := s.session.get(ctx, q.path)
			p.data = existing.data
			if !errors.Is(getErr, zk.ErrNoNode) {
				err = getErr
			} else if errors.Is(err, zk.ErrNodeExists) {
				p, err = nil, nil
			}
		}
		if err != nil {
			return nil, err
		}
	}
	if bytes.HasPrefix(p.data, []byte(family)) && !p.ours() {
		return nil, unknownFormat(q.path)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	q.parent = p
	return p, nil
}

func (s *store) forgetParent(q *nameQueue, gone *parent) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if q.parent == gone {
		q.parent = nil
	}
}

// removeParent deletes the node of a name, if it is ours and empty.
func (s *store) removeParent(ctx context.Context, dir string) error {
	existing, err := s.session.get(ctx, dir)
	if err == nil && string(existing.data) == header {
		err = s.session.delete(ctx, dir, anyVersion)
	}
	return unless(err, zk.ErrNoNode, zk.ErrNotEmpty, zk.ErrNoAuth)
}

// createNode makes a node, and as persistent ones any that are missing above it,
// but for the chroot.
func (s *store) createNode(ctx context.Context, at string, data []byte, flag int32) error {
	if err := s.session.ready(ctx); err != nil {
		return err
	}
	if err := s.session.supported(ctx); err != nil {
		return err
	}
	for {
		_, err := repeat(ctx, s.session, func(conn *zk.Conn) (string, error) {
			if flag == zk.FlagContainer {
				return conn.CreateContainer(at, data, flag, s.acl())
			}
			return conn.Create(at, data, flag, s.acl())
		})
		if !errors.Is(err, zk.ErrNoNode) {
			return err
		}
		if path.Dir(at) == s.root {
			return s.noChroot()
		}
		if err := s.createNode(ctx, path.Dir(at), nil, zk.FlagPersistent); unless(err, zk.ErrNodeExists) != nil {
			return err
		}
	}
}
