package casbackend

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/backend/kit"
	"github.com/anylock/anylock/backend/queue"
)

const (
	// linger is how long a record stays after its last write, even if it is empty. For so
	// long, a Put that is late and expects no record fails.
	linger = queue.RefusalTime
	// batchTimeout bounds a batch with its retries, and each request in the background.
	batchTimeout = 4 * time.Second
)

var errSlowCreation = errors.New("making the record took so long that its tokens may be too low")

// request is a change to a queue. apply is called again after each conflict. A request
// without it only has the record read.
type request struct {
	caller context.Context
	apply  func(r *record, now time.Time) result
}

type result struct {
	ticket  backend.Ticket
	wasLive bool
	err     error
	changed bool // the record has to be written
}

// do applies a change to the queue of key, and returns once the store has it.
func (a *adapter) do(ctx context.Context, key backend.Key, apply func(*record, time.Time) result) result {
	n, done, err := a.use(key)
	if err != nil {
		return result{err: err}
	}
	defer done()
	res, err := n.lane.Do(ctx, request{ctx, apply})
	if err != nil {
		return result{err: err}
	}
	return res
}

func (a *adapter) newLane(n *name) *kit.Lane[request, result] {
	return kit.NewLane(kit.LaneConfig[request, result]{
		Max: maxBatch,
		// Two batches that overlap conflict, so only one that seems to hang is overtaken.
		Stall: 500 * time.Millisecond,
		Send:  func(ctx context.Context, batch []request) ([]result, error) { return a.send(ctx, n, batch) },
	})
}

// send tries a batch until it meets no conflict.
func (a *adapter) send(ctx context.Context, n *name, batch []request) ([]result, error) {
	ctx, cancel := context.WithTimeout(ctx, batchTimeout)
	defer cancel()
	for conflicts := 1; ; conflicts++ {
		start := time.Now()
		results, err := a.try(ctx, n, batch)
		if err != nil {
			a.mu.Lock()
			n.current = false
			a.mu.Unlock()
		}
		if !errors.Is(err, ErrConflict) {
			return results, err
		}
		// Rivals spread out over a few times as long as a try takes.
		spread := time.Since(start)*time.Duration(min(conflicts, 4)) + 1
		if !kit.Sleep(ctx, rand.N(spread)) {
			return nil, errors.Join(err, ctx.Err())
		}
	}
}

// try applies a batch to the record, and writes that back.
func (a *adapter) try(ctx context.Context, n *name, batch []request) ([]result, error) {
	a.mu.Lock()
	base, current, gap := n.known, n.current, n.pacer.gap()
	a.mu.Unlock()
	if gap > 0 && !kit.Sleep(ctx, gap) {
		return nil, ctx.Err()
	}

	// A record from memory is proved by the write. With nothing to write, it takes a read.
	if current {
		if next, results := base.apply(batch); next != nil {
			return results, a.write(ctx, n, next)
		}
	}
	base, err := a.refresh(ctx, n)
	if err != nil {
		return nil, err
	}
	next, results := base.apply(batch)
	if next == nil {
		return results, nil
	}
	return results, a.write(ctx, n, next)
}

// apply returns the results of a batch, and the record to write, or nil if none is needed.
func (r *record) apply(batch []request) (*record, []result) {
	results := make([]result, len(batch))
	if !slices.ContainsFunc(batch, func(req request) bool { return req.apply != nil }) {
		return nil, results
	}
	next, now := r.clone(), time.Now()
	next.written = now
	for i, req := range batch {
		results[i].err = req.caller.Err()
		if results[i].err == nil && req.apply != nil {
			results[i] = req.apply(next, now)
		}
	}
	if !slices.ContainsFunc(results, func(res result) bool { return res.changed }) {
		return nil, results
	}
	return next, results
}

func (a *adapter) write(ctx context.Context, n *name, r *record) (err error) {
	now, creates := time.Now(), r.version == ""
	keep := max(r.lastExpiry().Sub(now), 0) + 2*linger
	r.version, err = a.store.Put(ctx, n.key, r.encode(now), r.version, keep)
	if err != nil {
		return err
	}
	// A Put that expects no record cannot tell if one came and went since the read, with
	// higher tokens. But that takes linger, less the time that the other's creation took, and
	// neither counts unless it took under half of linger. The wall clock counts a machine's sleep.
	if took := max(time.Since(r.asked), time.Since(r.asked.Round(0))); creates && took > linger*9/20 {
		return errSlowCreation
	}
	r.written = time.Now()
	a.mu.Lock()
	defer a.mu.Unlock()
	n.pacer.wrote()
	a.remember(n, r)
	return nil
}

// refresh reads the record of n, and remembers it.
func (a *adapter) refresh(ctx context.Context, n *name) (*record, error) {
	r, err := a.read(ctx, n.key)
	if err != nil {
		return nil, err
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	a.remember(n, r)
	return r, nil
}

// read returns the record of a queue, with what this client already knows of its claims' ages.
func (a *adapter) read(ctx context.Context, key Key) (*record, error) {
	asked := time.Now()
	stored, err := a.store.Get(ctx, key)
	if err != nil {
		return nil, err
	}
	r, err := decode(key.Key, stored, time.Now())
	if err != nil {
		return nil, err
	}
	r.asked = asked
	a.mu.Lock()
	defer a.mu.Unlock()
	if n := a.names[key.Key]; n != nil && n.known != nil {
		r.learnFrom(n.known)
	}
	return r, nil
}

// remember needs a.mu.
func (a *adapter) remember(n *name, r *record) {
	n.known, n.current = r, r.version != ""
	a.wakeWaiters(n, r)
}

// pacer has a client that writes a record again and again leave gaps. Such a client needs
// no read, so it would win every race against one that does.
type pacer struct {
	start, last time.Time // of the writes since the last gap
	writes      int
}

// A gap is an eighth of the time spent writing, up to maxGap. It comes after both of these.
const (
	pacedWrites = 32
	pacedTime   = 400 * time.Millisecond
	maxGap      = time.Second
)

// gap returns how long to wait before the next try.
func (p *pacer) gap() time.Duration {
	busy, idle := p.last.Sub(p.start), time.Since(p.last)
	due := p.writes >= pacedWrites && busy >= pacedTime
	owed := min(max(busy, pacedTime)/8, maxGap) - idle
	if due || owed <= 0 {
		*p = pacer{}
		return owed
	}
	return 0
}

func (p *pacer) wrote() {
	p.last = time.Now()
	if p.writes == 0 {
		p.start = p.last
	}
	p.writes++
}
