package zookeeper_test

import (
	"errors"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-zookeeper/zk"
	"golang.org/x/sync/errgroup"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/internal/testenv/locktest"
)

func (s server) ordered() locktest.OrderedStore {
	return locktest.OrderedStore{URL: s.URL, Sharers: 1, PutForeign: s.putForeign}
}

func (s server) putForeign(t *testing.T, name string) (remove func()) {
	t.Helper()
	node := s.create(t, "/anylock/"+name+"/lock-", "", zk.FlagEphemeralSequential)
	return func() { must(t, s.raw.Delete(node, -1)) }
}

// followersTakeTurns has waiters that watch nothing. Among them one leaves, and one is removed by another client.
func (s server) followersTakeTurns(t *testing.T) {
	b, other := openBackend(t, s.URL), openBackend(t, s.URL)
	holder := acquire(t, other, locktest.ClaimWith("followers", backend.Exclusive))
	var holders atomic.Int32
	var waiters errgroup.Group
	tickets := locktest.Fill(t, 80, "followers", backend.Exclusive, b)
	for i, ticket := range tickets {
		waiters.Go(func() error {
			err := locktest.AwaitGrant(t.Context(), b, ticket)
			if err == nil {
				if holders.Add(1) > 1 {
					t.Errorf("waiter %d holds beside another", i)
				}
				time.Sleep(time.Millisecond)
				holders.Add(-1)
			}
			_, _ = b.Release(t.Context(), ticket.Claim)
			if (i == 40 || i == 60) && errors.Is(err, backend.ErrLost) {
				return nil
			}
			return err
		})
	}
	release(t, b, tickets[40].Claim)
	release(t, other, tickets[60].Claim)
	release(t, other, holder.Claim)
	must(t, waiters.Wait())
}
