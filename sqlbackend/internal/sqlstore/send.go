package sqlstore

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/backend/kit"
)

// batchTimeout bounds a batch with its retries, and each query in the background.
// It is below Tombstone, so that no retry outlives the bar on a released ID.
const batchTimeout = 5 * time.Second

// maxLockedPause is the longest pause between two tries at a row that a stranger has locked.
const maxLockedPause = 100 * time.Millisecond

var errLocked = errors.New("another transaction has locked one of the name's rows")

func (s *store) newLane(db *sql.DB) *kit.Lane[Op, Result] {
	config := kit.LaneConfig[Op, Result]{
		Max:  maxBatch,
		Send: func(ctx context.Context, ops []Op) ([]Result, error) { return s.send(ctx, db, ops) },
	}
	if s.Prompt {
		config.Direct = config.Send
	}
	return kit.NewLane(config)
}

// do sends op. While a stranger has locked one of its rows, it waits outside the lanes.
func (s *store) do(ctx context.Context, op Op) (Result, error) {
	lane := s.requests
	if op.Urgent {
		lane = s.urgent
	}
	for pause := time.Millisecond; ; pause = min(2*pause, maxLockedPause) {
		r, err := lane.Do(ctx, op)
		if r.Outcome != Locked {
			return r, err
		}
		if !kit.Sleep(ctx, pause) {
			return Result{}, fmt.Errorf("%w: %w", ctx.Err(), errLocked)
		}
		op.SkipLocked = true
	}
}

// send applies ops in the order of their stripes, so that two batches cannot
// deadlock. Those of one queue keep their order.
func (s *store) send(ctx context.Context, db *sql.DB, ops []Op) ([]Result, error) {
	ctx, cancel := context.WithTimeout(ctx, batchTimeout)
	defer cancel()

	order := make([]int, len(ops))
	for i := range order {
		order[i] = i
	}
	slices.SortStableFunc(order, func(a, b int) int { return cmp.Compare(ops[a].Stripe, ops[b].Stripe) })
	sorted := make([]Op, len(ops))
	for i, from := range order {
		sorted[i] = ops[from]
	}

	var answer Answer
	err := s.withSchema(ctx, func() (err error) {
		answer, err = s.Engine.Apply(ctx, db, sorted, s.marker.seen(s.quarantine))
		if err != nil {
			for i := range sorted {
				sorted[i].SkipLocked = true // for the retry, in case one op is to blame
			}
		}
		return err
	})
	// A commit that is cancelled while it waits for a standby reports success.
	if err = cmp.Or(err, ctx.Err()); err != nil {
		return nil, err
	}

	s.marker.remember(answer.Marker)
	s.written.raise()
	results := make([]Result, len(ops))
	for i, r := range answer.Results {
		r.marker = answer.Marker
		results[order[i]] = r
		// Done here and in order, since a later op may have admitted this very waiter.
		op := sorted[i]
		if op.Kind == Acquire && r.Outcome == Waiting {
			s.waiters.join(op.ID, r.Value)
		}
		if r.Admitted != 0 {
			s.waiters.wakeThrough(op.Queue, r.Admitted)
		}
	}
	return results, nil
}

// withSchema runs f, and if that finds the schema missing, creates it and runs
// f again. So a role that may not create tables is never asked to, and tables
// that vanish come back.
func (s *store) withSchema(ctx context.Context, f func() error) error {
	err := s.retry(ctx, f)
	if !errors.Is(err, ErrNoSchema) {
		return err
	}
	err = s.retry(ctx, func() error { return s.checkFormat(ctx) })
	hasTables := err == nil
	if err == nil || errors.Is(err, ErrNoSchema) {
		err = s.retry(ctx, func() error { return s.Engine.Create(ctx, s.DB) })
	}
	switch {
	case errors.Is(err, ErrNewerFormat):
		return err
	case errors.Is(err, backend.ErrDenied) && hasTables:
		return fmt.Errorf("%w (this version of anylock needs routines that are missing, and this user may not create them: have an administrator run the adapter's Schema again)", err)
	case errors.Is(err, backend.ErrDenied):
		return fmt.Errorf("%w (anylock's tables are missing and this user may not create them: have an administrator run the adapter's Schema)", err)
	case err != nil:
		return fmt.Errorf("creating anylock's tables: %w", err)
	}
	if err = s.retry(ctx, f); errors.Is(err, ErrNoSchema) {
		return fmt.Errorf("%w: %w", backend.ErrInvalid, err)
	}
	return err
}

func (s *store) checkFormat(ctx context.Context) error {
	query, err := s.statement(ctx, "format")
	if err != nil {
		return err
	}
	var version sql.NullInt64
	if err := QueryRow(ctx, s.DB, query, &version); err != nil {
		return err
	}
	if version.Int64 > Format {
		return ErrNewerFormat
	}
	return nil
}

// retry runs f until it meets no other transaction, and explains its error.
func (s *store) retry(ctx context.Context, f func() error) error {
	for {
		err := f()
		if err == nil {
			return nil
		}
		if err = s.Engine.Explain(err); !errors.Is(err, ErrConflict) {
			return err
		}
		if !kit.Sleep(ctx, time.Millisecond+rand.N(4*time.Millisecond)) {
			return fmt.Errorf("%w: %w", ctx.Err(), err)
		}
	}
}

// query calls scan for each row of a named statement.
func (s *store) query(ctx context.Context, name string, scan func(*sql.Rows) error, args ...any) error {
	rows, err := s.rows(ctx, name, args)
	if err != nil {
		return err
	}
	return readAll(rows, scan)
}

func (s *store) rows(ctx context.Context, name string, args []any) (*sql.Rows, error) {
	query, err := s.statement(ctx, name)
	if err != nil {
		return nil, err
	}
	if !s.Prepare {
		return s.DB.QueryContext(ctx, query, args...)
	}
	stmt, ok := s.prepared.Load(name)
	if !ok {
		fresh, err := s.DB.PrepareContext(ctx, query)
		if err != nil {
			return nil, err
		}
		if stmt, ok = s.prepared.LoadOrStore(name, fresh); ok {
			_ = fresh.Close()
		}
	}
	return stmt.(*sql.Stmt).QueryContext(ctx, args...)
}

// statement returns a named statement, with the schema before each table and routine.
func (s *store) statement(ctx context.Context, name string) (string, error) {
	locator, ok := s.Engine.(Locator)
	if !ok {
		return s.Statements[name], nil
	}
	schema, err := locator.Locate(ctx, s.DB)
	return strings.ReplaceAll(s.Statements[name], "anylock_", schema+".anylock_"), err
}
