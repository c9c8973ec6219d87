// Package history records what happened to one name in one trial, and judges it.
// It does no I/O, and knows nothing of stores or workers.
//
// Times count from the start of the trial, on a clock that all processes share.
package history

import (
	"time"

	"github.com/anylock/anylock"
)

// History is all that the checker sees.
type History struct {
	Leases []Lease `json:"leases"`
	// Writes are in the order in which the counters took them.
	Writes []Write `json:"writes"`
	// Refusals are the requests that the store answered with "busy".
	Refusals []Refusal `json:"-"`
	Faults   []Fault   `json:"faults"`
	// End is when the recording stopped.
	End time.Duration `json:"end_ns"`
}

// Lease is one grant, as its holder saw it.
type Lease struct {
	Worker  int           `json:"worker"`
	Token   anylock.Token `json:"token"`
	Granted time.Duration `json:"granted_ns"`
	// ValidUntil is the latest that the lease reported.
	ValidUntil time.Duration `json:"valid_until_ns"`
	// Live is the last moment at which the lease said that it was held.
	Live time.Duration `json:"live_ns"`
	// Left is when the holder stopped work, to unlock or because it was told of a
	// loss. It is zero if the holder died first.
	Left time.Duration `json:"left_ns"`
}

// End is when the lease ended: at Unlock or ValidUntil, unless it claimed to be
// held after that.
func (l Lease) End() time.Duration {
	end := l.ValidUntil
	if l.Left != 0 {
		end = min(end, l.Left)
	}
	return max(end, l.Live)
}

// Write is one holder's attempt to store in both counters what it had read, plus one.
type Write struct {
	Worker int           `json:"worker"`
	Token  anylock.Token `json:"token"`
	At     time.Duration `json:"at_ns"`
	Plain  int           `json:"plain"`
	Fenced int           `json:"fenced"`
	// Refused says that the fence kept the write from its counter.
	Refused bool `json:"refused"`
}

// Refusal is a request that was answered with "busy".
type Refusal struct {
	Worker int
	Asked  time.Duration
}

// Fault is one step of a fault. From and To are equal for one that takes no time.
type Fault struct {
	What string        `json:"what"`
	From time.Duration `json:"from_ns"`
	To   time.Duration `json:"to_ns"`
}

// Between returns the part of h that touches the time from one moment to another.
func (h History) Between(from, to time.Duration) History {
	part := History{Faults: h.Faults, End: to}
	for _, l := range h.Leases {
		if l.Granted <= to && max(l.End(), l.Left) >= from {
			part.Leases = append(part.Leases, l)
		}
	}
	for _, w := range h.Writes {
		if from <= w.At && w.At <= to {
			part.Writes = append(part.Writes, w)
		}
	}
	return part
}

// WorkerName is the letter by which reports know a worker.
func WorkerName(id int) string { return string(rune('A' + id)) }
