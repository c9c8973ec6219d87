package etcdbackend

import (
	"context"
	"slices"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/anylock/anylock/backend"
)

func (s *store) Release(ctx context.Context, bc backend.Claim) (wasLive bool, err error) {
	prefix := queuePrefix(bc.Key)
	s.mu.Lock()
	c := s.claims[bc.ID]
	if c == nil || c.prefix != prefix {
		s.mu.Unlock()
		return s.removeByID(ctx, prefix, bc.ID)
	}
	// From here on the claim's fields stand still, and its lease is the first caller's.
	first := !c.released
	c.released = true
	s.leaveLine(c)
	s.mu.Unlock()

	switch {
	case c.created != 0:
		wasLive, err = s.remove(ctx, prefix, c.place)
	case c.lease.id != 0:
		wasLive, err = s.undo(ctx, c)
	default: // It was never sent, and now never will be.
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case !first || c.lease.id == 0:
	case wasLive && c.created != 0:
		s.recycle(c)
	default:
		s.leases.discard(c.lease)
	}
	if err == nil {
		delete(s.claims, c.id)
	} else if first {
		time.AfterFunc(time.Until(c.lease.until())+s.Info().Slack, func() { s.forget(c.id) })
	}
	return wasLive, err
}

func (s *store) forget(id string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.claims, id)
}

// remove deletes the key at p, unless that has since been created anew.
func (s *store) remove(ctx context.Context, prefix string, p place) (bool, error) {
	key := prefix + p.slot
	res, err := s.do(ctx, s.releases, request{ops: []*pb.RequestOp{opIf(opDelete(key), createdAt(key, p.created))}, apart: key})
	return err == nil && res.replies[0].GetResponseTxn().GetSucceeded(), err
}

// undo removes a claim whose put may still be on its way. That fails once its
// lease is gone. Its slot is never used again.
func (s *store) undo(ctx context.Context, c *claim) (wasLive bool, err error) {
	res, err := s.do(ctx, s.releases, request{ops: []*pb.RequestOp{opDelete(c.key())}})
	if err != nil {
		return false, err
	}
	return res.replies[0].GetResponseDeleteRange().GetDeleted() > 0, s.leases.revoke(ctx, c.lease)
}

// removeByID deletes a claim that may be anyone's, but no foreign entry.
func (s *store) removeByID(ctx context.Context, prefix, id string) (bool, error) {
	reply, err := s.read(ctx, rangeOf(prefix))
	if err != nil {
		return false, err
	}
	entries, err := decodeQueue(reply.Kvs)
	at := slices.IndexFunc(entries, func(e backend.Entry) bool { return !e.Foreign && e.ID == id })
	if at < 0 {
		return false, err
	}
	return s.remove(ctx, prefix, placeOf(prefix, reply.Kvs[at]))
}
