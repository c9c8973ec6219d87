package zkbackend

import (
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
)

func (s *store) List(ctx context.Context, f backend.Filter) iter.Seq2[backend.Entry, error] {
	return func(yield func(backend.Entry, error) bool) {
		queues, err := s.queues(ctx, f)
		if err != nil {
			yield(backend.Entry{}, err)
			return
		}
		for some := range slices.Chunk(queues, 32) {
			entries := make([][]backend.Entry, len(some))
			err := kit.Each(len(some), func(i int) (err error) {
				entries[i], err = s.describe(ctx, some[i])
				return err
			})
			if err != nil {
				yield(backend.Entry{}, err)
				return
			}
			for _, e := range slices.Concat(entries...) {
				if !yield(e, nil) {
					return
				}
			}
		}
	}
}

// queues returns the paths of the names that f selects.
func (s *store) queues(ctx context.Context, f backend.Filter) (queues []string, err error) {
	namespace := s.namespacePath(f.Namespace)
	if !f.Prefix {
		queue := s.queuePath(f.Key)
		return []string{queue}, s.barrier(ctx, queue)
	}
	if err := s.barrier(ctx, namespace); err != nil {
		return nil, err
	}
	children, err := s.session.children(ctx, namespace)
	slices.Sort(children)
	for _, child := range children {
		if child != indexNode && !strings.HasPrefix(child, kit.MarkPrefix) && strings.HasPrefix(kit.Unescape(child), f.Name) {
			queues = append(queues, path.Join(namespace, child))
		}
	}
	return queues, err
}

func (s *store) describe(ctx context.Context, queue string) ([]backend.Entry, error) {
	children, err := s.session.children(ctx, queue)
	if err != nil {
		return nil, err
	}
	nodes, _ := parseQueue(children)
	readings := make([]reading, len(nodes))
	err = kit.Each(len(nodes), func(i int) (err error) {
		readings[i], err = s.session.get(ctx, queue+"/"+nodes[i].name)
		switch {
		case errors.Is(err, zk.ErrNoAuth) && nodes[i].id == "":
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
		if r.stat != nil && nodes[i].id != "" {
			newest = max(newest, r.stat.Mzxid)
		}
	}
	s.readClock(ctx, queue, newest)

	var entries []backend.Entry
	var limits []int
	for i, n := range nodes {
		stat := readings[i].stat
		if stat == nil {
			continue
		}
		e := backend.Entry{Name: kit.Unescape(path.Base(queue)), Limit: n.limit, Foreign: n.id == ""}
		if stat.Ctime != 0 {
			e.Since = time.UnixMilli(stat.Ctime)
		}
		if !e.Foreign {
			data, err := decodeClaim(queue, n, readings[i].data)
			if err != nil {
				return nil, err
			}
			// A claim that has run out stays until someone wants its name.
			if time.Since(s.leader.writtenBy(stat)) > data.ttl {
				continue
			}
			e.ID, e.Owner = data.id, data.owner
			e.Token, e.Expires = stat.Czxid, time.UnixMilli(stat.Mtime).Add(data.ttl)
		}
		entries, limits = append(entries, e), append(limits, n.limit)
	}
	holders := backend.Admitted(limits)
	for i := range entries {
		if entries[i].Held = i < holders; !entries[i].Held {
			entries[i].Token = 0
		}
	}
	return entries, nil
}
