package etcdbackend

import (
	"context"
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
	// From here on the claim's fields stand still.
	first := !c.released
	c.released = true
	s.leaveQueue(c)
	s.mu.Unlock()

	var replaced bool
	switch {
	case c.created != 0:
		wasLive, replaced, err = s.remove(ctx, c.key(), c.created, c.id)
	case c.lease.id != 0:
		wasLive, err = s.undo(ctx, c)
	default: // It was never sent, and now never will be.
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	if err != nil {
		if first && c.created == 0 && c.lease.id != 0 {
			s.leases.discard(c.lease)
		}
		if first {
			time.AfterFunc(time.Until(c.lease.until())+s.Info().Slack, func() { s.forget(c.id) })
		}
		return wasLive, err
	}
	switch {
	case s.claims[c.id] != c: // Another call has seen to the lease.
	case c.created == 0: // It has none, or undo has revoked it.
	case replaced: // The key stays on it until it runs out.
	case wasLive:
		s.recycle(c)
	default:
		s.leases.discard(c.lease)
	}
	delete(s.claims, c.id)
	return wasLive, nil
}

func (s *store) forget(id string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.claims, id)
}

// remove deletes a key, unless that has since been created anew or given another ID.
func (s *store) remove(ctx context.Context, key string, created int64, id string) (removed, replaced bool, err error) {
	op := opIf(opDelete(key), createdAt(key, created),
		valueIs(key, pb.Compare_GREATER, valueStart(id)), valueIs(key, pb.Compare_LESS, append(valueStart(id), 0xff)))
	op.GetRequestTxn().Failure = []*pb.RequestOp{opStat(key)}
	res, err := s.do(ctx, s.releases, request{ops: []*pb.RequestOp{op}, group: key})
	if err != nil {
		return false, false, err
	}
	reply := res.replies[0].GetResponseTxn()
	if reply.Succeeded {
		return true, false, nil
	}
	return false, isAt(reply.Responses[0], created), nil
}

// undo removes a claim whose put may still be on its way. That fails once its
// lease is gone. Its slot is never used again.
func (s *store) undo(ctx context.Context, c *claim) (wasLive bool, err error) {
	res, err := s.do(ctx, s.releases, request{ops: []*pb.RequestOp{opDelete(c.key())}, group: c.key()})
	if err != nil {
		return false, err
	}
	return res.replies[0].GetResponseDeleteRange().GetDeleted() > 0, s.leases.revoke(ctx, c.lease)
}

// removeByID deletes a claim that may be anyone's, but no foreign entry.
func (s *store) removeByID(ctx context.Context, prefix, id string) (bool, error) {
	kv, err := s.findByID(ctx, prefix, id)
	if kv == nil {
		return false, err
	}
	removed, _, err := s.remove(ctx, string(kv.Key), kv.CreateRevision, id)
	return removed, err
}
