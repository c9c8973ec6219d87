// Package sqlstore is what the SQL adapters share: batching, retries, waiting,
// listing and sweeping. An [Engine] adds the SQL.
//
// Every claim is a row. Its turn is 0 once it holds, positive while it waits,
// and -1 for a tombstone. Its ticket, drawn on arrival, orders the queue and
// becomes its token. Whoever changes a queue also admits the waiters at its
// front, so no request has to read a whole queue.
package sqlstore

import (
	"context"
	"strings"
	"time"

	"github.com/anylock/anylock/backend"
)

// Engine is what one kind of database has to provide.
type Engine interface {
	// Dial returns a connection on which the database has answered, and is known to be supported.
	Dial(ctx context.Context) (*Conn, error)
	// Apply carries out ops in order, in one transaction, and returns a result
	// for each. With a quarantine, it first checks the marker against seen. If the
	// stored format is newer than Format, it does nothing and returns ErrNewerFormat.
	Apply(ctx context.Context, c *Conn, ops []Op, seen Seen) (Answer, error)
	// Create makes whatever is missing of the schema. Many processes may call it at once.
	Create(ctx context.Context, c *Conn) error
	// Explain wraps a driver's error in ErrNoSchema, ErrConflict,
	// backend.ErrDenied or backend.ErrInvalid, if one applies.
	Explain(err error) error
	// Check is backend.Backend's, for a backend with or without a quarantine.
	Check(ctx context.Context, c *Conn, quarantine bool) ([]backend.Warning, error)
}

// Server is an Engine whose database is at the far end of a link.
type Server interface {
	// Running asks on c whether the server is at work on a silent call, whose Conn has the given ID.
	Running(ctx context.Context, c *Conn, id int64) (bool, error)
}

// Locator is an Engine whose sessions can differ in the tables that a bare name finds.
type Locator interface {
	// Locate returns the quoted name of the schema that has the tables.
	Locate(ctx context.Context, c *Conn) (string, error)
}

// Notifier is an Engine whose database can announce admissions.
type Notifier interface {
	// Listen subscribes c, which goes on serving requests. Until ended is closed, it calls wake
	// with the ID of each waiter that is admitted. Unless the admission is known to be durable,
	// the waiter has to renew. ended is nil if c can hear nothing.
	Listen(ctx context.Context, c *Conn, wake func(id string, durable bool)) (ended <-chan struct{}, err error)
	// Unlisten ends the subscription, if c has it.
	Unlisten(ctx context.Context, c *Conn) error
}

// Keeper is an Engine that has to see to its tables now and then.
type Keeper interface {
	// Upkeep does so if that is due. If it finds anything wrong, Apply reports that.
	Upkeep(ctx context.Context, c *Conn) error
}

// Config describes one store.
type Config struct {
	Engine Engine
	// Statements has the queries "format", "list", "marks", "fronts" and "expired".
	Statements Statements
	// NoNetwork says that the database is a file, with neither a link nor a pooler before it.
	NoNetwork bool
	// Quick says that the engine serves batches of quick ops sooner than others.
	Quick bool
	// Size is how many connections may be used at once.
	Size int
	// Close, if set, closes what the adapter opened.
	Close func() error
	// Name is backend.Info's Store.
	Name    string
	Caveats []backend.Caveat
	// MinPoll and MaxPoll bound the pause between two looks at the queues that
	// this process waits in, while nothing is announced.
	MinPoll, MaxPoll time.Duration
}

// Statements is the content of an SQL file, by name.
type Statements map[string]string

// ParseStatements splits a file at its lines of the form "-- name: NAME".
func ParseStatements(file string) Statements {
	statements := Statements{}
	for _, part := range strings.Split("\n"+file, "\n-- name: ")[1:] {
		name, text, _ := strings.Cut(part, "\n")
		statements[strings.TrimSpace(name)] = strings.TrimSpace(text)
	}
	return statements
}

// Warnings collects the results of a Check.
type Warnings []backend.Warning

// AddIf adds a warning if a setting is unsafe.
func (w *Warnings) AddIf(unsafe bool, problem, fix string) {
	if unsafe {
		*w = append(*w, backend.Warning{Problem: problem, Fix: fix})
	}
}
