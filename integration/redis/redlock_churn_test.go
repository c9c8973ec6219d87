//go:build slow

package redis_test

import (
	"context"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/internal/testenv/faultnet"
)

// referee checks each grant of one name against the leases that are live and those that were.
type referee struct {
	t *testing.T

	mu            sync.Mutex
	limits        map[anylock.Lease]int
	last, lastOne anylock.Token // of any lease, and of an exclusive one
	crowds        int           // grants beside another holder
}

func (r *referee) enter(l anylock.Lease, limit int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	live := []int{limit}
	for other, limit := range r.limits {
		if other.Err() == nil {
			live = append(live, limit)
		}
	}
	if l.Err() != nil {
		return
	}
	if backend.Admitted(live) < len(live) {
		r.t.Errorf("holders with the limits %v are live together", live)
	}
	if l.Token() <= r.lastOne || limit == backend.Exclusive && l.Token() <= r.last {
		r.t.Errorf("token %d with limit %d came after %d, and the exclusive %d", l.Token(), limit, r.last, r.lastOne)
	}
	r.limits[l], r.last = limit, max(r.last, l.Token())
	if limit == backend.Exclusive {
		r.lastOne = l.Token()
	}
	r.crowds += min(len(live)-1, 1)
}

func (r *referee) leave(l anylock.Lease) {
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.limits, l)
}

// Claims of every mode contend while single links between clients and nodes stall and break.
func TestRedlockUnderChurn(t *testing.T) {
	const clients, workers, grants = 4, 3, 40
	d, storeURL := startRedlock(t, 5)
	judge := &referee{t: t, limits: map[anylock.Lease]int{}}
	ctx, cancel := context.WithTimeout(t.Context(), 4*patience)
	defer cancel()

	var working, breaking sync.WaitGroup
	var faults atomic.Int64
	for range clients {
		links := map[string]*faultnet.Link{}
		for _, n := range d.Nodes {
			links[n.Addr] = newLink(t)
		}
		breaking.Go(func() {
			for ; ctx.Err() == nil; faults.Add(1) {
				link := links[d.Nodes[rand.N(len(d.Nodes))].Addr]
				link.HoldRequests()
				time.Sleep(rand.N(40 * time.Millisecond))
				if rand.N(10) == 0 {
					link.Strand()
					time.Sleep(rand.N(40 * time.Millisecond))
					link.Deliver()
				}
				link.Heal()
			}
		})
		c := wrap(t, openBackend(t, storeURL, links))
		for range workers {
			working.Go(func() {
				for range grants {
					limit := []int{backend.Exclusive, backend.Shared, backend.Shared, 2, 2, 3, 3}[rand.N(7)]
					mode := anylock.Shared()
					if limit != backend.Shared {
						mode = anylock.Permits(limit)
					}
					l, err := c.Lock(ctx, "name", mode, anylock.WithTTL(time.Second))
					if err != nil {
						if ctx.Err() != nil {
							t.Error(err)
							return
						}
						continue // an outage as long as this short TTL
					}
					judge.enter(l, limit)
					time.Sleep(rand.N(10 * time.Millisecond))
					judge.leave(l)
					_ = l.Unlock(ctx) // it may have been lost, which the referee allows for
				}
			})
		}
	}
	working.Wait()
	cancel()
	breaking.Wait()
	if judge.crowds == 0 || judge.lastOne == 0 || faults.Load() == 0 {
		t.Errorf("the run showed nothing: %d shared grants, last exclusive token %d, %d faults", judge.crowds, judge.lastOne, faults.Load())
	}
}
