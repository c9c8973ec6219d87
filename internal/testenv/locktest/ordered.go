package locktest

import (
	"context"
	"fmt"
	"net"
	"sync/atomic"
	"testing"
	"time"

	"github.com/anylock/anylock/backend"
)

// OrderedStore has the cases for etcd and ZooKeeper, whose clients work out who holds without reading a whole queue.
type OrderedStore struct {
	URL string
	// Sharers is how many clients can take turns at adding holders, with none of them reading the queue.
	Sharers int
	// PutForeign adds another library's entry to the queue of name.
	PutForeign func(t *testing.T, name string) (remove func())
}

// Acquire stores a claim.
func Acquire(t *testing.T, b backend.Backend, c backend.Claim) backend.Ticket {
	t.Helper()
	ticket, err := b.Acquire(t.Context(), c)
	Must(t, err)
	return ticket
}

// Release removes a claim.
func Release(t *testing.T, b backend.Backend, c backend.Claim) {
	t.Helper()
	_, err := b.Release(t.Context(), c)
	Must(t, err)
}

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

// MeteredBackend adds to read the bytes that it reads.
func (s OrderedStore) MeteredBackend(t *testing.T, read *atomic.Int64) backend.Backend {
	t.Helper()
	u, err := backend.ParseURL(s.URL)
	Must(t, err)
	u.Dial = func(ctx context.Context, network, addr string) (net.Conn, error) {
		conn, err := new(net.Dialer).DialContext(ctx, network, addr)
		if err != nil {
			return nil, err
		}
		return metered{conn, read}, nil
	}
	b, err := backend.Open(u)
	Must(t, err)
	t.Cleanup(func() { _ = b.Close() })
	return b
}

// ClaimWith returns a claim that lasts an hour.
func ClaimWith(name string, limit int) backend.Claim {
	c := NewClaim(name, time.Hour)
	c.Limit = limit
	return c
}

// Fill adds n claims to a queue, from each of the backends in turn.
func Fill(t *testing.T, n int, name string, limit int, backends ...backend.Backend) (tickets []backend.Ticket) {
	t.Helper()
	for i := range n {
		tickets = append(tickets, Acquire(t, backends[i%len(backends)], ClaimWith(name, limit)))
	}
	return tickets
}

// JoiningIsFlat has claims join one after another. The last hundred must not read the queue.
func (s OrderedStore) JoiningIsFlat(t *testing.T) {
	for _, c := range []struct {
		name           string
		limit, clients int
		hold           bool
	}{
		{"mutex", backend.Exclusive, 2, false},
		{"readers", backend.Shared, s.Sharers, true},
		{"permits", 300, s.Sharers, true},
		{"full semaphore", 80, 2, false},
	} {
		var read atomic.Int64
		var backends []backend.Backend
		for range c.clients {
			backends = append(backends, s.MeteredBackend(t, &read))
		}
		var costs [3]int64
		for i := range costs {
			read.Store(0)
			tickets := Fill(t, 100, "flat "+c.name, c.limit, backends...)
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

// JoiningSeesOtherLimits slips another client's claim in among holders that read nothing.
func (s OrderedStore) JoiningSeesOtherLimits(t *testing.T) {
	b, other := OpenBackend(t, s.URL), OpenBackend(t, s.URL)
	for _, limit := range []int{backend.Shared, 100} {
		name := fmt.Sprint("mixed ", limit)
		Fill(t, 70, name, limit, b)
		for _, smaller := range []int{backend.Exclusive, 10, 71} {
			blocker := Acquire(t, other, ClaimWith(name, smaller))
			next := Acquire(t, b, ClaimWith(name, limit))
			if next.Held {
				t.Fatalf("a claim with the limit %d passed one with %d", limit, smaller)
			}
			Release(t, other, blocker.Claim)
			Admitted(t, b, next)
			Release(t, b, next.Claim)
		}
		remove := s.PutForeign(t, name)
		next := Acquire(t, b, ClaimWith(name, limit))
		if next.Held {
			t.Fatalf("a claim with the limit %d passed a foreign one", limit)
		}
		remove()
		Admitted(t, b, next)
	}

	Fill(t, 69, "last permit", 71, b)
	if tickets := Fill(t, 3, "last permit", 71, other, b, b); !tickets[1].Held || tickets[2].Held {
		t.Fatalf("of the claims 71 and 72, held is %v and %v", tickets[1].Held, tickets[2].Held)
	}
}

// WaiterBehindAGap loses all the blockers that its client knows of, but not the one that came unseen.
func (s OrderedStore) WaiterBehindAGap(t *testing.T) {
	b, other := OpenBackend(t, s.URL), OpenBackend(t, s.URL)
	known := Fill(t, 70, "gap", backend.Exclusive, b)
	unseen, last := Acquire(t, other, ClaimWith("gap", backend.Exclusive)), Acquire(t, b, ClaimWith("gap", backend.Exclusive))
	for _, ticket := range known {
		Release(t, b, ticket.Claim)
	}
	ctx, cancel := context.WithTimeout(t.Context(), 200*time.Millisecond)
	defer cancel()
	token := b.Wait(ctx, last)
	last, err := b.Renew(t.Context(), last)
	Must(t, err)
	if token != 0 || last.Held {
		t.Fatal("a waiter passed a claim that its client had not seen")
	}
	Release(t, other, unseen.Claim)
	Admitted(t, b, last)
}

// WideSemaphoreDrains has waiters that follow each other, and no heartbeat to help them.
func (s OrderedStore) WideSemaphoreDrains(t *testing.T) {
	const permits, waiters = 70, 20
	b, other := OpenBackend(t, s.URL), OpenBackend(t, s.URL)
	held := Fill(t, permits, "drains", permits, other)
	var results []chan error
	for _, ticket := range Fill(t, waiters, "drains", permits, b) {
		result := make(chan error, 1)
		results = append(results, result)
		go func() { result <- AwaitGrant(t.Context(), b, ticket) }()
	}
	for i, result := range results {
		if len(result) > 0 {
			t.Fatalf("waiter %d returned %v without a permit", i, <-result)
		}
		Release(t, other, held[i].Claim)
		Must(t, <-result)
	}
}

// AwaitGrant returns nil if wake-ups alone bring the waiter to hold.
func AwaitGrant(ctx context.Context, b backend.Backend, ticket backend.Ticket) (err error) {
	ctx, cancel := context.WithTimeout(ctx, Generous)
	defer cancel()
	for !ticket.Held && err == nil {
		b.Wait(ctx, ticket)
		ticket, err = b.Renew(ctx, ticket)
	}
	return err
}

// Admitted fails unless wake-ups alone bring the waiter to hold.
func Admitted(t *testing.T, b backend.Backend, ticket backend.Ticket) {
	t.Helper()
	Must(t, AwaitGrant(t.Context(), b, ticket))
}
