package zkbackend

import (
	"context"
	"errors"
	"iter"
	"path"
	"slices"
	"strings"

	"github.com/go-zookeeper/zk"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/backend/kit"
)

func (s *store) Mark(ctx context.Context, k backend.Key, n int64) (int64, error) {
	path := s.markPath(k)
	// On the namespace, so that a wrong password shows even where there is no mark.
	if err := s.barrier(ctx, s.namespacePath(k.Namespace)); err != nil {
		return 0, err
	}
	for {
		var kept int64
		r, err := s.session.get(ctx, path)
		missing := errors.Is(err, zk.ErrNoNode)
		if err == nil {
			kept, err = decodeMark(path, r.data)
		}
		switch {
		case err != nil && !missing:
			return 0, err
		case kept >= n:
			return kept, nil
		case missing:
			err = s.createNode(ctx, path, encodeMark(n), zk.FlagPersistent)
		default:
			_, err = repeat(ctx, s.session, func(conn *zk.Conn) (*zk.Stat, error) {
				return conn.Set(path, encodeMark(n), r.stat.Version)
			})
		}
		if err == nil {
			return n, nil
		}
		if unless(err, zk.ErrNodeExists, zk.ErrBadVersion, zk.ErrNoNode) != nil {
			return 0, err
		}
	}
}

func (s *store) Unmark(ctx context.Context, k backend.Key) error {
	return unless(s.session.delete(ctx, s.markPath(k), anyVersion), zk.ErrNoNode)
}

func (s *store) Marks(ctx context.Context, prefix backend.Key) iter.Seq2[backend.Mark, error] {
	return func(yield func(backend.Mark, error) bool) {
		if err := s.marks(ctx, prefix, func(m backend.Mark) bool { return yield(m, nil) }); err != nil {
			yield(backend.Mark{}, err)
		}
	}
}

func (s *store) marks(ctx context.Context, prefix backend.Key, yield func(backend.Mark) bool) error {
	namespace := s.namespacePath(prefix.Namespace)
	if err := s.barrier(ctx, namespace); err != nil {
		return err
	}
	children, err := s.session.children(ctx, namespace)
	if err != nil {
		return err
	}
	nameOf := func(child string) string { return kit.Unescape(child[len(kit.MarkPrefix):]) }
	children = slices.DeleteFunc(children, func(child string) bool {
		return !strings.HasPrefix(child, kit.MarkPrefix) || child == kit.MarkPrefix || !strings.HasPrefix(nameOf(child), prefix.Name)
	})
	for some := range slices.Chunk(children, 128) {
		values := make([]int64, len(some)) // zero for a mark that has just been removed
		err := kit.Each(len(some), func(i int) error {
			at := path.Join(namespace, some[i])
			r, err := s.session.get(ctx, at)
			if err == nil {
				values[i], err = decodeMark(at, r.data)
			}
			return unless(err, zk.ErrNoNode)
		})
		if err != nil {
			return err
		}
		for i, child := range some {
			if values[i] > 0 && !yield(backend.Mark{Name: nameOf(child), Value: values[i]}) {
				return nil
			}
		}
	}
	return nil
}
