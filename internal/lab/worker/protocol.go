// Package worker is a process that takes a lock and adds to two counters, again
// and again. It talks to the lab in lines of JSON on its stdin and stdout.
//
// At each Point the worker waits for the lab's answer. That is how the lab aims a
// fault: it holds the answer back, and knows where the worker stands.
package worker

import (
	"time"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/internal/lab/history"
)

// Name is the name that workers lock.
const Name = "counters"

// Config is the first line that a worker reads.
type Config struct {
	ID  int
	URL string
	// Control names a flawed lock to use in place of anylock.
	Control string
	// TTL is that of most leases, and LongestTTL sizes the client's session.
	TTL, LongestTTL time.Duration
	// MaxWait bounds each wait, unless it is zero.
	MaxWait time.Duration
	// Far lists the servers that are behind a link of their own.
	Far []string
	// Origin is the Clock's reading at the start of the trial.
	Origin time.Duration
	// Seed decides how long each piece of work takes.
	Seed uint64
}

// Point is a place in a worker's round.
type Point string

// The points, in the order of a round. Only a control reaches the two gaps.
const (
	Idle      Point = "idle"       // about to lock
	LockGap   Point = "lock gap"   // between the two commands of a flawed Lock
	Reading   Point = "reading"    // reads the counters
	Working   Point = "working"    // holds; a loss ends this wait without an answer
	Checked   Point = "checked"    // has seen that it still holds, and is about to write
	Writing   Point = "writing"    // writes the counters
	UnlockGap Point = "unlock gap" // between the two commands of a flawed Unlock
)

// Report is a line from a worker. One with a Point awaits an Order with its Seq.
type Report struct {
	Point Point `json:",omitempty"`
	Seq   int   `json:",omitempty"`
	// Token goes with Reading and Writing, and Counters with Writing.
	Token    anylock.Token `json:",omitempty"`
	Counters Counters      `json:",omitzero"`

	// Lease is a new lease, or news of the last one.
	Lease   *history.Lease   `json:",omitempty"`
	Refusal *history.Refusal `json:",omitempty"`
	// Failure is an error of Lock's, other than busy.
	Failure string `json:",omitempty"`
	// Link confirms a change, and says whether the one before had held traffic back.
	Link     LinkChange `json:",omitempty"`
	HeldBack bool       `json:",omitempty"`
}

// Order is a line to a worker: an answer, or a change to its link.
type Order struct {
	Seq int `json:",omitempty"`
	// TTL, in the answer to Idle, is for the next lease alone.
	TTL      time.Duration `json:",omitempty"`
	Counters Counters      `json:",omitzero"`
	Link     LinkChange    `json:",omitempty"`
}

// Counters are the values of the two counters.
type Counters struct{ Plain, Fenced int }

// LinkChange is a change to the network between a worker and the store.
type LinkChange string

// The changes are the methods of faultnet.Link. CutFar and HealFar act on Config.Far.
const (
	Blackhole    LinkChange = "blackhole"
	HoldRequests LinkChange = "hold requests"
	HoldReplies  LinkChange = "hold replies"
	Cut          LinkChange = "cut"
	Strand       LinkChange = "strand"
	Deliver      LinkChange = "deliver"
	Heal         LinkChange = "heal"
	CutFar       LinkChange = "cut far"
	HealFar      LinkChange = "heal far"
)
