// Package postgres keeps locks in PostgreSQL, directly or through a pooler such
// as PgBouncer. Holders and waiters pin no connection. Importing it registers
// postgres:// and postgresql:// URLs:
//
//	postgres://user:password@localhost:5432/mydb
package postgres

import (
	"crypto/rand"
	"database/sql"
	_ "embed"
	"strings"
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

// New returns a backend over pool, and never closes it. Renewals need a free
// connection in the pool, or leases are lost. From the first wait on, the
// backend keeps one connection of its own, outside the pool, to listen on.
func New(pool *pgxpool.Pool) backend.Backend {
	db := stdlib.OpenDBFromPool(pool)
	cfg := pool.Config().ConnConfig
	c := config(storeName(cfg), configuredPath(cfg), db, db)
	c.Close = db.Close // which leaves the pool open
	return sqlstore.NewQuarantiner(c)
}

// NewDB is like [New] for a database/sql handle. With a driver other than
// pgx's own, waiters poll instead of listening.
func NewDB(db *sql.DB) backend.Backend {
	return sqlstore.NewQuarantiner(config("postgres://"+kit.ClientName(db), startupPath, db, db))
}

func config(name string, path pathSource, db, urgent *sql.DB) sqlstore.Config {
	return sqlstore.Config{
		Engine:     &engine{channel: "anylock_" + strings.ToLower(rand.Text()), path: path},
		Statements: statements, DB: db, UrgentDB: urgent, Name: name,
		Caveats: []backend.Caveat{backend.ServerClock},
		MinPoll: 4 * time.Millisecond, MaxPoll: 100 * time.Millisecond,
	}
}
