package main

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"runtime"
	"slices"
	"sync/atomic"
	"text/tabwriter"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/backend"
)

var scaleLoads = []struct {
	name  string
	sizes []int
	run   func(*rig, context.Context, int) (string, error)
}{
	{"leases held", []int{1000, 10_000}, (*rig).hold},
	{"waiters that leave", []int{10, 100, 1000}, (*rig).drain},
	{"waiters that rejoin", []int{10, 100, 1000}, (*rig).queue},
	{"names used once", []int{10_000, 100_000}, (*rig).useOnce},
	{"flooding goroutines", []int{0, 1000, 10_000}, (*rig).flood},
}

// A rig is a fresh client whose traffic is counted.
type rig struct {
	*anylock.Client
	grace        time.Duration
	size         func() (int, error)
	dials, bytes atomic.Int64
}

// atScale prints what each load costs for one item, at several sizes.
func atScale(ctx context.Context, s store, t target) error {
	if s.size == nil {
		return nil
	}
	if err := atSizes(ctx, s, t); err != nil {
		return err
	}
	return atLimits(ctx, t.url)
}

func atSizes(ctx context.Context, s store, t target) error {
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 3, ' ', 0)
	defer table.Flush()
	for _, l := range scaleLoads {
		for _, n := range l.sizes {
			if !ofLoad.MatchString(l.name) {
				break
			}
			r := &rig{size: func() (int, error) { return s.size(ctx, t) }}
			if err := r.open(t.url); err != nil {
				return err
			}
			var result string
			err := r.once(ctx, "warm-up")
			if err == nil {
				result, err = l.run(r, ctx, n)
			}
			if err := errors.Join(err, r.Close()); err != nil {
				return fmt.Errorf("%d %s: %w", n, l.name, err)
			}
			fmt.Fprintf(table, "%d %s\t%s\n", n, l.name, result)
		}
	}
	return nil
}

func (r *rig) open(url string) error {
	u, err := backend.ParseURL(url)
	if err != nil {
		return err
	}
	u.Dial = func(ctx context.Context, network, addr string) (net.Conn, error) {
		conn, err := new(net.Dialer).DialContext(ctx, network, addr)
		if err != nil {
			return nil, err
		}
		r.dials.Add(1)
		return metered{conn, &r.bytes}, nil
	}
	b, err := backend.Open(u)
	if err != nil {
		return err
	}
	r.grace = b.Info().Grace
	r.Client, err = anylock.New(b)
	return err
}

type metered struct {
	net.Conn
	bytes *atomic.Int64
}

func (c metered) Read(b []byte) (int, error) {
	n, err := c.Conn.Read(b)
	c.bytes.Add(int64(n))
	return n, err
}

func (c metered) Write(b []byte) (int, error) {
	c.bytes.Add(int64(len(b)))
	return c.Conn.Write(b)
}

func (r *rig) once(ctx context.Context, name string) error {
	l, err := r.Lock(ctx, name)
	if err != nil {
		return err
	}
	return l.Unlock(ctx)
}

// each runs f(0) to f(n-1), width at a time, and returns the time per call.
func each(n, width int, f func(i int) error) (time.Duration, error) {
	var group errgroup.Group
	group.SetLimit(width)
	start := time.Now()
	for i := range n {
		group.Go(func() error { return f(i) })
	}
	err := group.Wait()
	return (time.Since(start) / time.Duration(n)).Round(time.Microsecond), err
}

func heap() int {
	runtime.GC()
	runtime.GC() // the first only demotes what pools hold
	var m runtime.MemStats
	runtime.ReadMemStats(&m)
	return int(m.HeapAlloc)
}

// hold keeps n leases for five TTLs.
func (r *rig) hold(ctx context.Context, n int) (string, error) {
	const ttl = 6 * time.Second
	leases := make([]anylock.Lease, n)
	before, goroutines := heap(), runtime.NumGoroutine()
	took, err := each(n, spreadWidth, func(i int) (err error) {
		leases[i], err = r.Lock(ctx, fmt.Sprint("held", i), anylock.WithTTL(ttl))
		return err
	})
	if err != nil {
		return "", err
	}
	var counts, heaps []int
	for end := time.Now().Add(5 * ttl); time.Now().Before(end) && ctx.Err() == nil; time.Sleep(ttl / 7) {
		counts, heaps = append(counts, runtime.NumGoroutine()-goroutines), append(heaps, heap()-before)
	}
	var lost atomic.Int64
	_, _ = each(n, spreadWidth, func(i int) error {
		if leases[i].Unlock(ctx) != nil {
			lost.Add(1)
		}
		return nil
	})
	if ctx.Err() != nil {
		return "", ctx.Err()
	}
	slices.Sort(counts)
	slices.Sort(heaps)
	return fmt.Sprintf("%v a Lock, %d lost, %d B a lease, %d more goroutines (at most %d), %d connections",
		took, lost.Load(), heaps[len(heaps)/2]/n, counts[len(counts)/2], slices.Max(counts), r.dials.Load()), nil
}

