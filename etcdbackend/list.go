package etcdbackend

import (
	"bytes"
	"context"
	"iter"
	"math"
	"strings"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"
	"google.golang.org/grpc"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/backend/kit"
	"github.com/anylock/anylock/backend/queue"
)

const pageSize = 1000

func (s *store) List(ctx context.Context, f backend.Filter) iter.Seq2[backend.Entry, error] {
	namespace := namespacePrefix(f.Namespace)
	prefix := queuePrefix(f.Key)
	if f.Prefix {
		prefix = namespace + kit.Escape(f.Name, nil)
	}
	return kit.Pages(func(emit func([]backend.Entry) bool) error {
		var segment string
		var keys []*mvccpb.KeyValue // those of segment so far
		flush := func() (more bool, err error) {
			entries, err := s.describe(ctx, kit.Unescape(segment), keys)
			keys = nil
			return err == nil && emit(entries), err
		}
		for kv, err := range s.scan(ctx, prefix, true) { // or a queue that spans two pages could show two holders
			if err != nil {
				return err
			}
			next, _, queued := strings.Cut(string(kv.Key[len(namespace):]), "/")
			if !queued || next == "" {
				continue
			}
			if next != segment {
				if more, err := flush(); !more {
					return err
				}
			}
			segment, keys = next, append(keys, kv)
		}
		_, err := flush()
		return err
	})
}

// scan yields the keys under prefix. If pinned, all pages are read at one revision.
func (s *store) scan(ctx context.Context, prefix string, pinned bool) iter.Seq2[*mvccpb.KeyValue, error] {
	return kit.Pages(func(emit func([]*mvccpb.KeyValue) bool) error {
		page := rangeOf(prefix)
		page.Limit = pageSize
		for {
			reply, err := s.read(ctx, page)
			if err != nil || !emit(reply.Kvs) || !reply.More {
				return err
			}
			if pinned && page.Revision == 0 {
				page.Revision = reply.GetHeader().GetRevision()
			}
			page.Key = append(bytes.Clone(reply.Kvs[len(reply.Kvs)-1].Key), 0)
		}
	})
}

// describe turns the keys of a name into entries.
func (s *store) describe(ctx context.Context, name string, keys []*mvccpb.KeyValue) ([]backend.Entry, error) {
	entries, err := decodeQueue(keys)
	if err != nil {
		return nil, err
	}
	for i, kv := range keys {
		entries[i].Name = name
		if !entries[i].Foreign {
			entries[i].Token = kv.CreateRevision
		}
	}
	queue.MarkHolders(entries)

	// Each takes a round trip, and one after another a long queue's would outlast the call.
	return entries, kit.Each(len(keys), func(i int) (err error) {
		entries[i].Expires, err = s.expiry(ctx, keys[i].Lease)
		return err
	})
}

// expiry is right to half a second, or zero for a lease that is missing.
func (s *store) expiry(ctx context.Context, lease int64) (at time.Time, err error) {
	if lease == 0 {
		return at, nil
	}
	err = s.router.call(ctx, repeatable, func(ctx context.Context, cn *conn) error {
		reply, err := cn.leases.LeaseTimeToLive(ctx, &pb.LeaseTimeToLiveRequest{ID: lease})
		if err == nil && reply.TTL >= 0 {
			at = time.Now().Add(time.Duration(reply.TTL)*time.Second + time.Second/2)
		}
		return err
	})
	return at, err
}

func (s *store) read(ctx context.Context, r *pb.RangeRequest) (reply *pb.RangeResponse, err error) {
	err = s.router.call(ctx, repeatable, func(ctx context.Context, cn *conn) error {
		reply, err = linearized(s, repeatable, func() (*pb.RangeResponse, error) {
			// A long queue is over the 4 MiB that gRPC takes by default.
			return cn.kv.Range(ctx, r, grpc.MaxCallRecvMsgSize(math.MaxInt32))
		})
		return err
	})
	return reply, err
}
