package zkbackend

import (
	"cmp"
	"context"
	"errors"
	"iter"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/go-zookeeper/zk"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/backend/kit"
	"github.com/anylock/anylock/backend/queue"
	"github.com/anylock/anylock/internal/ordered"
)

func (s *store) List(ctx context.Context, f backend.Filter) iter.Seq2[backend.Entry, error] {
	return kit.ReadEach(32, // each reads its nodes at once too
		func() ([]string, error) { return s.selected(ctx, f) },
		func(dir string) ([]backend.Entry, error) { return s.describe(ctx, dir) })
}

// selected returns the paths of the names that f selects.
func (s *store) selected(ctx context.Context, f backend.Filter) (dirs []string, err error) {
	namespace := s.namespacePath(f.Namespace)
	if !f.Prefix {
		dir := s.queuePath(f.Key)
		return []string{dir}, s.barrier(ctx, dir)
	}
	if err := s.barrier(ctx, namespace); err != nil {
		return nil, err
	}
	children, err := s.session.children(ctx, namespace)
	slices.Sort(children)
	for _, child := range children {
		if child != indexNode && !strings.HasPrefix(child, ordered.MarkPrefix) && strings.HasPrefix(kit.Unescape(child), f.Name) {
			dirs = append(dirs, path.Join(namespace, child))
		}
	}
	return dirs, err
}

func (s *store) describe(ctx context.Context, dir string) ([]backend.Entry, error) {
	nodes, err := s.nodes(ctx, dir)
	if err != nil {
		return nil, err
	}
	slices.SortFunc(nodes, node.Compare)
	readings := make([]reading, len(nodes))
	err = kit.Each(len(nodes), func(i int) (err error) {
		readings[i], err = s.session.get(ctx, dir+"/"+nodes[i].Key)
		switch {
		case errors.Is(err, zk.ErrNoAuth) && nodes[i].ID == "":
			readings[i].stat, err = &zk.Stat{}, nil
		case errors.Is(err, zk.ErrNoNode):
			readings[i].stat, err = nil, nil
		}
		return err
	})
	if err != nil {
		return nil, err
	}

	var newest int64
	for i, r := range readings {
		if r.stat != nil && nodes[i].ID != "" {
			newest = max(newest, r.stat.Mzxid)
		}
	}
	s.readClock(ctx, dir, newest)

	var entries []backend.Entry
	for i, n := range nodes {
		stat := readings[i].stat
		if stat == nil {
			continue
		}
		e := backend.Entry{Name: kit.Unescape(path.Base(dir)), Limit: n.Limit, Foreign: n.ID == ""}
		if stat.Ctime != 0 {
			e.Since = time.UnixMilli(stat.Ctime)
		}
		if !e.Foreign {
			data, err := decodeClaim(dir, n, readings[i].data)
			if err != nil {
				return nil, err
			}
			// A claim that has run out stays until someone wants its name.
			if time.Since(s.leader.writtenBy(stat)) > data.ttl {
				continue
			}
			e.ID, e.Owner = data.id, data.owner
			e.Token, e.Expires = cmp.Or(data.token, stat.Czxid), time.UnixMilli(stat.Mtime).Add(data.ttl)
			e.Since = time.UnixMilli(cmp.Or(data.since, stat.Ctime))
			e.Granted = e.Since.Add(data.waited)
		}
		entries = append(entries, e)
	}
	queue.MarkHolders(entries)
	return entries, nil
}
