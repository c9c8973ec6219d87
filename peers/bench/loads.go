package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
)

const (
	spreadWidth = 64
	overtime    = 2 * time.Second
)

// A load is goroutines that lock and unlock without pause.
type load struct {
	name                string
	clients, goroutines int
	// hold, if set, is how long each holds the one name that all of them want.
	hold time.Duration
	// turns is how many times -turn it runs for.
	turns int
	// delay is added to the link, each way.
	delay time.Duration
}

var (
	solo   = load{name: "solo", clients: 1, goroutines: 1, turns: 1}
	spread = load{name: "spread", clients: 1, goroutines: spreadWidth, turns: 1}
	far    = load{name: "far", clients: 1, goroutines: spreadWidth, turns: 1, delay: 5 * time.Millisecond}
	hot    = load{name: "hot", clients: 16, goroutines: 16, turns: 3, hold: time.Millisecond}
)

// A sample is what one turn measured.
type sample struct {
	rate       float64 // grants a second
	p99, worst time.Duration
	// Of a hot name: the fewest grants that a client had, as a share of the mean, and the writes for each.
	leastShare, writes float64
}

// take connects a library, warms it up and measures one turn.
func (l load) take(ctx context.Context, lib library, t target) (_ sample, err error) {
	if l.delay > 0 {
		t, err = t.delayed(l.delay)
		if err != nil {
			return sample{}, err
		}
		defer func() { err = errors.Join(err, t.close()) }()
	}
	var clients []client
	for range l.clients {
		c, err := lib.connect(ctx, t)
		if err != nil {
			return sample{}, err
		}
		defer c.close()
		clients = append(clients, c)
	}
	if _, err := l.run(ctx, clients, *turn/4); err != nil {
		return sample{}, err
	}
	return l.run(ctx, clients, *turn*time.Duration(l.turns))
}

// run counts the grants within d. It counts the waits that end later too, since
// those of an unfair lock are the longest, but cuts them off after overtime: a
// waiter that has missed its wake-up may never return.
func (l load) run(ctx context.Context, clients []client, d time.Duration) (sample, error) {
	var grants, holders atomic.Int64
	var group errgroup.Group
	waits := make([][]time.Duration, l.goroutines)
	end, writesBefore := time.Now().Add(d), writesOf(clients)
	for i := range l.goroutines {
		waiting, cancel := context.WithDeadline(ctx, end.Add(overtime))
		defer cancel()
		c, name := clients[i%len(clients)], l.name
		if l.hold == 0 {
			name = fmt.Sprint(name, i)
		}
		group.Go(func() error {
			for asked := time.Now(); asked.Before(end); asked = time.Now() {
				unlock, err := c.lock(waiting, name)
				if err != nil && waiting.Err() != nil {
					waits[i] = append(waits[i], time.Since(asked))
					return ctx.Err()
				} else if err != nil {
					return err
				}
				if time.Now().Before(end) {
					grants.Add(1)
				}
				if l.hold > 0 {
					waits[i] = append(waits[i], time.Since(asked))
					if holders.Add(1) > 1 {
						err = errors.New("two holders")
					}
					time.Sleep(l.hold)
					holders.Add(-1)
				}
				if err := errors.Join(err, unlock(ctx), ctx.Err()); err != nil {
					return err
				}
			}
			return nil
		})
	}
	err := group.Wait()
	s := sample{rate: float64(grants.Load()) / d.Seconds()}
	if all := slices.Concat(waits...); len(all) > 0 {
		slices.Sort(all)
		s.p99, s.worst = all[len(all)*99/100], all[len(all)-1]
		least := slices.MinFunc(waits, func(a, b []time.Duration) int { return len(a) - len(b) })
		s.leastShare = float64(len(least)*len(waits)) / float64(len(all))
		s.writes = float64(writesOf(clients)-writesBefore) / float64(len(all))
	}
	return s, err
}

func writesOf(clients []client) (sum int64) {
	for _, c := range clients {
		if c.writes != nil {
			sum += c.writes.Load()
		}
	}
	return sum
}
