package etcd_test

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"
	"google.golang.org/grpc"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/etcdbackend"
)

// putHundreds stores 100 keys under prefix, n times over.
func (s server) putHundreds(t *testing.T, n int, prefix, value string) {
	t.Helper()
	for i := range n {
		puts := make([]clientv3.Op, 100)
		for j := range puts {
			puts[j] = clientv3.OpPut(fmt.Sprintf("%s%016d%016d", prefix, i, j), value)
		}
		_, err := s.raw.Txn(t.Context()).Then(puts...).Commit()
		must(t, err)
	}
}

func (s server) tooManyClaims(t *testing.T) {
	s.putHundreds(t, 200, "anylock/full/", "")
	_, err := open(t, s.url).Lock(t.Context(), "full")
	wantError(t, err, anylock.ErrInvalid, "20000")
	reply, err := s.raw.Delete(t.Context(), "anylock/full/", clientv3.WithPrefix())
	must(t, err)
	if reply.Deleted != 20_000 {
		t.Fatalf("the refused claim left the queue at %d", reply.Deleted)
	}
}

// keysAreUsedAgain: each key that a name has had slows its queue until a compaction.
func (s server) keysAreUsedAgain(t *testing.T) {
	c, seen := open(t, s.url), map[string]bool{}
	for range 20 {
		l := lock(t, c, "again")
		found, err := keys(t.Context(), s.raw, "anylock/again/")
		must(t, err)
		seen[found[0]] = true
		must(t, l.Unlock(t.Context()))
	}
	if len(seen) != 1 {
		t.Fatalf("20 locks in turn used %d keys", len(seen))
	}
}

// bulkyQueue is over the 4 MiB that gRPC receives by default, and clientv3 lifts
// that limit only for its own calls.
func (s server) bulkyQueue(t *testing.T) {
	name := strings.Repeat("/", backend.MaxName)
	s.putHundreds(t, 30, "anylock/"+strings.Repeat("%2F", len(name))+"/", "anylock/1 0 0 0 a reader")
	for _, c := range []*anylock.Client{open(t, s.url), over(t, etcdbackend.New(s.raw))} {
		must(t, lock(t, c, name, anylock.Shared()).Unlock(t.Context()))
	}
}

// distantInspect has more claims than Inspect has time for round trips.
func (s server) distantInspect(t *testing.T) {
	const claims, roundTrip = 300, 20 * time.Millisecond
	b := openBackend(t, s.url)
	for range claims {
		acquire(t, b, newClaim("distant", time.Hour))
	}
	distant, err := clientv3.New(clientv3.Config{Endpoints: s.raw.Endpoints(), Logger: zap.NewNop(), DialOptions: []grpc.DialOption{
		grpc.WithChainUnaryInterceptor(func(ctx context.Context, method string, req, reply any, conn *grpc.ClientConn, invoke grpc.UnaryInvoker, opts ...grpc.CallOption) error {
			time.Sleep(roundTrip)
			return invoke(ctx, method, req, reply, conn, opts...)
		}),
	}})
	must(t, err)
	defer distant.Close()
	entries := inspect(t, over(t, etcdbackend.New(distant)), "distant")
	if len(entries) != claims {
		t.Fatalf("%d claims are listed as %d", claims, len(entries))
	}
	for _, e := range entries {
		if time.Until(e.Expires) < time.Hour/2 {
			t.Fatalf("a claim of an hour expires at %v", e.Expires)
		}
	}
}
