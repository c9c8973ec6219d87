package sqlstore

import (
	"cmp"
	"context"
	"database/sql"
)

// Querier is a pool, or one of its connections.
type Querier interface {
	QueryContext(ctx context.Context, query string, args ...any) (*sql.Rows, error)
}

// QueryRow is QueryRowContext and Scan, but minds ctx to the end of the reply.
func QueryRow(ctx context.Context, q Querier, query string, into ...any) error {
	rows, err := q.QueryContext(ctx, query)
	if err != nil {
		return err
	}
	missing := sql.ErrNoRows
	err = readAll(rows, func(rows *sql.Rows) error {
		missing = nil
		return rows.Scan(into...)
	})
	return cmp.Or(err, missing)
}

// readAll calls scan for each row until that fails, and leaves nothing unread. The
// MySQL driver's Close would read the rest without minding the context, and so
// wait for ever on a link that falls silent within a reply.
func readAll(rows *sql.Rows, scan func(*sql.Rows) error) (err error) {
	defer func() { _ = rows.Close() }()
	for more := true; more; more = rows.NextResultSet() {
		for rows.Next() {
			if err == nil {
				err = scan(rows)
			}
		}
	}
	return cmp.Or(err, rows.Err())
}
