package etcdbackend

import (
	"context"
	"fmt"
	"slices"
	"strings"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"

	"github.com/anylock/anylock/backend"
)

// errUnchecked is for a claim whose client would not notice another ID. Only the loss of
// its lease tells that one. But etcd cannot revoke a lease on a condition, and the client
// may at any moment unlock and use the lease for another name.
var errUnchecked = fmt.Errorf("%w: the claim is from a client of anylock's first release, which on etcd cannot be told safely that it is revoked: "+
	"stop that client, then wait for its TTL or use ForceRelease (anylock release --force)", backend.ErrInvalid)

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
		if !strings.HasPrefix(string(kv.Key), prefix+checkedSlot) {
			return errUnchecked
		}
		replaced, err := s.rewrite(ctx, kv, withID(kv.Value, newID))
		if replaced || err != nil {
			return err
		}
	}
}

// findByID returns the key of a claim that may be anyone's, or nil.
func (s *store) findByID(ctx context.Context, prefix, id string) (*mvccpb.KeyValue, error) {
	kvs, entries, err := s.readQueue(ctx, prefix)
	at := slices.IndexFunc(entries, func(e backend.Entry) bool { return !e.Foreign && e.ID == id })
	if at < 0 {
		return nil, err
	}
	return kvs[at], nil
}

// rewrite puts a key anew, and reports false if it has changed since kv was read.
func (s *store) rewrite(ctx context.Context, kv *mvccpb.KeyValue, value []byte) (bool, error) {
	key := string(kv.Key)
	put := opIf(opPut(key, value, kv.Lease), modifiedAt(key, kv.ModRevision))
	res, err := s.do(ctx, s.releases, request{ops: []*pb.RequestOp{put}, group: key})
	if err != nil {
		return false, err
	}
	return res.replies[0].GetResponseTxn().GetSucceeded(), nil
}
