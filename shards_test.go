package anylock_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/anylock/anylock"
)

// owners returns the owner of each shard, a little later.
func (w *world) owners() map[string]string {
	time.Sleep(5 * time.Second)
	owners := map[string]string{}
	for e, err := range w.rival.List(w.ctx, "shard") {
		w.is(err, nil)
		owners[e.Name] = e.Owner
	}
	return owners
}

// Only the shards that a newcomer gets, or that a leaver had, may change hands.
func TestShardsMoveNoMoreThanTheyMust(t *testing.T) {
	for seed := range uint64(8) {
		inWorld(t, func(w *world) {
			random := rand.New(rand.NewPCG(seed, 0))
			shards := make([]string, 1+random.IntN(20))
			for i := range shards {
				shards[i] = fmt.Sprint("shard", i)
			}
			leave, before := map[string]context.CancelFunc{}, map[string]string{}
			for step := range 15 {
				changed := fmt.Sprint(step)
				if len(leave) > 1 && random.IntN(3) == 0 {
					changed = slices.Sorted(maps.Keys(leave))[random.IntN(len(leave))]
					leave[changed]()
					delete(leave, changed)
				} else {
					ctx, cancel := context.WithCancel(w.ctx)
					leave[changed] = cancel
					c := w.client(w.store, anylock.WithDefaults(anylock.WithOwner(changed)))
					go func() { _ = c.LeadShards(ctx, "group", shards, untilEnded) }()
				}

				after, shares := w.owners(), map[string]int{}
				for _, shard := range shards {
					shares[after[shard]]++
					w.expect(after[shard] == before[shard] || after[shard] == changed || before[shard] == changed,
						"seed %d: %s moved from %q to %q when %s came or went", seed, shard, before[shard], after[shard], changed)
				}
				least := len(shards) / len(leave)
				for member := range leave {
					w.expect(shares[""] == 0 && least <= shares[member] && shares[member] <= least+1, "seed %d: the shares are %v", seed, shares)
				}
				before = after
			}
		})
	}
}

func TestShardWaitsForItsFunction(t *testing.T) {
	inWorld(t, func(w *world) {
		shards := []string{"shard0", "shard1"}
		finish := make(chan struct{})
		go func() {
			_ = w.c.LeadShards(w.ctx, "group", shards, func(ctx context.Context, _ anylock.Lease) error {
				<-ctx.Done()
				<-finish
				return nil
			}, anylock.WithOwner("slow"))
		}()
		w.owners()
		go func() { _ = w.rival.LeadShards(w.ctx, "group", shards, untilEnded, anylock.WithOwner("new")) }()
		time.Sleep(3 * ttl)
		w.expect(!slices.Contains(slices.Collect(maps.Values(w.owners())), "new"), "a shard moved while its function ran")
		close(finish)
		owners := w.owners()
		w.expect(len(owners) == 2 && owners["shard0"] != owners["shard1"], "the owners are %v", owners)
	})
}

func TestLeadShardsStandsAgainAndReturns(t *testing.T) {
	inWorld(t, func(w *world) {
		fail, done := make(chan error), make(chan error, 1)
		go func() {
			done <- w.c.LeadShards(w.ctx, "group", []string{"shard0", "shard1"}, func(ctx context.Context, _ anylock.Lease) error {
				select {
				case err := <-fail:
					return err
				case <-ctx.Done():
					return errors.New("interrupted")
				}
			})
		}()
		w.owners()
		w.store.SetDown(true)
		time.Sleep(3 * ttl)
		w.store.SetDown(false)
		w.expect(len(w.owners()) == 2, "the shards were not taken again")

		failure := errors.New("out of disk")
		fail <- failure
		w.is(<-done, failure)
		w.expect(len(w.owners())+w.claims("group") == 0, "a claim is left")
	})
}

func TestLeadShardsRefusals(t *testing.T) {
	inWorld(t, func(w *world) {
		w.says(w.c.LeadShards(w.ctx, "group", nil, nothing), "number of names")
		w.says(w.c.LeadShards(w.ctx, "", []string{"a"}, nothing), "invalid name")
		w.says(w.c.LeadShards(w.ctx, "a", []string{"a"}, nothing), "same name")
		w.says(w.c.LeadShards(w.ctx, "group", []string{"a"}, nothing, anylock.Shared()), "exclusive")
		w.is(w.c.LeadShards(w.timeout(time.Second), "group", []string{"a"}, untilEnded), context.DeadlineExceeded)
	})
}
