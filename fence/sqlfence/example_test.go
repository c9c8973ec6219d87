package sqlfence_test

import (
	"context"
	"database/sql"
	"log"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/fence/sqlfence"
)

// The program in examples/paused is a whole one, and needs no server.
func ExampleDialect_Do() {
	var (
		locks *anylock.Client // of any store
		db    *sql.DB
	)
	err := locks.Do(context.Background(), "orders:42", func(ctx context.Context, l anylock.Lease) error {
		return sqlfence.Postgres.Do(ctx, db, l.Name(), l.Token(), func(tx *sql.Tx) error {
			_, err := tx.ExecContext(ctx, "UPDATE orders SET state = 'paid' WHERE id = 42")
			return err
		})
	})
	if err != nil {
		log.Print(err)
	}
}
