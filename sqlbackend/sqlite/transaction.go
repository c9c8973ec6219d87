package sqlite

import (
	"context"
	"database/sql"
	"errors"

	"github.com/anylock/anylock/sqlbackend/internal/sqlstore"
)

// transaction runs named statements on one connection.
// After an error it does nothing, so the steps read without a check after each.
//
// Statements have no deadline: they wait for nothing, and to interrupt one could
// leave the transaction open.
type transaction struct {
	conn    *sqlstore.Conn
	blocked map[string]bool // the queues whose first waiter is known to have to wait
	err     error
}

// prepare keeps a statement, since to compile one costs more than to run it.
func (tx *transaction) prepare(name string) (stmt *sql.Stmt) {
	if tx.err == nil {
		stmt, tx.err = tx.conn.Prepared(context.Background(), statements[name])
	}
	return stmt
}

func (tx *transaction) exec(name string, args ...any) {
	stmt := tx.prepare(name)
	if tx.err == nil {
		_, tx.err = stmt.ExecContext(context.Background(), args...)
	}
}

// row returns a function that runs a query, scans its row and reports whether there was one.
func (tx *transaction) row(name string, args ...any) func(into ...any) bool {
	return func(into ...any) bool {
		stmt := tx.prepare(name)
		if tx.err != nil {
			return false
		}
		err := stmt.QueryRowContext(context.Background(), args...).Scan(into...)
		if !errors.Is(err, sql.ErrNoRows) {
			tx.err = err
		}
		return err == nil
	}
}
