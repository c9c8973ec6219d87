// Package rowlock locks one of the caller's own rows inside a database/sql
// transaction, on PostgreSQL or MySQL. It imports no driver. For pgx there is
// package pgxrowlock.
//
// The lock lasts until the transaction ends, and has no lease or token. It needs
// none while all the work is in that transaction, since whoever loses the lock
// loses its writes with it. SQLite has no row locks: use BEGIN IMMEDIATE.
package rowlock

import (
	"context"
	"database/sql"
	"fmt"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/internal/sqlrow"
	"github.com/anylock/anylock/rowlock/internal/rowsql"
)

// ErrNotFound means that no row has the key, so no row was locked.
var ErrNotFound = rowsql.ErrNotFound

// Row names one row. Its identifiers are quoted, so on PostgreSQL their case counts.
type Row struct {
	// Schema is optional. On MySQL it is the database.
	Schema string
	Table  string
	// Key has a value for each column of the primary key, or of another unique
	// one. A key that matches several rows is anylock.ErrInvalid.
	Key map[string]any
}

// Dialect is a kind of database, and its methods lock rows there.
type Dialect int

// The dialects. MySQL serves MariaDB too. It needs an InnoDB table, since others have no row locks.
const (
	Postgres Dialect = iota + 1
	MySQL
)

// Lock waits for row and keeps it locked until tx ends. It returns ErrNotFound
// if there is none, and anylock.ErrBusy if the server's lock timeout ends the wait.
//
// Call it before tx reads anything: on MySQL, plain reads go on seeing the
// snapshot of the first one. Lock several rows in the same order everywhere.
func (d Dialect) Lock(ctx context.Context, tx *sql.Tx, row Row) error {
	return d.lock(ctx, tx, row, true)
}

// TryLock is Lock that does not wait. If another transaction has the row it
// returns anylock.ErrBusy, and tx can go on.
func (d Dialect) TryLock(ctx context.Context, tx *sql.Tx, row Row) error {
	return d.lock(ctx, tx, row, false)
}

func (d Dialect) lock(ctx context.Context, tx *sql.Tx, row Row, wait bool) error {
	run := func(query string, args []any) rowsql.Scanner { return sqlrow.Query(ctx, tx, query, args...) }
	switch d {
	case Postgres:
		return rowsql.Postgres.Lock(rowsql.Row(row), wait, run)
	case MySQL:
		return rowsql.MySQL.Lock(rowsql.Row(row), wait, run)
	}
	return fmt.Errorf("rowlock: %w dialect %d: it must be Postgres or MySQL", anylock.ErrInvalid, d)
}
