package etcdbackend

import (
	"context"
	"slices"
	"strings"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/internal/batch"
)

// Replace rewrites the ID in the claim's value. The key keeps its create revision, and
// stays on its lease, which the old ID's client then neither renews nor revokes.
func (s *store) Replace(ctx context.Context, k backend.Key, oldID, newID string) error {
	prefix := queuePrefix(k)
	for {
		kv, err := s.findByID(ctx, prefix, oldID)
		if err != nil {
			return err
		}
		if kv == nil {
			return backend.ErrLost
		}

		var replaced bool
		if strings.HasPrefix(placeOf(prefix, kv).slot, checkedSlot) {
			replaced, err = s.rewrite(ctx, kv, withID(kv.Value, newID), kv.Lease)
		} else {
			replaced, err = s.rewriteOnNewLease(ctx, kv, withID(kv.Value, newID))
		}
		if replaced || err != nil {
			return err
		}
	}
}

// findByID returns the key of a claim that may be anyone's, or nil.
func (s *store) findByID(ctx context.Context, prefix, id string) (*mvccpb.KeyValue, error) {
	reply, err := s.read(ctx, rangeOf(prefix))
	if err != nil {
		return nil, err
	}
	entries, err := decodeQueue(reply.Kvs)
	at := slices.IndexFunc(entries, func(e backend.Entry) bool { return !e.Foreign && e.ID == id })
	if at < 0 {
		return nil, err
	}
	return reply.Kvs[at], nil
}

// rewrite puts a key anew, and reports false if it has changed since kv was read.
func (s *store) rewrite(ctx context.Context, kv *mvccpb.KeyValue, value []byte, lease int64) (bool, error) {
	key := string(kv.Key)
	put := opIf(opPut(key, value, lease), modifiedAt(key, kv.ModRevision))
	res, err := s.do(ctx, s.releases, request{ops: []*pb.RequestOp{put}, apart: key})
	if err != nil {
		return false, err
	}
	return res.replies[0].GetResponseTxn().GetSucceeded(), nil
}

// rewriteOnNewLease is rewrite for a claim whose client does not read its value when it
// renews. Only the loss of its lease tells that one.
func (s *store) rewriteOnNewLease(ctx context.Context, kv *mvccpb.KeyValue, value []byte) (bool, error) {
	state, err := s.timeToLive(ctx, kv.Lease)
	if err != nil {
		return false, err
	}
	if state.TTL < 0 {
		return false, backend.ErrLost
	}
	ttl := time.Duration(state.GrantedTTL) * time.Second
	fresh, err := s.leases.grant(ctx, ttl)
	if err != nil {
		return false, err
	}

	// A client whose key has left its lease renews that lease in vain, and does not know
	// it. So the move runs to its end, even if the caller leaves.
	type outcome struct {
		moved bool
		err   error
	}
	done := make(chan outcome, 1)
	s.route.spawn(func() {
		ctx, cancel := context.WithTimeout(s.route.ctx, ttl)
		defer cancel()
		moved, err := s.takeOffLease(ctx, kv, value, fresh)
		done <- outcome{moved, err}
	})
	select {
	case o := <-done:
		return o.moved, o.err
	case <-ctx.Done():
		return false, s.route.withFailure(ctx.Err())
	case <-s.route.ctx.Done():
		return false, batch.ErrClosed
	}
}

// takeOffLease puts a key on the lease fresh, and revokes the one that it was on.
func (s *store) takeOffLease(ctx context.Context, kv *mvccpb.KeyValue, value []byte, fresh lease) (moved bool, err error) {
	key := string(kv.Key)
	put := opIf(opPut(key, value, fresh.id), modifiedAt(key, kv.ModRevision))
	// This lane sends again after a lost reply, and the read tells what came of it all.
	res, err := s.do(ctx, s.holders, request{ops: []*pb.RequestOp{put, opStat(key)}, apart: key})
	if err != nil {
		return false, err
	}
	if leaseShownBy(res.replies[1]) != fresh.id {
		s.leases.discard(fresh)
		return false, nil
	}
	if err := s.leases.revoke(ctx, lease{id: kv.Lease}); err != nil {
		return false, err
	}
	// The old lease may have been renewed since the new one was granted.
	_, err = s.do(ctx, s.holders, request{ops: []*pb.RequestOp{opStat(key)}, keepAlive: fresh.id})
	return true, err
}
