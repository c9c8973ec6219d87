// Package etcdcas is the manual's example of an adapter: a driver for casbackend over
// etcd's transactions. To lock on etcd, use etcdbackend, which is faster and follows a
// cluster's leader.
package etcdcas

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"net"
	"strconv"
	"strings"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"
	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/backend/kit"
	"github.com/anylock/anylock/casbackend"
)

func init() { backend.Register(open, "etcdcas") }

func open(u *backend.URL) (backend.Backend, error) {
	if err := u.Allow(); err != nil {
		return nil, err
	}
	dial := func(ctx context.Context) (casbackend.Conn, error) { return connect(ctx, u) }
	return casbackend.Dial(dial, casbackend.Config{
		Name:         u.String(),
		Caveats:      []backend.Caveat{backend.ElectionExtends},
		MaxAgeLag:    time.Second,
		ScanInterval: 5 * time.Second,
	}), nil
}

// connect returns once the server has answered.
func connect(ctx context.Context, u *backend.URL) (casbackend.Conn, error) {
	// By default gRPC waits seconds before it dials again, which would cost leases.
	redial := backoff.Config{BaseDelay: 20 * time.Millisecond, Multiplier: 2, MaxDelay: 200 * time.Millisecond}
	options := []grpc.DialOption{grpc.WithConnectParams(grpc.ConnectParams{Backoff: redial, MinConnectTimeout: time.Second})}
	if u.Dial != nil {
		options = append(options, grpc.WithContextDialer(func(ctx context.Context, addr string) (net.Conn, error) {
			return u.Dial(ctx, "tcp", addr)
		}))
	}
	client, err := clientv3.New(clientv3.Config{Endpoints: u.Addrs("2379"), DialOptions: options, Logger: zap.NewNop()})
	if err != nil {
		return nil, fmt.Errorf("%w URL: %w", backend.ErrInvalid, err)
	}
	if _, err := client.MemberList(ctx); err != nil {
		return nil, errors.Join(explain(err), client.Close())
	}
	return store{client}, nil
}

// store keeps each record under NAMESPACE/KIND:NAME. Its version is its mod revision.
type store struct{ client *clientv3.Client }

func (s store) Close() { _ = s.client.Close() }

func path(key casbackend.Key) string {
	return key.Namespace + "/" + string(key.Kind) + ":" + kit.Escape(key.Name, nil)
}

func (s store) Get(ctx context.Context, key casbackend.Key) (casbackend.Record, error) {
	reply, err := s.client.Get(ctx, path(key))
	if err != nil {
		return casbackend.Record{}, explain(err)
	}
	record := casbackend.Record{Counter: reply.Header.Revision}
	if len(reply.Kvs) == 0 {
		return record, nil
	}
	kv := reply.Kvs[0]
	record.Value, record.Version = kv.Value, strconv.FormatInt(kv.ModRevision, 10)
	record.Age, err = s.age(ctx, clientv3.LeaseID(kv.Lease))
	return record, err
}

// age reads how much of a version's lease has run, since etcd shows no other clock.
func (s store) age(ctx context.Context, id clientv3.LeaseID) (time.Duration, error) {
	if id == clientv3.NoLease {
		return 0, nil
	}
	lease, err := s.client.TimeToLive(ctx, id)
	if err != nil || lease.TTL < 0 {
		return 0, explain(err)
	}
	// What is left has been rounded down to whole seconds.
	return time.Duration(lease.GrantedTTL-lease.TTL-1) * time.Second, nil
}

func (s store) Put(ctx context.Context, key casbackend.Key, w casbackend.Write) (string, error) {
	id := clientv3.NoLease
	if w.KeepFor > 0 {
		lease, err := s.client.Grant(ctx, int64(w.KeepFor/time.Second)+1)
		if err != nil {
			return "", explain(err)
		}
		id = lease.ID
	}
	revision, err := s.ifVersion(ctx, key, w.Version, clientv3.OpPut(path(key), string(w.Value), clientv3.WithLease(id)))
	return strconv.FormatInt(revision, 10), err
}

func (s store) Delete(ctx context.Context, key casbackend.Key, version string) error {
	_, err := s.ifVersion(ctx, key, version, clientv3.OpDelete(path(key)))
	return err
}

// ifVersion carries out op if the record has version, and returns the new revision.
func (s store) ifVersion(ctx context.Context, key casbackend.Key, version string, op clientv3.Op) (int64, error) {
	// The empty version gives zero, which is the mod revision of a key that does not exist.
	revision, _ := strconv.ParseInt(version, 10, 64)
	reply, err := s.client.Txn(ctx).If(clientv3.Compare(clientv3.ModRevision(path(key)), "=", revision)).Then(op).Commit()
	switch {
	case err != nil:
		return 0, explain(err)
	case !reply.Succeeded:
		return 0, casbackend.ErrConflict
	default:
		return reply.Header.Revision, nil
	}
}

func (s store) Keys(ctx context.Context, prefix casbackend.Key) iter.Seq2[casbackend.Key, error] {
	return func(yield func(casbackend.Key, error) bool) {
		reply, err := s.client.Get(ctx, path(prefix), clientv3.WithPrefix(), clientv3.WithKeysOnly())
		if err != nil {
			yield(casbackend.Key{}, explain(err))
			return
		}
		key := prefix
		key.Name = ""
		head := path(key)
		for _, kv := range reply.Kvs {
			key.Name = kit.Unescape(strings.TrimPrefix(string(kv.Key), head))
			if !yield(key, nil) {
				return
			}
		}
	}
}

func (s store) Watch(ctx context.Context, key casbackend.Key, changed func()) error {
	for news := range s.client.Watch(ctx, path(key), clientv3.WithCreatedNotify()) {
		if err := news.Err(); err != nil {
			return err
		}
		changed()
	}
	return ctx.Err()
}

// explain marks the failures that time cannot mend.
func explain(err error) error {
	switch {
	case errors.Is(err, rpctypes.ErrPermissionDenied) || errors.Is(err, rpctypes.ErrUserEmpty):
		return fmt.Errorf("%w: %w", backend.ErrDenied, err)
	case errors.Is(err, rpctypes.ErrRequestTooLarge) || errors.Is(err, rpctypes.ErrLeaseTTLTooLarge):
		return fmt.Errorf("%w: %w", backend.ErrInvalid, err)
	default:
		return err
	}
}
