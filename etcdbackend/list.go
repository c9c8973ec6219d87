package etcdbackend

import (
	"bytes"
	"context"
	"iter"
	"math"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"
	"google.golang.org/grpc"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/backend/kit"
)

const pageSize = 1000

func (s *store) List(ctx context.Context, f backend.Filter) iter.Seq2[backend.Entry, error] {
	return func(yield func(backend.Entry, error) bool) {
		if err := s.list(ctx, f, func(e backend.Entry) bool { return yield(e, nil) }); err != nil {
			yield(backend.Entry{}, err)
		}
	}
}

func (s *store) list(ctx context.Context, f backend.Filter, yield func(backend.Entry) bool) error {
	namespace := namespacePrefix(f.Namespace)
	page := rangeOf(queuePrefix(f.Key))
	if f.Prefix {
		page = rangeOf(namespace + kit.Escape(f.Name, nil))
	}
	page.Limit = pageSize

	var segment []byte
	var queue []*mvccpb.KeyValue
	flush := func() (more bool, err error) {
		entries, err := s.describe(ctx, kit.Unescape(string(segment)), queue)
		queue = nil
		for _, e := range entries {
			if !yield(e) {
				return false, nil
			}
		}
		return err == nil, err
	}
	for {
		reply, err := s.read(ctx, page)
		if err != nil {
			return err
		}
		for _, kv := range reply.Kvs {
			next, _, queued := bytes.Cut(kv.Key[len(namespace):], []byte("/"))
			if !queued || len(next) == 0 {
				continue
			}
			if !bytes.Equal(next, segment) {
				if more, err := flush(); !more {
					return err
				}
			}
			segment, queue = next, append(queue, kv)
		}
		if !reply.More {
			_, err := flush()
			return err
		}
		// One revision for all pages, or a queue that spans two could show two holders.
		if page.Revision == 0 {
			page.Revision = reply.GetHeader().GetRevision()
		}
		page.Key = append(bytes.Clone(reply.Kvs[len(reply.Kvs)-1].Key), 0)
	}
}

// describe turns the keys of a name into entries.
func (s *store) describe(ctx context.Context, name string, queue []*mvccpb.KeyValue) ([]backend.Entry, error) {
	entries, err := decodeQueue(queue)
	if err != nil {
		return nil, err
	}
	limits := make([]int, len(entries))
	for i, e := range entries {
		limits[i] = e.Limit
	}
	holders := backend.Admitted(limits)
	for i, kv := range queue {
		e := &entries[i]
		e.Name, e.Held = name, i < holders
		if !e.Foreign && e.Held {
			e.Token = kv.CreateRevision
		}
	}

	// Each takes a round trip, and one after another a long queue's would outlast the call.
	err = kit.Each(len(queue), func(i int) (err error) {
		entries[i].Expires, err = s.expiry(ctx, queue[i].Lease)
		return err
	})
	if err != nil {
		return nil, err
	}
	return entries, nil
}

// expiry is right to half a second, or zero for a lease that is missing.
func (s *store) expiry(ctx context.Context, lease int64) (at time.Time, err error) {
	if lease == 0 {
		return at, nil
	}
	reply, err := s.timeToLive(ctx, lease)
	if err == nil && reply.TTL >= 0 {
		at = time.Now().Add(time.Duration(reply.TTL)*time.Second + time.Second/2)
	}
	return at, err
}

func (s *store) timeToLive(ctx context.Context, lease int64) (reply *pb.LeaseTimeToLiveResponse, err error) {
	err = s.route.call(ctx, repeatable, func(ctx context.Context, l *link) error {
		reply, err = l.leases.LeaseTimeToLive(ctx, &pb.LeaseTimeToLiveRequest{ID: lease})
		return err
	})
	return reply, err
}

func (s *store) read(ctx context.Context, r *pb.RangeRequest) (reply *pb.RangeResponse, err error) {
	err = s.route.call(ctx, repeatable, func(ctx context.Context, l *link) error {
		reply, err = linearized(s, repeatable, func() (*pb.RangeResponse, error) {
			// A long queue is over the 4 MiB that gRPC takes by default.
			return l.kv.Range(ctx, r, grpc.MaxCallRecvMsgSize(math.MaxInt32))
		})
		return err
	})
	return reply, err
}
