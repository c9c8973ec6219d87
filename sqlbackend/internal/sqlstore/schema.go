package sqlstore

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"time"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/backend/kit"
)

// createTimeout bounds the making of the schema.
const createTimeout = time.Minute

// withSchema runs f on a connection until it meets no other transaction. If that finds the
// schema missing, it creates it and runs f again. So a role that may not create tables is
// never asked to, and tables that vanish come back.
func (s *store) withSchema(ctx context.Context, priority kit.Priority, f func(context.Context, *Conn) error) error {
	created := false
	return retry(ctx, func() error {
		err := s.use(ctx, priority, f)
		if errors.Is(err, ErrNoSchema) && !created {
			// After a conflict f comes first, since the other transaction has likely made the schema.
			if err := s.awaitSchema(ctx); err != nil {
				return err
			}
			created = true
			err = s.use(ctx, priority, f)
		}
		if errors.Is(err, ErrNoSchema) {
			return fmt.Errorf("%w: %w", backend.ErrInvalid, err)
		}
		return err
	})
}

// awaitSchema has the schema made, once for all who wait and whether or not they stay.
func (s *store) awaitSchema(ctx context.Context) error {
	select {
	case made := <-s.creating.DoChan("", func() (any, error) { return nil, s.create() }):
		return made.Err
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (s *store) create() error {
	ctx, cancel := context.WithTimeout(s.tasks.Context(), createTimeout)
	defer cancel()
	err := s.use(ctx, kit.PriorityNormal, s.checkFormat)
	hasTables := err == nil
	if err == nil || errors.Is(err, ErrNoSchema) {
		// It can take long, and the server has just answered. So the pool may not end it for its silence.
		err = s.use(ctx, kit.PriorityNormal, func(_ context.Context, c *Conn) error { return s.Engine.Create(ctx, c) })
	}
	switch {
	case err == nil || errors.Is(err, ErrNewerFormat):
		return err
	case errors.Is(err, backend.ErrDenied) && hasTables:
		return fmt.Errorf("%w (this version of anylock needs routines that are missing, and this user may not create them: have an administrator run the adapter's Schema again)", err)
	case errors.Is(err, backend.ErrDenied):
		return fmt.Errorf("%w (anylock's tables are missing and this user may not create them: have an administrator run the adapter's Schema)", err)
	default:
		return fmt.Errorf("creating anylock's tables: %w", err)
	}
}

func (s *store) checkFormat(ctx context.Context, c *Conn) error {
	var version sql.NullInt64
	if err := s.query(ctx, c, "format", func(rows *sql.Rows) error { return rows.Scan(&version) }); err != nil {
		return err
	}
	if version.Int64 > Format {
		return ErrNewerFormat
	}
	return nil
}
