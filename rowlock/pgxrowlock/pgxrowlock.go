// Package pgxrowlock is package rowlock for pgx transactions.
package pgxrowlock

import (
	"context"

	"github.com/jackc/pgx/v5"

	"github.com/anylock/anylock/rowlock"
	"github.com/anylock/anylock/rowlock/internal/rowsql"
)

// Lock waits for row and keeps it locked until tx ends. It returns
// [rowlock.ErrNotFound] if there is none, and anylock.ErrBusy if lock_timeout ends
// the wait. Lock several rows in the same order everywhere.
func Lock(ctx context.Context, tx pgx.Tx, row rowlock.Row) error {
	return lock(ctx, tx, row, true)
}

// TryLock is Lock that does not wait. If another transaction has the row it
// returns anylock.ErrBusy, and tx can go on.
func TryLock(ctx context.Context, tx pgx.Tx, row rowlock.Row) error {
	return lock(ctx, tx, row, false)
}

func lock(ctx context.Context, tx pgx.Tx, row rowlock.Row, wait bool) error {
	return rowsql.Postgres.Lock(rowsql.Row(row), wait, func(query string, args []any) rowsql.Scanner {
		return tx.QueryRow(ctx, query, args...)
	})
}
