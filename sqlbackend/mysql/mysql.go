// Package mysql keeps locks in MySQL or MariaDB. Holders and waiters share a few
// connections. Importing it registers mysql:// and mariadb:// URLs:
//
//	mysql://user:password@localhost:3306/mydb
package mysql

import (
	"context"
	"database/sql"
	_ "embed"
	"math"
	"time"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/backend/kit"
	"github.com/anylock/anylock/sqlbackend/internal/sqlstore"
)

// Schema returns a script for the mysql or mariadb client that creates anylock's
// tables and procedures in the current database. A backend runs it when it finds
// any missing. For a user that may not, run it ahead of time and after an upgrade;
// it is safe to run again.
func Schema() string { return schema }

//go:embed schema.sql
var schema string

func init() { backend.Register(open, "mysql", "mariadb") }

// New returns a backend over db, and never closes it. db must use the driver
// github.com/go-sql-driver/mysql, name a database and have autocommit on.
// The backend keeps the connections that it borrows, so that it can renew while the
// rest are in use. If db has a limit, it keeps less than half of that.
func New(db *sql.DB) backend.Backend {
	lender := sqlstore.NewLender(db)
	lender.Spare = math.MaxInt
	e := &engine{}
	e.connect = func(ctx context.Context) (*sqlstore.Conn, error) {
		if err := e.findDatabase(ctx, lender, db.Stats().OpenConnections); err != nil {
			return nil, err
		}
		return lender.Borrow(ctx)
	}
	return sqlstore.NewQuarantiner(config("mysql://"+kit.ClientName(db), e, lender.Size()))
}

func config(name string, e *engine, size int) sqlstore.Config {
	return sqlstore.Config{
		Engine: e, Statements: statements, Size: size, Name: name,
		Caveats: []backend.Caveat{backend.ServerClock},
		MinPoll: 4 * time.Millisecond, MaxPoll: 100 * time.Millisecond,
	}
}
