package model_test

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"testing"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/backend/kit"
	"github.com/anylock/anylock/internal/claimid"
	"github.com/anylock/anylock/internal/testenv/locktest"
)

// checkBatches takes a step on many names at once, so that requests travel together. Most names
// are free or have one exclusive claim, which some stores serve by a short path.
func checkBatches(t *testing.T, hosts []backend.Backend) {
	names, random := make([]name, 48), make([]*rand.Rand, 48)
	for i := range names {
		names[i].key = backend.Key{Namespace: "batches", Name: fmt.Sprint(i)}
		random[i] = rand.New(rand.NewPCG(1, uint64(i)))
	}
	for range 40 {
		locktest.Must(t, kit.Each(len(names), func(i int) error {
			n := &names[i]
			return errors.Join(n.step(t, hosts, random[i]), n.compare(t.Context(), hosts[0]))
		}))
	}
}

func (n *name) step(t *testing.T, hosts []backend.Backend, random *rand.Rand) error {
	if len(n.all) > 0 && random.IntN(4) > 0 {
		c := n.all[0]
		if random.IntN(8) > 0 { // or else it is released twice
			n.all = n.all[1:]
		}
		wasLive, err := c.host.Release(t.Context(), c.Claim)
		if want := n.queue.Release(c.ID, now); err != nil || wasLive != want {
			return fmt.Errorf("a release of %q gave %v, %v; want %v", n.key.Name, wasLive, fmt.Sprint(err), want)
		}
		return nil
	}

	c := &claim{host: hosts[random.IntN(4)/3]}
	c.Claim = backend.Claim{Key: n.key, ID: claimid.New(), Limit: backend.Exclusive, TTL: ttl, Try: random.IntN(2) == 0}
	if random.IntN(8) == 0 {
		c.Limit = backend.Shared
	}
	want, wantErr := n.queue.Acquire(c.Claim, 1, now)
	got, err := c.host.Acquire(t.Context(), c.Claim)
	if !errors.Is(err, wantErr) || got.Held != want.Held || got.Held && c.Limit == backend.Exclusive && got.Token <= n.token {
		return fmt.Errorf("got %+v, %v; want held=%v, %v, and a token above %d", got, fmt.Sprint(err), want.Held, fmt.Sprint(wantErr), n.token)
	}
	if err == nil {
		n.all, n.token = append(n.all, c), max(n.token, got.Token)
	}
	return nil
}
