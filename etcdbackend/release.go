package etcdbackend

import (
	"context"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/anylock/anylock/backend"
)

func (s *store) Release(ctx context.Context, bc backend.Claim) (wasLive bool, err error) {
	key := queuePrefix(bc.Key) + bc.ID
	l, known, unsettled := s.retire(key, bc.ID)
	if !known {
		return s.removeByKey(ctx, key)
	}
	if l.id == 0 {
		return false, nil // It was never sent, and now never will be.
	}

	res, err := s.do(ctx, s.releases, request{ops: []*pb.RequestOp{opDelete(key)}})
	wasLive = err == nil && res.replies[0].GetResponseDeleteRange().GetDeleted() > 0
	switch {
	case err == nil && unsettled:
		// The put may still be on its way. It fails if its lease is gone.
		if err = s.leases.revoke(ctx, l); err == nil {
			s.forget(bc.ID)
		}
	case wasLive:
		s.leases.recycle(l)
	case !unsettled:
		s.leases.discard(l)
	}
	return wasLive, err
}

// retire ends this backend's part in a claim, and returns its lease if it has one.
// That is then the caller's alone, unless the claim's put is unsettled: such a
// claim is remembered until its lease is revoked or has run out.
func (s *store) retire(key, id string) (l lease, known, unsettled bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	c := s.claims[id]
	if c == nil || c.key() != key {
		return lease{}, false, false
	}
	unsettled = c.created == 0 && c.lease.id != 0
	if !unsettled {
		delete(s.claims, id)
	} else if !c.released {
		s.leases.discard(c.lease)
		time.AfterFunc(time.Until(c.lease.until())+s.Info().Slack, func() { s.forget(id) })
	}
	c.released = true
	s.leaveLine(c)
	return c.lease, true, unsettled
}

func (s *store) forget(id string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.claims, id)
}

// removeByKey deletes a claim that may be anyone's, but no foreign entry.
func (s *store) removeByKey(ctx context.Context, key string) (bool, error) {
	remove := opIf(opDelete(key),
		valueIs(key, pb.Compare_GREATER, []byte(family)),
		valueIs(key, pb.Compare_LESS, []byte(clientv3.GetPrefixRangeEnd(family))))
	res, err := s.do(ctx, s.releases, request{ops: []*pb.RequestOp{remove}, apart: key})
	if err != nil {
		return false, err
	}
	return res.replies[0].GetResponseTxn().GetSucceeded(), nil
}
