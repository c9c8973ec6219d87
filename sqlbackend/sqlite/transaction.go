package sqlite

import (
	"context"
	"database/sql"
	"errors"
)

// transaction runs named statements on one connection.
// After an error it does nothing, so the steps read without a check after each.
//
// Statements have no deadline: they wait for nothing, and to interrupt one could
// leave the transaction open.
type transaction struct {
	conn     *sql.Conn
	prepared map[string]*sql.Stmt // to compile a statement costs more than to run it
	blocked  map[string]bool      // the queues whose first waiter is known to have to wait
	err      error
}

func (tx *transaction) prepare(name string) *sql.Stmt {
	if tx.err == nil && tx.prepared[name] == nil {
		tx.prepared[name], tx.err = tx.conn.PrepareContext(context.Background(), statements[name])
	}
	return tx.prepared[name]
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

func (tx *transaction) close() {
	for _, stmt := range tx.prepared {
		if stmt != nil {
			_ = stmt.Close()
		}
	}
}
