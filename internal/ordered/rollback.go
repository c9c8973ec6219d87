package ordered

import (
	"context"
	"fmt"
	"sync/atomic"

	"github.com/anylock/anylock/backend"
)

// RollbackDetector notices a store that has gone back in time. It is for adapters whose
// tokens are the store's own count of its writes.
//
// Replies overtake each other, so a reply is held only against what had been seen
// before its request was sent: take Highest, send, and pass both to Confirm.
type RollbackDetector struct {
	unit    string
	highest atomic.Int64

	ctx    context.Context // ends, with the error as its cause, once the store has gone back
	cancel context.CancelCauseFunc
}

// NewRollbackDetector returns a detector. unit is the store's word for its count, as in "revision".
func NewRollbackDetector(unit string) *RollbackDetector {
	ctx, cancel := context.WithCancelCause(context.Background())
	return &RollbackDetector{unit: unit, ctx: ctx, cancel: cancel}
}

// Highest returns the highest count seen so far.
func (d *RollbackDetector) Highest() int64 { return d.highest.Load() }

// Observe notes the count in a reply that may be stale.
func (d *RollbackDetector) Observe(count int64) {
	for {
		highest := d.highest.Load()
		if count <= highest || d.highest.CompareAndSwap(highest, count) {
			return
		}
	}
}

// Confirm notes the count in a reply that a majority of the servers vouches for.
func (d *RollbackDetector) Confirm(before, count int64) {
	if count >= before {
		d.Observe(count)
		return
	}
	d.cancel(fmt.Errorf("%w: the store has gone back from %s %d to %d, so it was wiped or restored and its tokens would fall; raise epoch in every client's URL, and restart them",
		backend.ErrInvalid, d.unit, before, count))
}

// Context ends once the store is known to have gone back.
func (d *RollbackDetector) Context() context.Context { return d.ctx }

// Err is nil until the store is known to have gone back. It then stays, even when the
// count has caught up, since other clients may have seen a higher one.
func (d *RollbackDetector) Err() error { return context.Cause(d.ctx) }
