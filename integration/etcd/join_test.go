package etcd_test

import (
	"context"
	"fmt"
	"net"
	"sync/atomic"
	"testing"
	"time"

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
	u, err := backend.ParseURL(s.url)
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
		{"readers", backend.Shared, 2, true},
		{"permits", 300, 2, true},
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
	b, other := openBackend(t, s.url), openBackend(t, s.url)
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
	b, other := openBackend(t, s.url), openBackend(t, s.url)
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
	b, other := openBackend(t, s.url), openBackend(t, s.url)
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
		fill(t, 100, name, limit, openBackend(t, s.url))
		var read atomic.Int64
		ticket := acquire(t, s.meteredBackend(t, &read), claimWith(name, limit))
		if read.Load() > 2000 || ticket.Held != (limit != backend.Exclusive) {
			t.Errorf("with the limit %d, a new client read %d bytes, and held is %v", limit, read.Load(), ticket.Held)
		}
	}
}
