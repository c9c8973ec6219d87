package etcdbackend

import (
	"context"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/anylock/anylock/backend"
)

func (s *store) Mark(ctx context.Context, k backend.Key, n int64) (int64, error) {
	key := markKey(k)
	txn := &pb.TxnRequest{Success: []*pb.RequestOp{opGet(key)}}
	if n > 0 {
		// A value in a newer format compares higher too, and so is left alone.
		txn.Compare = []*pb.Compare{valueIs(key, pb.Compare_GREATER, encodeMark(n-1))}
		txn.Failure = []*pb.RequestOp{opPut(key, encodeMark(n), 0)}
	}
	var reply *pb.TxnResponse
	err := s.route.call(ctx, repeatable, func(ctx context.Context, l *link) (err error) {
		reply, err = l.kv.Txn(ctx, txn)
		return err
	})
	if err != nil {
		return 0, err
	}
	s.leases.term.Store(reply.GetHeader().GetRaftTerm())
	if kept := reply.Responses[0].GetResponseRange().GetKvs(); len(kept) > 0 {
		return decodeMark(kept[0])
	}
	return n, nil
}

func (s *store) Unmark(ctx context.Context, k backend.Key) error {
	return s.route.call(ctx, once, func(ctx context.Context, l *link) error {
		_, err := l.kv.DeleteRange(ctx, &pb.DeleteRangeRequest{Key: []byte(markKey(k))})
		return err
	})
}
