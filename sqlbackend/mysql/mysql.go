// Package mysql keeps locks in MySQL or MariaDB. Holders and waiters pin no
// connection. Importing it registers mysql:// and mariadb:// URLs:
//
//	mysql://user:password@localhost:3306/mydb
package mysql

import (
	"database/sql"
	_ "embed"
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
// Renewals need a free connection in its pool, or leases are lost.
func New(db *sql.DB) backend.Backend {
	return sqlstore.NewQuarantiner(config("mysql://"+kit.ClientName(db), &engine{}, db, db))
}

func config(name string, e *engine, db, urgent *sql.DB) sqlstore.Config {
	return sqlstore.Config{
		Engine: e, Statements: statements, DB: db, UrgentDB: urgent, Name: name,
		Caveats: []backend.Caveat{backend.ServerClock},
		MinPoll: 4 * time.Millisecond, MaxPoll: 100 * time.Millisecond,
	}
}
