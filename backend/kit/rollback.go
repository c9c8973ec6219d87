package kit

import (
	"fmt"
	"sync"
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

	once sync.Once
	err  error // set before done is closed
	done chan struct{}
}

// NewRollbackDetector returns a detector. unit is the store's word for its count, as in "revision".
func NewRollbackDetector(unit string) *RollbackDetector {
	return &RollbackDetector{unit: unit, done: make(chan struct{})}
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
	d.once.Do(func() {
		d.err = fmt.Errorf("%w: the store has gone back from %s %d to %d, so it was wiped or restored and its tokens would fall; raise epoch in every client's URL, and restart them",
			backend.ErrInvalid, d.unit, before, count)
		close(d.done)
	})
}

// Done is closed once the store is known to have gone back.
func (d *RollbackDetector) Done() <-chan struct{} { return d.done }

// Err is nil until Done is closed. It then stays, even when the count has caught up,
// since other clients may have seen a higher one.
func (d *RollbackDetector) Err() error {
	select {
	case <-d.done:
		return d.err
	default:
		return nil
	}
}
