package etcd_test

import (
	"fmt"
	"sync/atomic"
	"testing"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/internal/testenv/locktest"
)

func (s server) ordered() locktest.OrderedStore {
	return locktest.OrderedStore{URL: s.url, Sharers: 2, PutForeign: s.putForeign}
}

func (s server) putForeign(t *testing.T, name string) (remove func()) {
	t.Helper()
	key := "anylock/" + name + "/694d7a0c"
	_, err := s.raw.Put(t.Context(), key, "")
	must(t, err)
	return func() {
		_, err := s.raw.Delete(t.Context(), key)
		must(t, err)
	}
}

// firstJoinIsFlat has a new client for each claim, as when each is a process.
func (s server) firstJoinIsFlat(t *testing.T) {
	for _, limit := range []int{backend.Exclusive, backend.Shared, 300} {
		name := fmt.Sprint("first ", limit)
		locktest.Fill(t, 100, name, limit, openBackend(t, s.url))
		var read atomic.Int64
		ticket := acquire(t, s.ordered().MeteredBackend(t, &read), locktest.ClaimWith(name, limit))
		if read.Load() > 2000 || ticket.Held != (limit != backend.Exclusive) {
			t.Errorf("with the limit %d, a new client read %d bytes, and held is %v", limit, read.Load(), ticket.Held)
		}
	}
}
