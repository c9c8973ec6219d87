package rowlock_test

import (
	"context"
	"database/sql"
	"errors"
	"log"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/rowlock"
)

// The program in examples/flashsale is a whole one.
func ExampleDialect_TryLock() {
	var tx *sql.Tx
	row := rowlock.Row{Table: "accounts", Key: map[string]any{"id": 42}}
	switch err := rowlock.Postgres.TryLock(context.Background(), tx, row); {
	case errors.Is(err, anylock.ErrBusy):
		log.Print("another transaction has the account")
	case errors.Is(err, rowlock.ErrNotFound):
		log.Print("there is no such account")
	case err != nil:
		log.Print(err)
	default:
		log.Print("the account is locked until the transaction ends")
	}
}
