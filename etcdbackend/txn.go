package etcdbackend

import (
	"context"
	"errors"
	"slices"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/backend/kit"
	"github.com/anylock/anylock/internal/ordered"
)

const (
	// maxOps leaves room for nested operations under the server's default of 128.
	maxOps = 120
	// laneDepth is how many batches of a lane may be in flight.
	laneDepth = 8
)

// request is one claim's share of a transaction.
type request struct {
	ops []*pb.RequestOp
	// group keeps requests out of one transaction: see ordered.Pack.
	group string
	// keepAlive is a lease to restart along with the transaction, or zero.
	keepAlive int64
}

type result struct {
	replies  []*pb.ResponseOp
	sent     time.Time
	term     uint64
	revision int64 // the transaction's, if it wrote
	err      error
}

// job is a request with the place for its result.
type job struct {
	request
	*result
}

func (s *store) newLane(mode resend) *kit.Lane[request, result] {
	send := func(ctx context.Context, requests []request) ([]result, error) {
		results := make([]result, len(requests))
		jobs := make([]job, len(requests))
		for i, r := range requests {
			jobs[i] = job{r, &results[i]}
		}
		s.commitAll(ctx, mode, ordered.Pack(jobs, maxOps, func(j job) (int, string) { return len(j.ops), j.group }))
		return results, nil
	}
	ready := func(ctx context.Context) (context.Context, error) { return ctx, s.router.ready(ctx) }
	return kit.NewLane(kit.LaneConfig[request, result]{Max: maxOps, Depth: laneDepth, Ready: ready, Send: send, Direct: send})
}

func (s *store) do(ctx context.Context, lane *kit.Lane[request, result], r request) (result, error) {
	res, err := lane.Do(ctx, r)
	if err == nil && res.err != nil && !errors.Is(res.err, kit.ErrNotSent) {
		err = ctx.Err()
	}
	if err != nil && ctx.Err() != nil {
		err = s.router.withFailure(err)
	}
	if err != nil {
		return res, err
	}
	return res, res.err
}

func (s *store) commitAll(ctx context.Context, mode resend, txns [][]job) {
	_ = kit.Each(len(txns), func(i int) error {
		s.commit(ctx, mode, txns[i])
		return nil // each job has its own error
	})
}

// commit carries out jobs in one transaction, or one each if that is refused.
func (s *store) commit(ctx context.Context, mode resend, jobs []job) {
	err := s.router.call(ctx, mode, func(ctx context.Context, cn *conn) error { return s.exchange(ctx, cn, mode, jobs) })
	switch {
	case refused(err) && len(jobs) > 1:
		s.commitAll(ctx, mode, slices.Collect(slices.Chunk(jobs, 1)))
	case err != nil:
		for _, j := range jobs {
			j.err = err
		}
	}
}

func (s *store) exchange(ctx context.Context, cn *conn, mode resend, jobs []job) (err error) {
	var txn pb.TxnRequest
	var leases []int64
	for _, j := range jobs {
		txn.Success = append(txn.Success, j.ops...)
		if j.keepAlive != 0 {
			leases = append(leases, j.keepAlive)
		}
	}
	for {
		var reply *pb.TxnResponse
		send := func() (err error) {
			reply, err = s.send(ctx, cn, mode, &txn)
			return err
		}
		var gone map[int64]bool
		var term uint64
		sent := time.Now()
		if leases == nil {
			err = send()
		} else {
			gone, term, err = cn.keepAlive(ctx, leases, send)
		}
		if err != nil {
			return err
		}
		confirmed := reply.GetHeader().GetRaftTerm()
		s.leases.term.Store(confirmed)
		// Keep-alives bypass Raft, so a deposed leader acknowledges them too. They count only if
		// a majority has confirmed, since sent, the term in which they were taken. Which of the two
		// came first does not matter: any later leader starts every lease afresh, after sent.
		if leases != nil && term != confirmed {
			continue
		}
		replies := reply.Responses
		for _, j := range jobs {
			j.replies, replies = replies[:len(j.ops)], replies[len(j.ops):]
			j.sent, j.term, j.revision = sent, confirmed, reply.GetHeader().GetRevision()
			if gone[j.keepAlive] {
				j.err = backend.ErrLost
			}
		}
		return nil
	}
}

func (s *store) send(ctx context.Context, cn *conn, mode resend, txn *pb.TxnRequest) (*pb.TxnResponse, error) {
	needsQuorum := func(op *pb.RequestOp) bool { return !op.GetRequestRange().GetSerializable() }
	if !slices.ContainsFunc(txn.Success, needsQuorum) {
		return cn.kv.Txn(ctx, txn)
	}
	return linearized(s, mode, func() (*pb.TxnResponse, error) { return cn.kv.Txn(ctx, txn) })
}

func rangeOf(prefix string) *pb.RangeRequest {
	end := clientv3.GetPrefixRangeEnd(prefix)
	if prefix == "" {
		prefix = "\x00"
	}
	return &pb.RangeRequest{Key: []byte(prefix), RangeEnd: []byte(end)}
}

func opRange(r *pb.RangeRequest) *pb.RequestOp {
	return &pb.RequestOp{Request: &pb.RequestOp_RequestRange{RequestRange: r}}
}

func opGet(key string) *pb.RequestOp { return opRange(&pb.RangeRequest{Key: []byte(key)}) }

func opStat(key string) *pb.RequestOp {
	return opRange(&pb.RangeRequest{Key: []byte(key), KeysOnly: true})
}

func opPut(key string, value []byte, lease int64) *pb.RequestOp {
	return &pb.RequestOp{Request: &pb.RequestOp_RequestPut{RequestPut: &pb.PutRequest{Key: []byte(key), Value: value, Lease: lease}}}
}

func opDelete(key string) *pb.RequestOp {
	return &pb.RequestOp{Request: &pb.RequestOp_RequestDeleteRange{RequestDeleteRange: &pb.DeleteRangeRequest{Key: []byte(key)}}}
}

func opIf(then *pb.RequestOp, conditions ...*pb.Compare) *pb.RequestOp {
	return &pb.RequestOp{Request: &pb.RequestOp_RequestTxn{RequestTxn: &pb.TxnRequest{Compare: conditions, Success: []*pb.RequestOp{then}}}}
}

func noKeyUnder(prefix string) *pb.Compare {
	keys := rangeOf(prefix)
	return &pb.Compare{Key: keys.Key, RangeEnd: keys.RangeEnd, Target: pb.Compare_CREATE, TargetUnion: &pb.Compare_CreateRevision{}}
}

func createdAt(key string, revision int64) *pb.Compare {
	return &pb.Compare{Key: []byte(key), Target: pb.Compare_CREATE, TargetUnion: &pb.Compare_CreateRevision{CreateRevision: revision}}
}

func modifiedAt(key string, revision int64) *pb.Compare {
	return &pb.Compare{Key: []byte(key), Target: pb.Compare_MOD, TargetUnion: &pb.Compare_ModRevision{ModRevision: revision}}
}

// valueIs never holds for a key that does not exist.
func valueIs(key string, relation pb.Compare_CompareResult, value []byte) *pb.Compare {
	return &pb.Compare{Key: []byte(key), Result: relation, Target: pb.Compare_VALUE, TargetUnion: &pb.Compare_Value{Value: value}}
}
