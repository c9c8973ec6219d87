// Package result is what a comparison found, as its JSON has it, and the rules that
// turn counts into verdicts. It does no I/O.
package result

import (
	"time"

	"github.com/anylock/anylock/internal/lab/guarantees"
	"github.com/anylock/anylock/internal/lab/history"
)

// Run is one comparison.
type Run struct {
	Seed    uint32        `json:"seed"`
	Command string        `json:"command"`
	Machine string        `json:"machine"`
	Started time.Time     `json:"started"`
	Took    time.Duration `json:"took_ns"`
	// Faults are the matrix's columns. Each store has a cell for each.
	Faults   []Fault   `json:"faults"`
	Stores   []Store   `json:"stores"`
	Controls []Control `json:"controls"`
}

// Fault describes a column.
type Fault struct {
	Name  string `json:"name"`
	Title string `json:"title,omitempty"`
}

// Store is one deployment's row.
type Store struct {
	Name  string `json:"name"`
	Title string `json:"title,omitempty"`
	// Unavailable says why the deployment could not be started or measured.
	Unavailable string `json:"unavailable,omitempty"`
	Speed       Speed  `json:"speed,omitzero"`
	Load        Load   `json:"load,omitzero"`
	Cells       []Cell `json:"cells,omitempty"`
}

// Speed is measured with no fault, and with no proxy unless a delay is added.
type Speed struct {
	// Latency is that of a Lock and its Unlock, one at a time.
	Latency Spread `json:"latency"`
	// Throughput counts those pairs a second, from many goroutines on names of their own.
	Throughput float64 `json:"locks_per_second"`
	// HandOff runs from a call of Unlock to the return of another client's Lock.
	HandOff Spread `json:"hand_off"`
}

// Spread describes a sample of times.
type Spread struct {
	Median  time.Duration `json:"median_ns"`
	P99     time.Duration `json:"p99_ns"`
	Samples int           `json:"samples"`
}

// Control is a flawed lock, and what the lab made of it.
type Control struct {
	Name  string `json:"name"`
	Title string `json:"title,omitempty"`
	// Sign is the violation that the flaw must show as.
	Sign        history.Kind `json:"sign"`
	Caught      bool         `json:"caught"`
	Unavailable string       `json:"unavailable,omitempty"`
	Cell        Cell         `json:"cell"`
}

// Cell is one deployment under one fault.
type Cell struct {
	Fault   string  `json:"fault"`
	Verdict Verdict `json:"verdict"`
	// Promise is the worst that the guarantees allow.
	Promise     guarantees.Outcome `json:"promise,omitempty"`
	Contradicts bool               `json:"contradicts"`
	// Forced says that the lab did by force what the event cannot do to this store.
	Forced bool `json:"forced,omitempty"`

	history.Counts
	// NoGrant is the longest of any trial.
	NoGrant         time.Duration `json:"no_grant_ns"`
	GrantsPerSecond float64       `json:"grants_per_second"`
	// Exercised counts the trials in which the fault took effect, between grants.
	Exercised int     `json:"trials"`
	Trials    []Trial `json:"runs,omitempty"`
}

// Trial is one run of a fault's script, on new servers.
type Trial struct {
	Story    string   `json:"story"`
	Schedule Schedule `json:"schedule"`
	// NotExercised says why the trial proves nothing.
	NotExercised string `json:"not_exercised,omitempty"`
	// Kept says that the holder still had its lease when its rivals had been refused.
	Kept bool `json:"lease_kept,omitempty"`

	history.Counts
	Grants   int           `json:"grants"`
	Span     time.Duration `json:"span_ns"`
	NoGrant  time.Duration `json:"no_grant_ns"`
	Timeline *Timeline     `json:"timeline,omitempty"`
}

// Schedule is what the seed decided for a trial.
type Schedule struct {
	// Holder is the worker that the fault is aimed at.
	Holder int `json:"holder"`
	// WarmUp is the number of writes before it.
	WarmUp int `json:"warm_up"`
	// Delay is the time from the holder's grant to the fault.
	Delay time.Duration `json:"delay_ns"`
	// Node turns the list of servers from which victims are taken.
	Node int    `json:"node"`
	Work uint32 `json:"work_seed"`
}

// Timeline is the part of a history around its violations.
type Timeline struct {
	From time.Duration `json:"from_ns"`
	history.History
	Violations []history.Violation `json:"violations"`
}
