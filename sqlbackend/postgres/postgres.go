// Package postgres keeps locks in PostgreSQL, directly or through a pooler such
// as PgBouncer. Holders and waiters share a few connections. Importing it
// registers postgres:// and postgresql:// URLs:
//
//	postgres://user:password@localhost:5432/mydb
package postgres

import (
	"database/sql"
	_ "embed"
	"errors"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/jackc/pgx/v5/stdlib"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/backend/kit"
	"github.com/anylock/anylock/sqlbackend/internal/sqlstore"
)

// Schema returns the SQL that creates anylock's tables and functions, in the first
// schema of the search path. A backend runs it when it finds any missing. For a
// role that may not, run it ahead of time and after an upgrade; it is safe to run again.
func Schema() string { return schema }

//go:embed schema.sql
var schema string

func init() { backend.Register(open, "postgres", "postgresql") }

// New returns a backend that connects as pool does, with its settings and hooks, and never
// closes it. The backend's connections are its own, so it can renew while the pool is full.
// It borrows only if the server refuses it those.
func New(pool *pgxpool.Pool) backend.Backend {
	cfg, borrowed := pool.Config(), stdlib.OpenDBFromPool(pool)
	e := newEngine(configuredPath(cfg.ConnConfig))
	e.lender, e.source = sqlstore.NewLender(borrowed), poolSource(cfg)
	c := e.config(storeName(cfg.ConnConfig))
	c.Size = min(c.Size, int(cfg.MaxConns)+1)
	e.vacuums = c.Size >= leastToVacuum
	c.Close = func() error { return errors.Join(e.close(), borrowed.Close()) } // which leaves the pool open
	return sqlstore.NewQuarantiner(c)
}

// NewDB is like [New] for a database/sql handle, from which it borrows a connection to learn how
// to connect. With a driver other than pgx's own it only borrows, and waiters poll instead of
// listening. If db then has a limit of three or more, the backend keeps less than half of that.
func NewDB(db *sql.DB) backend.Backend {
	e := newEngine(startupPath)
	e.lender = sqlstore.NewLender(db)
	e.template = &template{lender: e.lender}
	e.source = e.template.source()
	c := e.config("postgres://" + kit.ClientName(db))
	c.Size = e.lender.Size()
	if _, native := db.Driver().(*stdlib.Driver); native {
		c.Size = max(c.Size, 3)
	}
	e.vacuums = c.Size >= leastToVacuum
	return sqlstore.NewQuarantiner(c)
}

func (e *engine) config(name string) sqlstore.Config {
	return sqlstore.Config{
		Engine: e, Statements: statements, Size: sqlstore.Connections, Quick: true, Close: e.close, Name: name,
		Caveats: []backend.Caveat{backend.ServerClock},
		MinPoll: 4 * time.Millisecond, MaxPoll: 100 * time.Millisecond,
	}
}
