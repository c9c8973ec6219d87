package conformance

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/internal/claimid"
)

// soakFor is the variable that adds the soak to the suite, and gives its length.
const soakFor = "ANYLOCK_SOAK"

// soakCase has four hosts lock in every mode under random faults. No leases may overlap.
// Afterwards the hosts must do as well, and they and the store be as small, as after a warm-up.
func soakCase(d time.Duration, logf func(string, ...any)) testCase {
	return testCase{group: "Soak", name: "RandomFaults", alone: true, extra: d + watchdog, run: func(s *scene) {
		k := &soak{scene: s}
		for range 4 {
			k.hosts = append(k.hosts, s.faulty(short))
		}
		k.churn(d / 5)
		before, goodputBefore := k.rest(), k.goodput()
		grants := k.grants.Load()
		k.churn(d - d/5)
		after, goodputAfter := k.rest(), k.goodput()
		logf("%d grants, %d lost, %d faults; at rest %+v and a goodput of %d%%; after the warm-up %+v and %d%%",
			k.grants.Load(), k.losses.Load(), k.faults, after, goodputAfter, before, goodputBefore)

		s.expect(k.grants.Load() > grants, "nothing was granted after the warm-up")
		s.expect(goodputAfter >= goodputBefore*9/10, "goodput fell from %d%% to %d%%", goodputBefore, goodputAfter)
		// Drivers' pools fill as they are used, up to a size that the allowances cover.
		s.expect(after.goroutines <= before.goroutines*3/2+20, "goroutines grew from %d to %d", before.goroutines, after.goroutines)
		s.expect(after.connections <= before.connections*3/2+20, "connections grew from %d to %d", before.connections, after.connections)
		s.expect(after.heapKB <= before.heapKB*3/2+2000, "the heap grew from %d KB to %d KB", before.heapKB, after.heapKB)
	}}
}

type soak struct {
	*scene
	hosts          []*client
	wards          [3]ward
	grants, losses atomic.Int64
	faults         int
}

func (k *soak) churn(d time.Duration) {
	ctx := k.timeout(d)
	k.together(1+4*len(k.hosts), func(i int) {
		for ctx.Err() == nil {
			if i == 0 {
				k.disturb()
			} else {
				k.visit(ctx, k.hosts[i%len(k.hosts)])
			}
		}
	})
}

// goodput returns the percentage of steady calls that the worst host is granted.
func (k *soak) goodput() (percent int64) {
	percent = 100
	for _, c := range k.hosts {
		t := c.ready().offer(200, hurried)
		k.sleep(generous / 2)
		t.stop()
		percent = min(percent, 100*t.granted.Load()/t.offered.Load())
	}
	return percent
}

// disturb makes one fault, which may be longer or shorter than a TTL, and mends it. Some come
// with a flood of calls, and some with a delay.
func (k *soak) disturb() {
	k.faults++
	host := k.hosts[rand.N(len(k.hosts))]
	l := host.link
	last := func() { k.sleep(rand.N(short * 3 / 2)) }
	if rand.N(8) == 0 {
		defer host.offer(floodRate, hurried).stop()
	}
	if rand.N(4) == 0 {
		l.Delay(rand.N(short / 10))
		defer l.Delay(0)
	}
	switch n := rand.N(20); {
	case n == 0:
		k.restart()
	case n == 1:
		thaw := k.freeze()
		last()
		thaw()
	case n < 6:
		l.HoldRequests()
		last()
		l.Strand()
		k.sleep(rand.N(k.info.Grace / 2))
		l.Deliver()
	default:
		[]func(){l.Cut, l.Blackhole, l.HoldRequests, l.HoldReplies, l.Forget}[n%5]()
		last()
		l.Heal()
	}
	k.sleep(rand.N(short / 2))
}

// visit takes one lease, on a name that others want or on one never used before.
func (k *soak) visit(ctx context.Context, c *client) {
	n := rand.N(len(k.wards) + 1)
	name, w := claimid.New(), new(ward)
	if n < len(k.wards) {
		name, w = fmt.Sprint(n), &k.wards[n]
	}
	limit := []int{backend.Exclusive, backend.Exclusive, backend.Shared, 2}[rand.N(4)]
	wait := []time.Duration{0, rand.N(short), generous}[rand.N(3)]
	ctx, cancel := context.WithTimeout(ctx, rand.N(2*short))
	defer cancel()

	l, err := c.Lock(ctx, name, mode(limit), anylock.WithMaxWait(wait))
	if err != nil {
		k.expect(errors.Is(err, anylock.ErrBusy) || errors.Is(err, anylock.ErrUnavailable) || ctx.Err() != nil, "Lock: %v", err)
		k.sleep(rand.N(20 * time.Millisecond))
		return
	}
	k.grants.Add(1)
	k.must(w.enter(l, limit))
	k.sleep(rand.N(10 * time.Millisecond))
	if rand.N(300) == 0 {
		k.sleep(rand.N(2 * short))
	}
	if errors.Is(l.Unlock(ctx), anylock.ErrLost) {
		k.losses.Add(1)
	}
}

// ward checks the leases of one name. Unlike a room, it lets them end by loss.
type ward struct {
	mu              sync.Mutex
	inside          []stay
	highest, writer anylock.Token
}

type stay struct {
	anylock.Lease
	limit int
}

func (w *ward) enter(l anylock.Lease, limit int) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	// An end is final, so the leases that are live now were so when l was granted.
	w.inside = slices.DeleteFunc(w.inside, func(st stay) bool { return st.Err() != nil })
	if l.Err() != nil {
		return nil
	}
	w.inside = append(w.inside, stay{l, limit})
	var limits []int
	for _, st := range w.inside {
		limits = append(limits, st.limit)
	}
	if backend.Admitted(limits) < len(limits) {
		return fmt.Errorf("leases with the limits %v are live together", limits)
	}
	floor := w.writer
	if limit == backend.Exclusive {
		floor, w.writer = w.highest, l.Token()
	}
	w.highest = max(w.highest, l.Token())
	if l.Token() <= floor {
		return fmt.Errorf("token %d came after %d", l.Token(), floor)
	}
	return nil
}

type footprint struct{ goroutines, connections, heapKB int }

// rest waits until the store is empty, and measures the hosts.
func (k *soak) rest() (f footprint) {
	for _, c := range k.hosts {
		c.ready()
	}
	// ZooKeeper, for one, sweeps once a minute.
	k.awaitNoTraces(time.Minute + k.takeover() + k.info.Grace)
	k.sleep(2 * generous) // for requests that nobody awaits to time out, and spare connections to close
	for _, c := range k.hosts {
		f.connections += c.link.Connections()
	}
	f.goroutines = len(goroutines())
	// The proxy has buffers for each connection, even one that it has forgotten.
	k.everyLink(link.Cut)
	defer k.everyLink(link.Heal)
	k.sleep(short)
	runtime.GC()
	runtime.GC() // the first only demotes what pools hold
	var m runtime.MemStats
	runtime.ReadMemStats(&m)
	f.heapKB = int(m.HeapAlloc / 1000)
	return f
}
