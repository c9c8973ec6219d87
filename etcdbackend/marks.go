package etcdbackend

import (
	"bytes"
	"cmp"
	"context"
	"iter"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/backend/kit"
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
		reply, err = linearized(s, repeatable, func() (*pb.TxnResponse, error) { return l.kv.Txn(ctx, txn) })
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
	return s.route.call(ctx, once, func(ctx context.Context, l *link) error {
		_, err := l.kv.DeleteRange(ctx, &pb.DeleteRangeRequest{Key: []byte(markKey(k))})
		return err
	})
}

func (s *store) Marks(ctx context.Context, prefix backend.Key) iter.Seq2[backend.Mark, error] {
	return func(yield func(backend.Mark, error) bool) {
		if err := s.marks(ctx, prefix, func(m backend.Mark) bool { return yield(m, nil) }); err != nil {
			yield(backend.Mark{}, err)
		}
	}
}

func (s *store) marks(ctx context.Context, prefix backend.Key, yield func(backend.Mark) bool) error {
	epochKey := markKey(backend.Key{Namespace: prefix.Namespace})
	page := rangeOf(markKey(prefix))
	page.Limit = pageSize
	for {
		reply, err := s.read(ctx, page)
		if err != nil {
			return err
		}
		for _, kv := range reply.Kvs {
			segment := kv.Key[len(epochKey):]
			if len(segment) == 0 {
				continue
			}
			n, err := decodeMark(kv)
			if err != nil {
				return err
			}
			if !yield(backend.Mark{Name: kit.Unescape(string(segment)), Value: n}) {
				return nil
			}
		}
		if !reply.More {
			return nil
		}
		page.Key = append(bytes.Clone(reply.Kvs[len(reply.Kvs)-1].Key), 0)
	}
}
