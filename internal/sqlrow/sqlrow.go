// Package sqlrow reads a result of one row without outlasting the query's context.
package sqlrow

import (
	"context"
	"database/sql"
)

// Row is like sql.Row, but reads its result to the end. sql.Row leaves the end to
// Rows.Close, in which the MySQL driver no longer watches the context.
type Row struct {
	rows *sql.Rows
	err  error
}

// Query is like tx.QueryRowContext. The caller must call Scan.
func Query(ctx context.Context, tx *sql.Tx, query string, args ...any) Row {
	rows, err := tx.QueryContext(ctx, query, args...) //nolint:rowserrcheck // Scan checks
	return Row{rows, err}
}

// Scan copies the row into dest, or returns sql.ErrNoRows.
func (r Row) Scan(dest ...any) error {
	if r.err != nil {
		return r.err
	}
	defer r.rows.Close()
	scanErr := sql.ErrNoRows
	for r.rows.Next() {
		scanErr = r.rows.Scan(dest...)
	}
	if err := r.rows.Err(); err != nil {
		return err
	}
	return scanErr
}
