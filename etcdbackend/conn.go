package etcdbackend

import (
	"context"
	"errors"
	"io"
	"math"
	"sync/atomic"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/grpc"
	"google.golang.org/grpc/connectivity"
	"google.golang.org/grpc/metadata"
)

// conn is a connection to one member. It is dropped, never mended, so gRPC's
// back-off between reconnections plays no part.
type conn struct {
	grpc    *grpc.ClientConn
	kv      pb.KVClient
	leases  pb.LeaseClient
	watcher clientv3.Watcher
	md      metadata.MD // fixed once the conn is in use
	idle    chan keepAliveStream
	answers atomic.Int64 // calls that have succeeded
	latency atomic.Int64 // of the last probe, or of a quicker call since

	ctx  context.Context
	drop context.CancelFunc // fails every call and stream on the conn
}

// keepAliveStream is kept between calls, because a client with a password signs
// in again for every stream that it opens.
type keepAliveStream struct {
	pb.Lease_LeaseKeepAliveClient
	cancel context.CancelFunc
}

func newConn(ctx context.Context, client *grpc.ClientConn) *conn {
	cn := &conn{
		grpc:   client,
		kv:     pb.NewKVClient(client),
		leases: pb.NewLeaseClient(client),
		// A member that is cut off then refuses calls, instead of sitting on them.
		md:   metadata.Pairs(rpctypes.MetadataRequireLeaderKey, rpctypes.MetadataHasLeader),
		idle: make(chan keepAliveStream, 2*laneDepth),
	}
	cn.ctx, cn.drop = context.WithCancel(ctx)
	cn.watcher = clientv3.NewWatchFromWatchClient(pb.NewWatchClient(client), clientv3.NewCtxClient(cn.ctx))
	return cn
}

func (cn *conn) close() {
	cn.drop()
	_ = cn.watcher.Close()
	_ = cn.grpc.Close()
}

func (cn *conn) closeWhenBroken() {
	cn.grpc.WaitForStateChange(cn.ctx, connectivity.Ready)
	cn.close()
}

func (cn *conn) noteAnswer(took time.Duration) {
	cn.answers.Add(1)
	if int64(took) < cn.latency.Load() {
		cn.latency.Store(int64(took))
	}
}

// answerTimeout is how long silence is no cause for doubt. It is longer for a member that
// is far away, or every call would have the others dialled.
func (cn *conn) answerTimeout() time.Duration {
	return min(max(probeAfter, 2*time.Duration(cn.latency.Load())), 4*probeAfter)
}

// run calls f with a context that has the conn's metadata and ends with the conn.
func (cn *conn) run(ctx context.Context, f func(context.Context, *conn) error) error {
	ctx, cancel := context.WithCancel(metadata.NewOutgoingContext(ctx, cn.md))
	defer cancel()
	defer context.AfterFunc(cn.ctx, cancel)()
	return f(ctx, cn)
}

// probe returns nil if the member is in touch with a majority.
func probe(ctx context.Context, cn *conn) error {
	_, err := cn.kv.Range(ctx, &pb.RangeRequest{Key: []byte{0}, CountOnly: true})
	// The server hears from a majority first and checks the user after.
	if staleToken(err) || is(err, rpctypes.ErrPermissionDenied) {
		return nil
	}
	return err
}

func (cn *conn) signIn(ctx context.Context, user, password string) error {
	reply, err := pb.NewAuthClient(cn.grpc).Authenticate(ctx, &pb.AuthenticateRequest{Name: user, Password: password})
	if is(err, rpctypes.ErrAuthNotEnabled) {
		return nil
	}
	if err == nil {
		cn.md.Set(rpctypes.TokenFieldNameGRPC, reply.Token)
	}
	return err
}

// keepAlive restarts the timers of leases, and calls meanwhile once it has sent them. It
// returns those that are gone, and the earliest Raft term in which the member answered.
func (cn *conn) keepAlive(ctx context.Context, ids []int64, meanwhile func() error) (gone map[int64]bool, term uint64, err error) {
	var stream keepAliveStream
	select {
	case stream = <-cn.idle:
	default:
		var streamCtx context.Context
		streamCtx, stream.cancel = context.WithCancel(metadata.NewOutgoingContext(cn.ctx, cn.md))
		stop := context.AfterFunc(ctx, stream.cancel)
		stream.Lease_LeaseKeepAliveClient, err = cn.leases.LeaseKeepAlive(streamCtx)
		stop()
		if err != nil {
			stream.cancel()
			return nil, 0, err
		}
	}

	stop := context.AfterFunc(ctx, stream.cancel)
	gone, term, err = stream.exchange(ids, meanwhile)
	if stop() && err == nil {
		select {
		case cn.idle <- stream:
			return gone, term, nil
		default:
		}
	}
	stream.cancel()
	return gone, term, err
}

func (s keepAliveStream) exchange(ids []int64, meanwhile func() error) (gone map[int64]bool, term uint64, err error) {
	for _, id := range ids {
		// After io.EOF, Recv has the cause.
		if err := s.Send(&pb.LeaseKeepAliveRequest{ID: id}); err != nil && !errors.Is(err, io.EOF) {
			return nil, 0, err
		}
	}
	if err := meanwhile(); err != nil {
		return nil, 0, err
	}
	gone, term = map[int64]bool{}, math.MaxUint64
	for range ids {
		reply, err := s.Recv()
		if err != nil {
			return nil, 0, err
		}
		if reply.TTL <= 0 {
			gone[reply.ID] = true
		}
		term = min(term, reply.GetHeader().GetRaftTerm())
	}
	return gone, term, nil
}
