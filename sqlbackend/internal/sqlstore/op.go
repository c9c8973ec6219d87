package sqlstore

import (
	"database/sql"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"math"
	"time"

	"github.com/anylock/anylock/backend"
)

// These belong to the stored format, and the servers' routines repeat them.
const (
	// Format is the version of the stored format.
	Format = 1
	// Stripes is how many rows the queues share to serialise their changes.
	Stripes = 1024
	// Unbounded is the capacity of a shared claim.
	Unbounded = math.MaxInt64
	// MaxWaiters is the most waiters that one name can have.
	MaxWaiters = 100_000
	// Tombstone is how long a released ID that never arrived stays barred.
	Tombstone = 8 * time.Second
)

var (
	// ErrNoSchema means that a table or routine is missing.
	ErrNoSchema = errors.New("anylock's tables are missing")
	// ErrConflict means that a transaction met another and was undone, so that it
	// is safe to send again.
	ErrConflict = errors.New("another transaction is in the way")
	// ErrNewerFormat means that a later version of anylock made the tables.
	ErrNewerFormat = fmt.Errorf("%w: the tables have a format newer than version %d: upgrade anylock", backend.ErrInvalid, Format)
)

// Kind says what an Op does.
type Kind string

// The kinds. Try is an Acquire that does not wait, and Sweep removes a queue's
// expired rows. The others are the backend's methods.
const (
	Acquire Kind = "acquire"
	Try     Kind = "try"
	Renew   Kind = "renew"
	Release Kind = "release"
	Replace Kind = "replace"
	Sweep   Kind = "sweep"
	Mark    Kind = "mark"
	Unmark  Kind = "unmark"
)

// Op is one change to one queue.
type Op struct {
	Kind     Kind   `json:"kind"`
	Stripe   uint32 `json:"stripe"`
	Queue    Bytes  `json:"queue"`
	ID       string `json:"id,omitempty"`
	NewID    string `json:"new_id,omitempty"`
	Owner    Bytes  `json:"owner,omitempty"`
	Capacity int64  `json:"capacity,omitempty"`
	TTL      int64  `json:"ttl,omitempty"`   // in microseconds
	Token    int64  `json:"token,omitempty"` // of a holder that renews, and may have to reclaim
	Mark     int64  `json:"mark,omitempty"`
	// SkipLocked asks for the outcome Locked where the whole batch would fail with ErrConflict.
	SkipLocked bool `json:"skip_locked,omitempty"`

	// Urgent is set for a holder's renewal or release, and for the renewal of a waiter
	// that was admitted. They must not wait behind a flood of other waiters.
	Urgent bool `json:"-"`
	// Quick is set for the first try at an exclusive claim or its release. An engine may
	// serve it as if nobody else wanted the name, and answer Untried if that is not so.
	Quick bool `json:"-"`
}

func newOp(kind Kind, queue Bytes) Op {
	return Op{Kind: kind, Queue: queue, Stripe: crc32.ChecksumIEEE([]byte(queue)) % Stripes}
}

// queueOf is unambiguous because a namespace has no colon.
func queueOf(k backend.Key) Bytes { return Bytes(k.Namespace + ":" + k.Name) }

// Bytes is arbitrary bytes. Requests and query results carry them as hex digits,
// which no setting of a server or driver can garble.
type Bytes string

// MarshalText implements encoding.TextMarshaler.
func (b Bytes) MarshalText() ([]byte, error) { return hex.AppendEncode(nil, []byte(b)), nil }

// Scan implements sql.Scanner.
func (b *Bytes) Scan(src any) error {
	var digits sql.NullString
	if err := digits.Scan(src); err != nil {
		return err
	}
	raw, err := hex.DecodeString(digits.String)
	*b = Bytes(raw)
	return err
}

// Outcome is how an Op ended.
type Outcome string

// The outcomes.
const (
	Held    Outcome = "held"
	Waiting Outcome = "waiting"
	Busy    Outcome = "busy" // Try would have had to wait
	Full    Outcome = "full" // the name has MaxWaiters
	Gone    Outcome = "gone" // the claim had expired, was released or never came
	Done    Outcome = "done"
	// Locked means that the op did nothing, since a stranger has locked a row that it needs.
	Locked Outcome = "locked"
	// Untried means that a quick op did nothing, and is to be sent again as an ordinary one.
	Untried Outcome = "untried"
	// Quarantined means that the op was refused for now, or that its mark may be too low.
	Quarantined Outcome = "quarantined"
)

// Result answers an Op.
type Result struct {
	Outcome Outcome `json:"outcome"`
	// Value is the claim's ticket, or the mark.
	Value int64 `json:"value"`
	// Admitted is the ticket of the last waiter that the Op admitted, or zero.
	Admitted int64 `json:"admitted"`

	marker Marker // as the op's batch found it
}

// Literal returns ops as an SQL string literal that holds a JSON array. Users'
// text is in hex and IDs have been checked, so there is nothing to escape,
// whatever the session's character set or quoting rules.
func Literal(ops []Op) string {
	text, _ := json.Marshal(ops) // no field can fail
	return "'" + string(text) + "'"
}

// Answer is what the database says to a batch.
type Answer struct {
	Results []Result
	// Marker is zero for a client that has no quarantine.
	Marker Marker
}

// ParseAnswer reads what a server's routine returned for n ops and seen, which is
// NULL if the format is newer.
func ParseAnswer(text []byte, n int, seen Seen) (Answer, error) {
	if text == nil {
		return Answer{}, ErrNewerFormat
	}
	answer := Answer{Results: make([]Result, n)}
	parts := make([]any, n, n+1)
	for i := range parts {
		parts[i] = &answer.Results[i]
	}
	if seen.Quarantine > 0 {
		parts = append(parts, &answer.Marker)
	}
	want := len(parts)
	if err := json.Unmarshal(text, &parts); err != nil {
		return Answer{}, fmt.Errorf("reading the database's answer: %w", err)
	}
	if len(parts) != want {
		return Answer{}, fmt.Errorf("the database's answer has %d parts, not %d", len(parts), want)
	}
	return answer, nil
}
