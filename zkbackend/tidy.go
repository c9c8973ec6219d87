package zkbackend

import (
	"context"
	"slices"
	"time"

	"github.com/go-zookeeper/zk"
	"golang.org/x/sync/errgroup"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/backend/kit"
)

const (
	// linger is how long an idle name's node is kept, in case the name is used again.
	linger    = 2 * time.Second
	tidyEvery = 250 * time.Millisecond
	// maxTidying is the most batches of deletions in flight. Renewals wait behind them on the socket.
	maxTidying = 4
)

// idler is a name whose node is to be deleted, if that is ours and empty.
type idler struct {
	queue  *nameQueue
	parent *parent // nil if it has to be read
	err    error
}

// tidy deletes the nodes of names that have lain idle. The server would, but by default looks only
// once a minute. They go in batches, to keep up with a client that locks each name once.
func (s *store) tidy(ctx context.Context, idle time.Duration) {
	began := time.Now()
	var batches errgroup.Group
	batches.SetLimit(maxTidying)
	for batch := range slices.Chunk(s.takeIdlers(idle), maxBatch) {
		batches.Go(func() error {
			s.removeParents(ctx, batch)
			s.mu.Lock()
			defer s.mu.Unlock()
			for _, name := range batch {
				q, err := name.queue, unless(name.err, zk.ErrNoNode, zk.ErrNotEmpty, zk.ErrNoAuth)
				q.tidied = (err == nil || backend.IsPermanent(err)) && q.claims == 0 && q.used.Before(began)
			}
			return nil
		})
	}
	_ = batches.Wait()
}

// takeIdlers also forgets the names that have been tidied.
func (s *store) takeIdlers(idle time.Duration) (idlers []*idler) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, q := range s.queues {
		if q.claims == 0 && !q.tidied && time.Since(q.used) >= idle {
			idlers = append(idlers, &idler{queue: q, parent: q.parent})
			q.parent = nil
		}
		if q.claims == 0 && q.tidied && len(q.watched) == 0 {
			delete(s.queues, q.path)
		}
	}
	return idlers
}

// removeParents sets the error of each idler.
func (s *store) removeParents(ctx context.Context, idlers []*idler) {
	unread := slices.DeleteFunc(slices.Clone(idlers), func(name *idler) bool { return name.parent != nil })
	_ = kit.Each(len(unread), func(i int) error {
		existing, err := s.session.get(ctx, unread[i].queue.path)
		unread[i].parent, unread[i].err = &parent{data: existing.data}, err
		return nil
	})

	ours := slices.DeleteFunc(slices.Clone(idlers), func(name *idler) bool { return name.err != nil || !name.parent.ours() })
	if len(ours) == 0 {
		return
	}
	writes := make([]*write, len(ours))
	for i, name := range ours {
		writes[i] = newWrite("", &zk.DeleteRequest{Path: name.queue.path, Version: anyVersion})
	}
	_, err := call(ctx, s.session, func(conn *zk.Conn) (struct{}, error) {
		commit(conn, writes)
		return struct{}{}, nil
	})
	for i, name := range ours {
		name.err = err
		if err == nil {
			name.err = writes[i].err
		}
	}
}
