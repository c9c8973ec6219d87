package backend

import "time"

// Info is what a backend declares about its store.
type Info struct {
	// Store names the store in messages, as in "redis://10.0.0.1:6379/0". It has
	// no credentials, and two backends with the same Store share their claims.
	Store string
	// Slack is how long past its TTL a dead claim can block others. It
	// includes the time that Wait takes to notice, such as a polling interval.
	Slack time.Duration
	// Grace is how long an idle name can leave traces in the store: what
	// Release stores to refuse an ID, and expired claims until they are swept.
	Grace time.Duration
	// MaxTTL is the longest TTL that the store takes, or zero for any.
	MaxTTL time.Duration
	// MaxClaims is the most holders and waiters of one name. It may be left zero if that is over 1,000.
	MaxClaims int
	// Quarantine is how long the store grants nothing after it may have forgotten a
	// claim, and so the longest that a lease is trusted without a renewal. It is zero
	// if the store has no quarantine. See [Quarantiner].
	Quarantine time.Duration
	// Caveats lists where the store falls short of the promises.
	Caveats []Caveat
}

// Caveat is a way in which a store falls short of the promises. The manual
// explains each under its value, and the conformance suite skips a case only
// for a caveat that the backend declares.
type Caveat string

const (
	// OneProcess means that the store cannot be shared between processes, and ends with its own.
	OneProcess Caveat = "one-process"
	// StoppedWriterBlocks means that a process that is stopped in the middle of a write
	// blocks every name until it goes on or dies.
	StoppedWriterBlocks Caveat = "stopped-writer-blocks"
	// NeedsPersistence means that unless the server is set to persist every write, a restart
	// forgets claims.
	NeedsPersistence Caveat = "needs-persistence"
	// LossyFailover means that a failover can forget claims that were granted.
	LossyFailover Caveat = "lossy-failover"
	// ServerClock means that claims expire by the server's wall clock, so a jump ends them early.
	ServerClock Caveat = "server-clock"
	// ApproximateOrder means that waiters are ordered by their own clocks, not by arrival.
	ApproximateOrder Caveat = "approximate-order"
	// TotalLoss means that if every node loses its data at once, the set looks new and
	// grants names that are still held.
	TotalLoss Caveat = "total-loss"
	// ElectionExtends means that a restart or a new leader gives dead claims a fresh TTL.
	ElectionExtends Caveat = "election-extends"
	// MinHoldEndsWithClient means that a minimum hold ends when its client closes or dies.
	MinHoldEndsWithClient Caveat = "min-hold-ends-with-client"
)
