package etcdbackend

import (
	"context"
	"errors"
	"io"
	"math"
	"sync/atomic"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"
)

// link is a connection to one member. It is dropped, never mended, so gRPC's
// back-off between reconnections plays no part.
type link struct {
	conn    *grpc.ClientConn
	kv      pb.KVClient
	leases  pb.LeaseClient
	watcher clientv3.Watcher
	md      metadata.MD // fixed once the link is in use
	idle    chan keepAliveStream
	answers atomic.Int64 // calls that have succeeded

	ctx  context.Context
	drop context.CancelFunc // fails every call and stream on the link
}

// keepAliveStream is kept between calls, because a client with a password signs
// in again for every stream that it opens.
type keepAliveStream struct {
	pb.Lease_LeaseKeepAliveClient
	cancel context.CancelFunc
}

func newLink(ctx context.Context, conn *grpc.ClientConn) *link {
	l := &link{
		conn:   conn,
		kv:     pb.NewKVClient(conn),
		leases: pb.NewLeaseClient(conn),
		// A member that is cut off then refuses calls, instead of sitting on them.
		md:   metadata.Pairs(rpctypes.MetadataRequireLeaderKey, rpctypes.MetadataHasLeader),
		idle: make(chan keepAliveStream, 8),
	}
	l.ctx, l.drop = context.WithCancel(ctx)
	l.watcher = clientv3.NewWatchFromWatchClient(pb.NewWatchClient(conn), clientv3.NewCtxClient(l.ctx))
	return l
}

func (l *link) close() {
	l.drop()
	_ = l.watcher.Close()
	_ = l.conn.Close()
}

// run calls f with a context that has the link's metadata and ends with the link.
func (l *link) run(ctx context.Context, f func(context.Context, *link) error) error {
	ctx, cancel := context.WithCancel(metadata.NewOutgoingContext(ctx, l.md))
	defer cancel()
	defer context.AfterFunc(l.ctx, cancel)()
	return f(ctx, l)
}

// probe returns nil if the member is in touch with a majority.
func probe(ctx context.Context, l *link) error {
	_, err := l.kv.Range(ctx, &pb.RangeRequest{Key: []byte{0}, CountOnly: true})
	// The server hears from a majority first and checks the user after.
	if staleToken(err) || is(err, rpctypes.ErrPermissionDenied) {
		return nil
	}
	return err
}

func (l *link) signIn(ctx context.Context, user, password string) error {
	reply, err := pb.NewAuthClient(l.conn).Authenticate(ctx, &pb.AuthenticateRequest{Name: user, Password: password})
	if is(err, rpctypes.ErrAuthNotEnabled) {
		return nil
	}
	if err == nil {
		l.md.Set(rpctypes.TokenFieldNameGRPC, reply.Token)
	}
	return err
}

// keepAlive restarts the timers of leases. It returns those that are gone, and
// the earliest Raft term in which the member answered.
func (l *link) keepAlive(ctx context.Context, ids []int64) (gone map[int64]bool, term uint64, err error) {
	var stream keepAliveStream
	select {
	case stream = <-l.idle:
	default:
		var streamCtx context.Context
		streamCtx, stream.cancel = context.WithCancel(metadata.NewOutgoingContext(l.ctx, l.md))
		stop := context.AfterFunc(ctx, stream.cancel)
		stream.Lease_LeaseKeepAliveClient, err = l.leases.LeaseKeepAlive(streamCtx)
		if stop(); err != nil {
			stream.cancel()
			return nil, 0, err
		}
	}

	stop := context.AfterFunc(ctx, stream.cancel)
	gone, term, err = stream.exchange(ids)
	if stop() && err == nil {
		select {
		case l.idle <- stream:
			return gone, term, nil
		default:
		}
	}
	stream.cancel()
	return gone, term, err
}

func (s keepAliveStream) exchange(ids []int64) (gone map[int64]bool, term uint64, err error) {
	for _, id := range ids {
		// After io.EOF, Recv has the cause.
		if err := s.Send(&pb.LeaseKeepAliveRequest{ID: id}); err != nil && !errors.Is(err, io.EOF) {
			return nil, 0, err
		}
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