// drain queues n waiters on one name, and measures their hand-offs alone.
func (r *rig) drain(ctx context.Context, n int) (string, error) {
	const handOffs = 1000
	var took time.Duration
	var bytes int64
	for range handOffs / n {
		first, err := r.Lock(ctx, "drain")
		if err != nil {
			return "", err
		}
		var waiters errgroup.Group
		for range n {
			waiters.Go(func() error { return r.once(ctx, "drain") })
		}
		for entries := []anylock.Entry(nil); err == nil && len(entries) <= n; time.Sleep(20 * time.Millisecond) {
			entries, err = r.Inspect(ctx, "drain")
		}
		start, before := time.Now(), r.bytes.Load()
		if err := errors.Join(err, first.Unlock(ctx), waiters.Wait()); err != nil {
			return "", err
		}
		took, bytes = took+time.Since(start), bytes+r.bytes.Load()-before
	}
	return fmt.Sprintf("%v and %d B of traffic a hand-off", (took / handOffs).Round(time.Microsecond), bytes/handOffs), nil
}

// queue keeps n waiters on one name, each of which joins again once it has held.
func (r *rig) queue(ctx context.Context, n int) (string, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	const handOffs = 3000
	var grants atomic.Int64
	var start time.Time
	var bytes int64
	var result string
	_, err := each(n+1, n+1, func(int) error {
		for {
			l, err := r.Lock(ctx, "queue")
			if err != nil {
				cancel()
				return err
			}
			switch grants.Add(1) - int64(n) { // by then all have queued
			case 1:
				start, bytes = time.Now(), r.bytes.Load()
			case 1 + handOffs:
				result = fmt.Sprintf("%v and %d B of traffic a hand-off",
					(time.Since(start) / handOffs).Round(time.Microsecond), (r.bytes.Load()-bytes)/handOffs)
				cancel()
			}
			if err := l.Unlock(ctx); err != nil {
				return err
			}
		}
	})
	if result == "" {
		return "", err
	}
	return result, nil
}

// useOnce locks n names once each, and looks at what is left after the store's grace.
func (r *rig) useOnce(ctx context.Context, n int) (string, error) {
	time.Sleep(r.grace + time.Second)
	idle, err := r.size()
	if err != nil {
		return "", err
	}
	before := heap()
	took, err := each(n, spreadWidth, func(i int) error { return r.once(ctx, fmt.Sprint("once", i)) })
	if err != nil {
		return "", err
	}
	time.Sleep(r.grace + time.Second)
	grown := heap() - before
	size, err := r.size()
	return fmt.Sprintf("%v a name, then %+d KB of heap and %+d entries in the store", took, grown/1000, size-idle), err
}

// flood times a holder's renewals while n goroutines lock without pause.
func (r *rig) flood(ctx context.Context, n int) (string, error) {
	l, err := r.Lock(ctx, "renewed")
	if err != nil {
		return "", err
	}
	end := time.Now().Add(5 * time.Second)
	var flood errgroup.Group
	for i := range n {
		flood.Go(func() (err error) {
			for name := fmt.Sprint("flood", i); err == nil && time.Now().Before(end); {
				err = r.once(ctx, name)
			}
			return err
		})
	}
	var times []time.Duration
	for ; err == nil && (times == nil || time.Now().Before(end)); time.Sleep(20 * time.Millisecond) {
		start := time.Now()
		err = l.Renew(ctx)
		times = append(times, time.Since(start).Round(10*time.Microsecond))
	}
	slices.Sort(times)
	return fmt.Sprintf("%v a renewal, at worst %v", times[len(times)/2], slices.Max(times)), errors.Join(err, flood.Wait(), l.Unlock(ctx))
}
