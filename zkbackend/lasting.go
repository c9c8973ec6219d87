package zkbackend

import (
	"context"
	"errors"
	"maps"
	"math/rand/v2"
	"path"
	"slices"
	"time"

	"github.com/go-zookeeper/zk"
	"golang.org/x/sync/semaphore"

	"github.com/anylock/anylock/backend/kit"
)

// A lasting claim's node is persistent, so only a client can delete it. Whoever wants
// its name does. For names that nobody wants again, each lasting claim has an entry in
// its namespace's index, which all the namespace's clients sweep.
const (
	sweepEvery = 2 * time.Second
	// maxSwept is the most entries that one sweep of an index looks into.
	maxSwept = 64
)

func isLasting(stat *zk.Stat) bool { return stat.EphemeralOwner == 0 }

// indexing returns the operation that enters c in the index. There is none if this client
// may create nodes only under a name's node that was made for it.
func (s *store) indexing(ctx context.Context, c *claim) ([]any, error) {
	entry := indexEntry(c.queue.path, c.id)
	err := s.createNode(ctx, path.Dir(entry), []byte(header), zk.FlagContainer)
	if errors.Is(err, zk.ErrNoAuth) {
		return nil, nil
	}
	create := &zk.CreateRequest{Path: entry, Data: encodeIndexEntry(c.queue.path), Acl: s.acl()}
	return []any{create}, unless(err, zk.ErrNodeExists)
}

// unindex deletes the entry of a claim that has gone, and the index if that was the
// last. What it fails to delete, a later sweep does.
func (s *store) unindex(ctx context.Context, dir, id string) {
	entry := indexEntry(dir, id)
	if unless(s.session.delete(ctx, entry, anyVersion), zk.ErrNoNode) == nil {
		_ = s.session.delete(ctx, path.Dir(entry), anyVersion)
	}
}

// index is what this backend knows of a namespace's index.
type index struct {
	path string
	turn *semaphore.Weighted  // held throughout a sweep, and guards the rest
	due  map[string]time.Time // by entry, when its claim can run out
}

// useIndex has the index of a queue's namespace swept from now on. It needs s.mu.
func (s *store) useIndex(dir string) {
	namespace := path.Dir(dir)
	if s.indexes[namespace] == nil {
		s.indexes[namespace] = &index{path: path.Join(namespace, indexNode), turn: semaphore.NewWeighted(1)}
	}
}

func (s *store) sweepIndexes(ctx context.Context) {
	s.mu.Lock()
	indexes := slices.Collect(maps.Values(s.indexes))
	s.mu.Unlock()
	_ = kit.Each(len(indexes), func(i int) error { return s.sweepIndex(ctx, indexes[i]) })
}

func (s *store) sweepIndex(ctx context.Context, x *index) error {
	if err := x.turn.Acquire(ctx, 1); err != nil {
		return err
	}
	defer x.turn.Release(1)
	entries, err := s.session.children(ctx, x.path)
	if err != nil {
		return err
	}
	// Shuffled, so that short-lived clients get through a long index between them.
	rand.Shuffle(len(entries), func(i, j int) { entries[i], entries[j] = entries[j], entries[i] })
	due := make(map[string]time.Time, len(entries))
	var chosen []string
	for _, entry := range entries {
		due[entry] = x.due[entry]
		if len(chosen) < maxSwept && time.Now().After(due[entry]) {
			chosen = append(chosen, entry)
		}
	}
	next := make([]time.Time, len(chosen))
	err = kit.Each(len(chosen), func(i int) (err error) {
		next[i], err = s.sweepEntry(ctx, x.path+"/"+chosen[i])
		return err
	})
	for i, entry := range chosen {
		due[entry] = next[i]
	}
	x.due = due
	return err
}

// sweepEntry evicts an entry's claim if it has expired, and otherwise returns when it will.
func (s *store) sweepEntry(ctx context.Context, entry string) (due time.Time, err error) {
	r, err := s.session.get(ctx, entry)
	if err != nil {
		return due, err
	}
	dir, id, err := decodeIndexEntry(entry, r.data)
	if err != nil {
		return due, err
	}
	nodes, err := s.nodes(ctx, dir)
	if err != nil {
		return due, err
	}
	at := slices.IndexFunc(nodes, func(n node) bool { return n.ID == id })
	if at < 0 {
		s.unindex(ctx, dir, id)
		return due, nil
	}

	n := nodes[at]
	s.mu.Lock()
	q := s.queueAt(dir) // which also has the name's node tidied away
	s.mu.Unlock()
	_, err = s.evictIfExpired(ctx, q, n)
	s.mu.Lock()
	defer s.mu.Unlock()
	return q.sightings[n.Key].expires(), err
}
