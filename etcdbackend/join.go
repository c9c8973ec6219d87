package etcdbackend

import (
	"context"
	"fmt"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/anylock/anylock/backend"
)

const (
	// A queue up to this long is as cheap to list as to sample.
	shortQueue = 64
	// maxLengths is the most long queues whose lengths are remembered.
	maxLengths = 1024
)

var errTooManyClaims = fmt.Errorf("%w: a name on etcd takes at most %d holders and waiters", backend.ErrInvalid, maxClaims)

// length is how many keys a queue had at a revision.
type length struct{ keys, revision int64 }

// atMost bounds how many keys are left of those created up to a revision, the last included.
// No transaction of anylock's creates two in one queue.
func (l length) atMost(revision int64) int64 {
	if revision < l.revision {
		return l.keys + 1
	}
	return l.keys + revision - l.revision
}

// noteLength remembers the length of a long queue, to save counting it again. It needs s.mu.
func (s *store) noteLength(prefix string, l length) {
	if l.keys <= shortQueue {
		delete(s.lengths, prefix)
		return
	}
	if len(s.lengths) >= maxLengths {
		clear(s.lengths)
	}
	s.lengths[prefix] = l
}

// arrival is what the put of a claim showed of its queue.
type arrival struct {
	length length // then or earlier; zero for a short queue that was not counted
	alike  bool   // every claim in it is anylock's, and has this one's limit
}

// join finds out whether a claim that has been stored holds, and reads as little of its
// queue as will tell. Unless the counts show that it does, the claim enters its waitQueue.
func (s *store) join(ctx context.Context, c *claim, found arrival, try bool) (err error) {
	if found.length == (length{}) {
		return s.refresh(ctx, s.enterQueue(c))
	}
	room := int64(maxClaims)
	if found.alike && c.limit != backend.Shared {
		room = min(room, int64(c.limit))
	}
	counted := found.length.revision == c.created
	if !counted && found.length.atMost(c.created) > room {
		found.length, err = s.count(ctx, c.prefix)
		if err != nil {
			return err
		}
	}
	keys := found.length.atMost(c.created)
	switch {
	case counted && keys == 1, found.alike && keys <= room:
		return nil
	case keys > maxClaims:
		return s.checkRoom(ctx, c)
	case try && c.limit != backend.Shared && found.length.revision == c.created && keys > int64(c.limit):
		return backend.ErrBusy
	}

	q := s.enterQueue(c)
	switch {
	case found.length.keys <= shortQueue, try && c.limit != backend.Shared:
		return s.refresh(ctx, q)
	case c.limit == backend.Exclusive && q.CountAhead(c.position()) == 0:
		return s.findPredecessor(ctx, q, c)
	}
	return s.lookAhead(ctx, q, c)
}

func (s *store) count(ctx context.Context, prefix string) (length, error) {
	reply, err := s.read(ctx, countOf(prefix))
	if err != nil {
		return length{}, err
	}
	l := length{keys: reply.Count, revision: reply.GetHeader().GetRevision()}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.noteLength(prefix, l)
	return l, nil
}

// checkRoom lists a queue that may be over its limit.
func (s *store) checkRoom(ctx context.Context, c *claim) error {
	q := s.enterQueue(c)
	err := s.refresh(ctx, q)
	if err == nil && q.CountAhead(c.position()) >= maxClaims {
		return errTooManyClaims
	}
	return err
}

// findPredecessor adds to the view the one claim that an exclusive waiter has to watch.
func (s *store) findPredecessor(ctx context.Context, q *waitQueue, c *claim) error {
	last := rangeOf(c.prefix)
	last.MaxCreateRevision, last.Limit = c.created-1, 1
	last.SortTarget, last.SortOrder = pb.RangeRequest_CREATE, pb.RangeRequest_DESCEND
	reply, err := s.read(ctx, last)
	if err != nil {
		return err
	}
	if len(reply.Kvs) == 0 {
		return s.refresh(ctx, q)
	}
	p, err := q.decode(reply.Kvs[0])
	if err == nil {
		q.Add(p)
	}
	return err
}

// lookAhead brings the view up to date far enough to tell whether c holds.
func (s *store) lookAhead(ctx context.Context, q *waitQueue, c *claim) error {
	sample := q.Sample(c.position())
	if len(sample.Positions) == 0 {
		return s.refresh(ctx, q)
	}
	res, err := s.do(ctx, s.waiters, request{ops: c.reads(sample)})
	if err != nil {
		return err
	}
	refresh, err := c.check(q, sample, res.replies)
	if refresh {
		return s.refresh(ctx, q)
	}
	return err
}

func countOf(prefix string) *pb.RangeRequest {
	r := rangeOf(prefix)
	r.CountOnly = true
	return r
}

// opsCountOutside counts the keys under prefix that come before those under inner, and after them.
func opsCountOutside(prefix, inner string) []*pb.RequestOp {
	before, after := countOf(prefix), countOf(prefix)
	before.RangeEnd, after.Key = []byte(inner), rangeOf(inner).RangeEnd
	return []*pb.RequestOp{opRange(before), opRange(after)}
}
