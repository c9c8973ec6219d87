// Shards shares six shards among a fleet that is scaled up, scaled down and killed in part.
package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"maps"
	"sync"
	"time"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/membackend"
)

var shards = []string{"shard:0", "shard:1", "shard:2", "shard:3", "shard:4", "shard:5"}

// serve is what each host runs, until its client is shut down.
func serve(ctx context.Context, locks *anylock.Client) error {
	return locks.LeadShards(ctx, "workers", shards, func(ctx context.Context, _ anylock.Lease) error {
		<-ctx.Done() // Work on the shard until it must move, or its lease is lost.
		return nil
	})
}

func main() {
	f := &fleet{store: membackend.New()}
	defer f.running.Wait()

	a := f.start("a")
	f.await("one host", map[string]int{"a": 6})

	b, c := f.start("b"), f.start("c")
	f.await("scaled up", map[string]int{"a": 2, "b": 2, "c": 2})

	a.shutDown()
	f.await("scaled down", map[string]int{"b": 3, "c": 3})

	b.kill()
	f.await("one killed", map[string]int{"c": 6})
	c.shutDown()
}

// The rest plays the hosts, so that this needs no server.

type fleet struct {
	store   *membackend.Backend
	running sync.WaitGroup
}

type host struct {
	locks *anylock.Client
	link  *link
}

func (f *fleet) start(name string) host {
	h := host{link: &link{Backend: f.store}}
	h.locks = must(anylock.New(h.link, anylock.WithDefaults(anylock.WithOwner(name), anylock.WithTTL(2*time.Second))))
	f.running.Go(func() {
		if err := serve(context.Background(), h.locks); !errors.Is(err, anylock.ErrClosed) {
			log.Fatal(err)
		}
	})
	return h
}

// shutDown is what a host does on SIGTERM. Its shards pass on at once.
func (h host) shutDown() {
	if err := h.locks.Shutdown(context.Background()); err != nil {
		log.Fatal(err)
	}
}

// kill stops a host without a word to the store. Its shards pass on after their TTL.
func (h host) kill() {
	h.link.cut.Store(true)
	_ = h.locks.Close()
}

// await prints how many shards each host holds, once that is as wanted.
func (f *fleet) await(event string, want map[string]int) {
	operator := must(anylock.New(f.store))
	defer operator.Close()
	for held := map[string]int{}; ; time.Sleep(50 * time.Millisecond) {
		clear(held)
		for e, err := range operator.List(context.Background(), "shard:") {
			held[must(e, err).Owner]++
		}
		if maps.Equal(held, want) {
			fmt.Printf("%s: %v\n", event, held)
			return
		}
	}
}

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}
