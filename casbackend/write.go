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

var (
	errSlowCreation = errors.New("making the record took so long that its tokens may be too low")
	errJustLost     = errors.New("the store may have lost writes just before this one")
)

// request is a change to a queue. apply is called again after each conflict. A request
// without it only has the record read.
type request struct {
	caller context.Context
	apply  func(r *record, now time.Time) result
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
		Send: func(ctx context.Context, batch []request) ([]result, error) {
			ctx, cancel := context.WithTimeout(ctx, batchTimeout)
			defer cancel()
			return a.send(ctx, n, batch)
		},
		Direct: func(ctx context.Context, batch []request) ([]result, error) { return a.send(ctx, n, batch) },
	})
}

// send tries a batch until it meets no conflict.
func (a *adapter) send(ctx context.Context, n *name, batch []request) ([]result, error) {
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

	m, err := a.markers.recent(ctx)
	if err != nil {
		return nil, err
	}

	// A record from memory is proved by the write. With nothing to write, it takes a read.
	var next *record
	var results []result
	if current && (m == nil || m.since == base.stamp) {
		next, results = base.apply(m, batch)
	}
	if next == nil {
		a.markers.readAhead(nil)
		if base, err = a.refresh(ctx, n, m); err != nil {
			return nil, err
		}
		next, results = base.apply(m, batch)
	}
	if next == nil {
		return results, a.confirm(ctx, base, ErrConflict)
	}
	a.markers.readAhead(next)
	if err := a.write(ctx, n, next); err != nil {
		return nil, err
	}
	if !slices.ContainsFunc(results, func(res result) bool { return !res.certain }) {
		return results, nil
	}
	return results, a.confirm(ctx, next, errJustLost)
}

// confirm returns ifLost if the store had lost writes when it answered with r, and that was not known.
func (a *adapter) confirm(ctx context.Context, r *record, ifLost error) error {
	if a.markers == nil {
		return nil
	}
	m, err := a.markers.after(ctx, r.vouchedFrom())
	if err == nil && m.since != r.marker.since {
		return ifLost
	}
	return err
}

// apply returns the results of a batch, and the record to write, or nil if none is needed.
func (r *record) apply(m *marker, batch []request) (*record, []result) {
	results := make([]result, len(batch))
	if !slices.ContainsFunc(batch, func(req request) bool { return req.apply != nil }) {
		return nil, results
	}
	now := time.Now()
	next := r.clone(now)
	next.marker = m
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
	value := r.encode(now)
	r.version, err = a.store.Put(ctx, n.key, Write{Value: value, Version: r.version, KeepFor: keep, Holders: r.holders()})
	if err != nil {
		return err
	}
	// A Put that expects no record cannot tell if one came and went since the read, with
	// higher tokens. But that takes linger, less the time that the other's creation took, and
	// neither counts unless it took under half of linger. The wall clock counts a machine's sleep.
	if took := max(time.Since(r.asked), time.Since(r.asked.Round(0))); creates && took > linger*9/20 {
		return errSlowCreation
	}
	r.size, r.written = len(value), time.Now()
	r.answered = r.written
	a.mu.Lock()
	defer a.mu.Unlock()
	n.pacer.wrote()
	a.remember(n, r)
	return nil
}
