package zookeeper_test

import (
	"context"
	"errors"
	"fmt"
	"net"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-zookeeper/zk"
	"golang.org/x/sync/errgroup"

	"github.com/anylock/anylock/backend"
)

// metered counts the bytes that it reads.
type metered struct {
	net.Conn
	read *atomic.Int64
}

func (c metered) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	c.read.Add(int64(n))
	return n, err
}

func (s server) meteredBackend(t *testing.T, read *atomic.Int64) backend.Backend {
	t.Helper()
	u, err := backend.ParseURL(s.URL)
	must(t, err)
	u.Dial = func(ctx context.Context, network, addr string) (net.Conn, error) {
		conn, err := new(net.Dialer).DialContext(ctx, network, addr)
		if err != nil {
			return nil, err
		}
		return metered{conn, read}, nil
	}
	b, err := backend.Open(u)
	must(t, err)
	t.Cleanup(func() { _ = b.Close() })
	return b
}

func claimWith(name string, limit int) backend.Claim {
	c := newClaim(name, time.Hour)
	c.Limit = limit
	return c
}

// fill adds n claims to a queue, from each of the backends in turn.
func fill(t *testing.T, n int, name string, limit int, backends ...backend.Backend) (tickets []backend.Ticket) {
	t.Helper()
	for i := range n {
		tickets = append(tickets, acquire(t, backends[i%len(backends)], claimWith(name, limit)))
	}
	return tickets
}

// joiningIsFlat has claims join one after another. The last hundred must not read the queue.
func (s server) joiningIsFlat(t *testing.T) {
	for _, c := range []struct {
		name           string
		limit, clients int
		hold           bool
	}{
		{"mutex", backend.Exclusive, 2, false},
		{"readers", backend.Shared, 1, true},
		{"permits", 300, 1, true},
		{"full semaphore", 80, 2, false},
	} {
		var read atomic.Int64
		var backends []backend.Backend
		for range c.clients {
			backends = append(backends, s.meteredBackend(t, &read))
		}
		var costs [3]int64
		for i := range costs {
			read.Store(0)
			tickets := fill(t, 100, "flat "+c.name, c.limit, backends...)
			costs[i] = read.Load() / 100
			if tickets[99].Held != c.hold {
				t.Fatalf("%s: held is %v after %d claims", c.name, !c.hold, 100*(i+1))
			}
		}
		if costs[2] > 1000 {
			t.Errorf("%s: a claim read %d bytes in a queue of 150, and %d in one of 250", c.name, costs[1], costs[2])
		}
	}
}

// joiningSeesOtherLimits slips another client's claim in among holders that read nothing.
func (s server) joiningSeesOtherLimits(t *testing.T) {
	b, other := openBackend(t, s.URL), openBackend(t, s.URL)
	for _, limit := range []int{backend.Shared, 100} {
		name := fmt.Sprint("mixed ", limit)
		fill(t, 70, name, limit, b)
		for _, smaller := range []int{backend.Exclusive, 10, 71} {
			blocker := acquire(t, other, claimWith(name, smaller))
			next := acquire(t, b, claimWith(name, limit))
			if next.Held {
				t.Fatalf("a claim with the limit %d passed one with %d", limit, smaller)
			}
			release(t, other, blocker.Claim)
			admitted(t, b, next)
			release(t, b, next.Claim)
		}
		remove := s.putForeign(t, name)
		next := acquire(t, b, claimWith(name, limit))
		if next.Held {
			t.Fatalf("a claim with the limit %d passed a foreign one", limit)
		}
		remove()
		admitted(t, b, next)
	}

	fill(t, 69, "last permit", 71, b)
	if tickets := fill(t, 3, "last permit", 71, other, b, b); !tickets[1].Held || tickets[2].Held {
		t.Fatalf("of the claims 71 and 72, held is %v and %v", tickets[1].Held, tickets[2].Held)
	}
}

// waiterBehindAGap loses all the blockers that its client knows of, but not the one that came unseen.
func (s server) waiterBehindAGap(t *testing.T) {
	b, other := openBackend(t, s.URL), openBackend(t, s.URL)
	known := fill(t, 70, "gap", backend.Exclusive, b)
	unseen, last := acquire(t, other, claimWith("gap", backend.Exclusive)), acquire(t, b, claimWith("gap", backend.Exclusive))
	for _, ticket := range known {
		release(t, b, ticket.Claim)
	}
	ctx, cancel := context.WithTimeout(t.Context(), 200*time.Millisecond)
	defer cancel()
	token := b.Wait(ctx, last)
	last, err := b.Renew(t.Context(), last)
	must(t, err)
	if token != 0 || last.Held {
		t.Fatal("a waiter passed a claim that its client had not seen")
	}
	release(t, other, unseen.Claim)
	admitted(t, b, last)
}

// wideSemaphoreDrains has waiters that follow each other, and no heartbeat to help them.
func (s server) wideSemaphoreDrains(t *testing.T) {
	const permits, waiters = 70, 20
	b, other := openBackend(t, s.URL), openBackend(t, s.URL)
	held := fill(t, permits, "drains", permits, other)
	var results []chan error
	for _, ticket := range fill(t, waiters, "drains", permits, b) {
		result := make(chan error, 1)
		results = append(results, result)
		go func() { result <- awaitGrant(t.Context(), b, ticket) }()
	}
	for i, result := range results {
		if len(result) > 0 {
			t.Fatalf("waiter %d returned %v without a permit", i, <-result)
		}
		release(t, other, held[i].Claim)
		must(t, <-result)
	}
}

// awaitGrant returns nil if wake-ups alone bring the waiter to hold.
func awaitGrant(ctx context.Context, b backend.Backend, ticket backend.Ticket) (err error) {
	ctx, cancel := context.WithTimeout(ctx, generous)
	defer cancel()
	for !ticket.Held && err == nil {
		b.Wait(ctx, ticket)
		ticket, err = b.Renew(ctx, ticket)
	}
	return err
}

func admitted(t *testing.T, b backend.Backend, ticket backend.Ticket) {
	t.Helper()
	must(t, awaitGrant(t.Context(), b, ticket))
}

func (s server) putForeign(t *testing.T, name string) (remove func()) {
	t.Helper()
	node := s.create(t, "/anylock/"+name+"/lock-", "", zk.FlagEphemeralSequential)
	return func() { must(t, s.raw.Delete(node, -1)) }
}

// followersTakeTurns has waiters that watch nothing. Among them one leaves, and one is removed by another client.
func (s server) followersTakeTurns(t *testing.T) {
	b, other := openBackend(t, s.URL), openBackend(t, s.URL)
	holder := acquire(t, other, claimWith("followers", backend.Exclusive))
	var holders atomic.Int32
	var waiters errgroup.Group
	tickets := fill(t, 80, "followers", backend.Exclusive, b)
	for i, ticket := range tickets {
		waiters.Go(func() error {
			err := awaitGrant(t.Context(), b, ticket)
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
