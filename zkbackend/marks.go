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
	"github.com/anylock/anylock/internal/ordered"
)

func (s *store) Mark(ctx context.Context, k backend.Key, n int64) (int64, error) {
	path := s.markPath(k)
	// On the namespace, so that a wrong password shows even where there is no mark.
	if err := s.readBarrier(ctx, s.namespacePath(k.Namespace)); err != nil {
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
	namespace := s.namespacePath(prefix.Namespace)
	list := func() ([]string, error) {
		if err := s.readBarrier(ctx, namespace); err != nil {
			return nil, err
		}
		children, err := s.session.children(ctx, namespace)
		return slices.DeleteFunc(children, func(child string) bool {
			name := markName(child)
			return name == "" || !strings.HasPrefix(name, prefix.Name)
		}), err
	}
	return kit.ReadEach(128, list, func(child string) ([]backend.Mark, error) {
		at := path.Join(namespace, child)
		r, err := s.session.get(ctx, at)
		if err != nil {
			return nil, unless(err, zk.ErrNoNode)
		}
		value, err := decodeMark(at, r.data)
		return []backend.Mark{{Name: markName(child), Value: value}}, err
	})
}

// markName returns the name whose mark a child of the namespace is, or "".
func markName(child string) string {
	segment, isMark := strings.CutPrefix(child, ordered.MarkPrefix)
	if !isMark {
		return ""
	}
	return kit.Unescape(segment)
}
