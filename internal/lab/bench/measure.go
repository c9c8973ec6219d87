package bench

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/internal/lab/result"
)

// Goroutines is how many lock at once for the throughput.
const Goroutines = 32

// settle lets a waiter that has joined the queue go to sleep.
const settle = 3 * time.Millisecond

// Each measurement goes on while more says so, and takes at least one sample.

func (b *Bench) latency(ctx context.Context, more func() bool, speed *result.Speed) error {
	// The first lock connects, and may create tables.
	if err := cycle(ctx, b.mine, "latency"); err != nil {
		return err
	}
	var samples []time.Duration
	for len(samples) == 0 || more() {
		start := time.Now()
		if err := cycle(ctx, b.mine, "latency"); err != nil {
			return err
		}
		samples = append(samples, time.Since(start))
	}
	speed.Latency = spread(samples)
	return nil
}

func (b *Bench) throughput(ctx context.Context, more func() bool, speed *result.Speed) error {
	var counts [Goroutines]int
	var errs [Goroutines]error
	var all sync.WaitGroup
	start := time.Now()
	for i := range Goroutines {
		all.Go(func() {
			for name := fmt.Sprint("throughput-", i); errs[i] == nil && (counts[i] == 0 || more()); counts[i]++ {
				errs[i] = cycle(ctx, b.mine, name)
			}
		})
	}
	all.Wait()
	took := time.Since(start)
	for _, count := range counts {
		speed.Throughput += float64(count) / took.Seconds()
	}
	return cmp.Or(errs[:]...)
}

func (b *Bench) handOff(ctx context.Context, more func() bool, speed *result.Speed) error {
	var samples []time.Duration
	for len(samples) < 2 || more() {
		took, err := b.handOffOnce(ctx, "hand-off")
		if err != nil {
			return err
		}
		samples = append(samples, took)
	}
	speed.HandOff = spread(samples[1:]) // the first connects the other client
	return nil
}

func (b *Bench) handOffOnce(ctx context.Context, name string) (time.Duration, error) {
	first, err := b.mine.Lock(ctx, name)
	if err != nil {
		return 0, err
	}
	var granted time.Time
	waited := make(chan error, 1)
	go func() {
		waited <- b.other.Do(ctx, name, func(context.Context, anylock.Lease) error { granted = time.Now(); return nil })
	}()
	for queue := []anylock.Entry(nil); len(queue) < 2 && len(waited) == 0 && err == nil; time.Sleep(settle) {
		queue, err = b.mine.Inspect(ctx, name)
	}
	released := time.Now()
	err = cmp.Or(err, first.Unlock(ctx), <-waited)
	return granted.Sub(released), err
}

func cycle(ctx context.Context, client *anylock.Client, name string) error {
	l, err := client.Lock(ctx, name)
	if err != nil {
		return err
	}
	return l.Unlock(ctx)
}

func spread(samples []time.Duration) result.Spread {
	if len(samples) == 0 {
		return result.Spread{}
	}
	slices.Sort(samples)
	n := len(samples)
	return result.Spread{Median: samples[n/2], P99: samples[n*99/100], Samples: n}
}
