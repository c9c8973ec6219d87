package bench

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"strconv"
	"sync"
	"time"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/internal/lab/result"
)

// HeldLeases is how many leases are held beside the calls of a step.
const HeldLeases = 10

const (
	// tick is how often the generator starts the calls that are due.
	tick = time.Millisecond
	// maxLag is how far the generator may catch up. It drops calls that are later, which
	// would come as a burst and not as a rate.
	maxLag = 50 * time.Millisecond
	// maxCalls bounds the calls in flight, and so the memory that the generator takes.
	maxCalls = 100_000
	// maxCallers is the most goroutines with which capacity is measured.
	maxCallers = 8192
)

// overload has the steps of a plan with no rates, as multiples of the capacity.
var overload = []float64{0.25, 0.5, 1, 1.5, 2, 3, 5}

// Plan says what load to offer.
type Plan struct {
	// Rates are in calls a second. With none, they rise to five times the capacity.
	Rates []float64
	// Step is how long each rate is measured for.
	Step time.Duration
	// Deadline is that of each TryLock, and of each Unlock.
	Deadline time.Duration
}

// Offer measures the store's capacity, and then offers it each rate in turn, through one
// client. On an error it returns the steps that it had finished.
func (b *Bench) Offer(ctx context.Context, p Plan) (result.Load, error) {
	defer func() { b.used = time.Now() }()
	idle := runtime.NumGoroutine()
	load := result.Load{Deadline: p.Deadline, Capacity: b.capacity(ctx, p)}
	if load.Capacity == 0 {
		return load, errors.Join(ctx.Err(), fmt.Errorf("%w: no call succeeded within the deadline of %v", anylock.ErrUnavailable, p.Deadline))
	}
	rates := p.Rates
	if len(rates) == 0 {
		for _, multiple := range overload {
			rates = append(rates, multiple*load.Capacity)
		}
	}
	for _, rate := range rates {
		b.drain(ctx, idle)
		step, err := b.step(ctx, p, rate)
		if err := errors.Join(err, ctx.Err()); err != nil {
			return load, err
		}
		load.Steps = append(load.Steps, step)
	}
	return load, nil
}

// capacity is the best goodput of several numbers of callers, each of which waits for its
// answer. It tries them all, since a stall at a small number would pass for the top.
func (b *Bench) capacity(ctx context.Context, p Plan) (best float64) {
	for callers := Goroutines; callers <= maxCallers; callers *= 4 {
		t := newTally(p.Deadline, max(p.Step/3, p.Deadline))
		var all sync.WaitGroup
		for range callers {
			all.Go(func() {
				for ctx.Err() == nil && time.Now().Before(t.end) {
					start := time.Now()
					if !b.call(withDeadline(start.Add(p.Deadline)), start, p.Deadline, t) {
						time.Sleep(p.Deadline / 10) // or refusals would take the processor
					}
				}
			})
		}
		all.Wait()
		best = max(best, t.step().Goodput)
	}
	return best
}

// drain waits a while for the client to clean up after the last load, which would count against the next.
func (b *Bench) drain(ctx context.Context, idleGoroutines int) {
	// The load has opened connections, and each has goroutines in its driver and in the proxy.
	spare := 100 + 10*int(b.dialer.open.Load())
	end := time.Now().Add(overtime)
	for runtime.NumGoroutine() > idleGoroutines+spare && ctx.Err() == nil && time.Now().Before(end) {
		time.Sleep(10 * tick)
	}
}

// step offers one rate while it holds some leases.
func (b *Bench) step(ctx context.Context, p Plan, rate float64) (result.Step, error) {
	leases, err := b.hold()
	if err != nil {
		return result.Step{}, fmt.Errorf("before %.0f calls a second: %w", rate, err)
	}
	step := b.generate(ctx, p, rate)
	unlock := withDeadline(time.Now().Add(overtime))
	for _, l := range leases {
		if errors.Is(l.Unlock(unlock), anylock.ErrLost) {
			step.Lost++
		}
	}
	return step, nil
}

// hold takes leases whose TTL is short enough to run out within a step, and at least ten
// round trips long. If it fails, Close frees those that it took.
func (b *Bench) hold() ([]anylock.Lease, error) {
	ctx := withDeadline(time.Now().Add(overtime))
	ttl := max(2*time.Second, 20*b.delay)
	leases := make([]anylock.Lease, HeldLeases)
	for i := range leases {
		l, err := b.mine.Lock(ctx, b.freshName(), anylock.WithTTL(ttl))
		if err != nil {
			return nil, err
		}
		leases[i] = l
	}
	return leases, nil
}

// generate starts calls at rate, whether or not earlier ones have returned. The calls of one
// tick share a context, so each costs the generator only a goroutine and a name.
func (b *Bench) generate(ctx context.Context, p Plan, rate float64) result.Step {
	began := time.Now()
	t := newTally(p.Deadline, p.Step)
	var calls sync.WaitGroup
	var scheduled, goroutines, connections int
	for now := began; ctx.Err() == nil && now.Before(t.end); now = time.Now() {
		running := runtime.NumGoroutine()
		goroutines = max(goroutines, running)
		connections = max(connections, int(b.dialer.open.Load()))

		due := int(now.Sub(began).Seconds()*rate) - scheduled
		scheduled += due
		n := min(due, int(maxLag.Seconds()*rate)+1, maxCalls-running)
		if n > 0 {
			t.offered(now, n)
			start, callCtx := now, withDeadline(now.Add(p.Deadline))
			for range n {
				calls.Go(func() { b.call(callCtx, start, p.Deadline, t) })
			}
		}
		time.Sleep(tick)
	}
	calls.Wait()
	step := t.step()
	step.Target, step.Goroutines, step.Connections = rate, goroutines, connections
	return step
}

// call locks a fresh name under ctx and unlocks it, and reports whether both worked.
func (b *Bench) call(ctx context.Context, start time.Time, unlockTimeout time.Duration, t *tally) bool {
	l, err := b.mine.TryLock(ctx, b.freshName())
	latency := time.Since(start)
	if err != nil {
		t.ended(latency, err, errors.Is(err, anylock.ErrUnavailable))
		return false
	}
	unlock, cancel := context.WithTimeout(context.Background(), unlockTimeout)
	defer cancel()
	err = l.Unlock(unlock)
	t.ended(latency, err, false)
	return err == nil
}

func (b *Bench) freshName() string { return strconv.FormatInt(b.names.Add(1), 36) }

// withDeadline returns a context that only its deadline ends. An interrupt lets requests finish.
func withDeadline(deadline time.Time) context.Context {
	ctx, cancel := context.WithDeadline(context.Background(), deadline)
	_ = cancel // the deadline frees the context
	return ctx
}
