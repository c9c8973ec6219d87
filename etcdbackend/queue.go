package etcdbackend

import (
	"cmp"
	"context"
	"slices"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/internal/ordered"
)

// waitQueue is the queue of a name that this backend has waiters for. A position's Order is
// its key's create revision, and its Key the slot: what follows the queue's prefix.
type waitQueue struct {
	*ordered.View
	prefix string

	// Guarded by store.mu.
	waiters map[string]string // their IDs, by slot
}

// isAt reports whether a read found a key that was created at revision. Both anylock and
// concurrency.Mutex use keys again.
func isAt(reply *pb.ResponseOp, revision int64) bool {
	kvs := reply.GetResponseRange().GetKvs()
	return len(kvs) > 0 && kvs[0].CreateRevision == revision
}

// reads asks for c's key, and then whether each of the sample's exists.
func (c *claim) reads(sample ordered.Sample) []*pb.RequestOp {
	ops := []*pb.RequestOp{opGet(c.key())}
	for _, p := range sample.Positions {
		ops = append(ops, opStat(c.prefix+p.Key))
	}
	return ops
}

// check takes in the replies to reads, and reports whether only a listing can tell
// if the claim holds. q is nil for a holder.
func (c *claim) check(q *waitQueue, sample ordered.Sample, replies []*pb.ResponseOp) (refresh bool, err error) {
	if !c.ownedIn(replies[0]) {
		return false, backend.ErrLost
	}
	return q != nil && q.Check(sample, func(i int) bool { return isAt(replies[1+i], sample.Positions[i].Order) }), nil
}

func (s *store) enterQueue(c *claim) *waitQueue {
	s.mu.Lock()
	defer s.mu.Unlock()
	q := s.queues[c.prefix]
	if q == nil {
		q = &waitQueue{prefix: c.prefix, waiters: map[string]string{}}
		q.View = ordered.NewView(func(ctx context.Context) ([]ordered.Position, error) { return s.positions(ctx, q) }, &s.wakeups)
	}
	if !c.released {
		s.queues[c.prefix], c.queue = q, q
		q.waiters[c.slot] = c.id
		s.wakeups.Add(c.id)
		q.Add(c.position())
	}
	return q
}

func (s *store) refresh(ctx context.Context, q *waitQueue) error {
	err := q.Refresh(ctx)
	if err != nil && ctx.Err() != nil {
		return s.router.withFailure(err)
	}
	return err
}

// leaveQueue needs s.mu.
func (s *store) leaveQueue(c *claim) {
	q := c.queue
	if q == nil {
		return
	}
	c.queue = nil
	s.wakeups.Remove(c.id)
	delete(q.waiters, c.slot)
	if len(q.waiters) == 0 {
		delete(s.queues, q.prefix)
		s.idleWatch(q.prefix)
	}
}

// positions lists a queue. The view has the IDs of this backend's waiters.
func (s *store) positions(ctx context.Context, q *waitQueue) ([]ordered.Position, error) {
	reply, err := s.read(ctx, rangeOf(q.prefix))
	if err != nil {
		return nil, err
	}
	positions := make([]ordered.Position, len(reply.Kvs))
	for i, kv := range reply.Kvs {
		positions[i], err = q.decode(kv)
		if err != nil {
			return nil, err
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.noteLength(q.prefix, length{keys: int64(len(positions)), revision: reply.GetHeader().GetRevision()})
	return positions, nil
}

func (q *waitQueue) decode(kv *mvccpb.KeyValue) (ordered.Position, error) {
	e, err := decodeClaim(kv)
	return ordered.Position{Order: kv.CreateRevision, Key: string(kv.Key[len(q.prefix):]), Limit: e.Limit}, err
}

// readQueue returns the keys of one name in queue order, and what each says.
func (s *store) readQueue(ctx context.Context, prefix string) ([]*mvccpb.KeyValue, []backend.Entry, error) {
	reply, err := s.read(ctx, rangeOf(prefix))
	if err != nil {
		return nil, nil, err
	}
	entries, err := decodeQueue(reply.Kvs)
	return reply.Kvs, entries, err
}

// decodeQueue puts the keys of one name in queue order, and decodes each.
func decodeQueue(kvs []*mvccpb.KeyValue) (entries []backend.Entry, err error) {
	// They come sorted by key, which settles the order of those created together.
	slices.SortStableFunc(kvs, func(a, b *mvccpb.KeyValue) int { return cmp.Compare(a.CreateRevision, b.CreateRevision) })
	entries = make([]backend.Entry, len(kvs))
	for i, kv := range kvs {
		if entries[i], err = decodeClaim(kv); err != nil {
			return nil, err
		}
	}
	return entries, nil
}
