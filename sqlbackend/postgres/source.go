package postgres

import (
	"context"
	"errors"
	"sync/atomic"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/sqlbackend/internal/sqlstore"
)

// errMustBorrow means that a connection of the backend's own would not be like those of the user's pool.
var errMustBorrow = errors.New("the pool's connections cannot be copied")

// source says how the backend makes a connection of its own.
type source struct {
	// config returns settings that the caller may change.
	config func(context.Context) (*pgx.ConnConfig, error)
	// afterConnect and beforeClose may be nil.
	afterConnect func(context.Context, *pgx.Conn) error
	beforeClose  func(*pgx.Conn)
}

// urlSource parses u at each dial, since that is when pgx reads the files of certificates and
// passwords. While one cannot be used, as in the middle of a rotation, the last settings are.
func urlSource(u backend.URL, first *pgx.ConnConfig) source {
	var last atomic.Pointer[pgx.ConnConfig]
	last.Store(first)
	return source{config: func(context.Context) (*pgx.ConnConfig, error) {
		current := u
		var err error
		if current.Password, err = u.CurrentPassword(); err == nil {
			if cfg, err := parse(&current); err == nil {
				last.Store(cfg)
			}
		}
		return last.Load().Copy(), nil
	}}
}

// poolSource runs the hooks that the pool would, up to the first time that it lends a connection.
func poolSource(pool *pgxpool.Config) source {
	config := func(ctx context.Context) (*pgx.ConnConfig, error) {
		cfg := pool.ConnConfig.Copy()
		if pool.BeforeConnect == nil {
			return cfg, nil
		}
		return cfg, pool.BeforeConnect(ctx, cfg)
	}
	afterConnect := func(ctx context.Context, conn *pgx.Conn) error {
		if pool.AfterConnect != nil {
			if err := pool.AfterConnect(ctx, conn); err != nil {
				return err
			}
		}
		fit, err := true, error(nil)
		if pool.PrepareConn != nil {
			fit, err = pool.PrepareConn(ctx, conn)
		} else if before := pool.BeforeAcquire; before != nil { //nolint:staticcheck // pools still run it
			fit = before(ctx, conn)
		}
		if err == nil && !fit {
			return errMustBorrow
		}
		return err
	}
	return source{config: config, afterConnect: afterConnect, beforeClose: pool.BeforeClose}
}

// template is what a connection of a user's *sql.DB has shown of how it was made.
type template struct {
	lender *sqlstore.Lender
	seen   atomic.Pointer[sample]
	// doubted is set when seen has led to no server that takes locks. The handle's hooks may
	// know of another address, or newer credentials.
	doubted atomic.Bool
}

type sample struct {
	config *pgx.ConnConfig // nil with another driver
	role   string
}

// source cannot run the handle's hooks, so it refuses a session that lacks the role that they give.
func (t *template) source() source {
	config := func(ctx context.Context) (*pgx.ConnConfig, error) {
		seen, err := t.sample(ctx)
		if err != nil {
			return nil, err
		}
		if seen.config == nil {
			return nil, errMustBorrow
		}
		return seen.config.Copy(), nil
	}
	afterConnect := func(ctx context.Context, conn *pgx.Conn) error {
		seen, err := t.sample(ctx)
		if err != nil {
			return err
		}
		var role string
		if err := conn.QueryRow(ctx, statements["role"]).Scan(&role); err != nil || role == seen.role {
			return err
		}
		t.seen.Store(&sample{})
		return errMustBorrow
	}
	return source{config: config, afterConnect: afterConnect}
}

func (t *template) sample(ctx context.Context) (*sample, error) {
	// While the application fills its pool, a sample in doubt is better than none.
	if seen := t.seen.Load(); seen != nil && (!t.doubted.Load() || t.lender.Full()) {
		return seen, nil
	}
	c, err := borrow(ctx, t.lender)
	if err != nil {
		return nil, err
	}
	defer c.Close()
	seen := &sample{}
	if conn := native(c.Conn); conn != nil {
		seen.config = conn.Config()
	}
	if err := c.QueryRow(ctx, statements["role"], &seen.role); err != nil {
		return nil, err
	}
	t.seen.Store(seen)
	t.doubted.Store(false)
	return seen, nil
}
