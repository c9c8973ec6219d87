package etcd_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/internal/claimid"
)

// replace gives c a new ID, from a client that then closes.
func (s server) replace(t *testing.T, c backend.Claim) backend.Claim {
	t.Helper()
	b, id := openBackend(t, s.url), claimid.New()
	replacer, ok := b.(backend.Replacer)
	if !ok {
		t.Fatal("the backend is no Replacer")
	}
	must(t, replacer.Replace(t.Context(), c.Key, c.ID, id))
	wantError(t, replacer.Replace(t.Context(), c.Key, c.ID, claimid.New()), backend.ErrLost)
	must(t, b.Close())
	c.ID = id
	return c
}

// Close revokes every lease that the client has set aside.
func (s server) replacedOutlastsItsClient(t *testing.T) {
	b, observer := openBackend(t, s.url), open(t, s.url)
	c := newClaim("replaced", time.Minute)
	c.Owner = "an owner"
	ticket := acquire(t, b, c)
	next := s.replace(t, s.replace(t, c))
	ticket.TTL = time.Second
	_, err := b.Renew(t.Context(), ticket)
	wantError(t, err, backend.ErrLost)
	for range 2 {
		if wasLive, err := b.Release(t.Context(), c); wasLive || err != nil {
			t.Fatalf("Release of the old ID gives %v and error %v", wasLive, err)
		}
	}
	if another := acquire(t, b, newClaim("not replaced", time.Minute)); s.leaseOf(t, another.Claim) == s.leaseOf(t, next) {
		t.Fatal("the replaced claim's lease was used again")
	}
	must(t, b.Close())
	if e := inspect(t, observer, "replaced"); len(e) != 1 || e[0].ID != next.ID || e[0].Owner != c.Owner || int64(e[0].Token) != ticket.Token {
		t.Fatalf("the queue is %+v", e)
	}
	release(t, openBackend(t, s.url), next)
	lock(t, observer, "replaced")
}

// uncheckedClaimIsNotRevoked plays a client that renews without reading its key's value.
func (s server) uncheckedClaimIsNotRevoked(t *testing.T) {
	id := claimid.New()
	lease, err := s.raw.Grant(t.Context(), 10)
	must(t, err)
	_, err = s.raw.Put(t.Context(), "anylock/unchecked/"+id, "anylock/1 "+id+" 1 0 theirs", clientv3.WithLease(lease.ID))
	must(t, err)

	admin := open(t, s.url)
	err = admin.Revoke(t.Context(), "unchecked", id)
	wantError(t, err, anylock.ErrInvalid)
	if !strings.Contains(err.Error(), "--force") {
		t.Errorf("the error names no other way: %v", err)
	}
	// Its client may have put another name's key on that lease by now.
	_, err = s.raw.KeepAliveOnce(t.Context(), lease.ID)
	must(t, err)
	if e := inspect(t, admin, "unchecked"); len(e) != 1 || e[0].ID != id {
		t.Fatalf("the queue is %+v", e)
	}
	must(t, admin.ForceRelease(t.Context(), "unchecked", id))
	lock(t, admin, "unchecked")
}

// manyMarks has more marks than one page of a listing takes.
func (s server) manyMarks(t *testing.T) {
	const batches, each = 11, 100
	for i := range batches {
		puts := make([]clientv3.Op, each)
		for j := range puts {
			puts[j] = clientv3.OpPut(fmt.Sprintf("marks/%%mark:job%d-%d", i, j), "anylock/1 0000000000000007")
		}
		_, err := s.raw.Txn(t.Context()).Then(puts...).Commit()
		must(t, err)
	}
	var listed int
	names := map[string]bool{}
	for mark, err := range open(t, s.url, anylock.WithNamespace("marks")).Marks(t.Context(), "job") {
		must(t, err)
		names[mark.Name] = true
		listed++
	}
	if listed != batches*each || len(names) != listed {
		t.Fatalf("%d marks were listed, of %d names", listed, len(names))
	}
}
