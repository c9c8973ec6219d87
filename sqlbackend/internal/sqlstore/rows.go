package sqlstore

import (
	"cmp"
	"context"
	"database/sql"
	"strings"
)

// Query calls scan for each row.
func (c *Conn) Query(ctx context.Context, query string, scan func(*sql.Rows) error, args ...any) error {
	rows, err := c.QueryContext(ctx, query, args...)
	if err != nil {
		return err
	}
	return readAll(rows, scan)
}

// QueryRow is QueryRowContext and Scan, but minds ctx to the end of the reply.
func (c *Conn) QueryRow(ctx context.Context, query string, into ...any) error {
	missing := sql.ErrNoRows
	err := c.Query(ctx, query, func(rows *sql.Rows) error {
		missing = nil
		return rows.Scan(into...)
	})
	return cmp.Or(err, missing)
}

// query calls scan for each row of a named statement, with the schema before each table and routine.
func (s *store) query(ctx context.Context, c *Conn, name string, scan func(*sql.Rows) error, args ...any) error {
	query := s.Statements[name]
	if locator, ok := s.Engine.(Locator); ok {
		schema, err := locator.Locate(ctx, c)
		if err != nil {
			return err
		}
		query = strings.ReplaceAll(query, "anylock_", schema+".anylock_")
	}
	if !s.NoNetwork {
		return c.Query(ctx, query, scan, args...)
	}
	stmt, err := c.Prepared(ctx, query)
	if err != nil {
		return err
	}
	rows, err := stmt.QueryContext(ctx, args...)
	if err != nil {
		return err
	}
	return readAll(rows, scan)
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
