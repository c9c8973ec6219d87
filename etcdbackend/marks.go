package etcdbackend

import (
	"cmp"
	"context"
	"iter"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/backend/kit"
)

func (s *store) Mark(ctx context.Context, k backend.Key, n int64) (int64, error) {
	// The epoch is asked for all the time and hardly ever raised, and a transaction
	// that could write goes through the log even if it does not.
	if k.Name == "" && n > 0 {
		kept, err := s.raiseMark(ctx, markKey(k), 0)
		if err != nil || kept >= n {
			return kept, err
		}
	}
	return s.raiseMark(ctx, markKey(k), n)
}

func (s *store) raiseMark(ctx context.Context, key string, n int64) (int64, error) {
	txn := &pb.TxnRequest{Success: []*pb.RequestOp{opGet(key)}}
	if n > 0 {
		// A value in a newer format compares higher too, and so is left alone.
		txn.Compare = []*pb.Compare{valueIs(key, pb.Compare_GREATER, encodeMark(n-1))}
		txn.Failure = []*pb.RequestOp{opPut(key, encodeMark(n), 0)}
	}
	var reply *pb.TxnResponse
	err := s.router.call(ctx, repeatable, func(ctx context.Context, cn *conn) (err error) {
		reply, err = linearized(s, repeatable, func() (*pb.TxnResponse, error) { return cn.kv.Txn(ctx, txn) })
		return err
	})
	if err := cmp.Or(s.rollback.Err(), err); err != nil {
		return 0, err
	}
	s.leases.term.Store(reply.GetHeader().GetRaftTerm())
	if kept := reply.Responses[0].GetResponseRange().GetKvs(); len(kept) > 0 {
		return decodeMark(kept[0])
	}
	return n, nil
}

func (s *store) Unmark(ctx context.Context, k backend.Key) error {
	return s.router.call(ctx, once, func(ctx context.Context, cn *conn) error {
		_, err := cn.kv.DeleteRange(ctx, &pb.DeleteRangeRequest{Key: []byte(markKey(k))})
		return err
	})
}

func (s *store) Marks(ctx context.Context, prefix backend.Key) iter.Seq2[backend.Mark, error] {
	epochKey := markKey(backend.Key{Namespace: prefix.Namespace})
	return kit.Pages(func(emit func([]backend.Mark) bool) error {
		for kv, err := range s.scan(ctx, markKey(prefix), false) {
			if err != nil {
				return err
			}
			name := kit.Unescape(string(kv.Key[len(epochKey):]))
			n, err := decodeMark(kv)
			if err != nil || name != "" && !emit([]backend.Mark{{Name: name, Value: n}}) {
				return err
			}
		}
		return nil
	})
}
