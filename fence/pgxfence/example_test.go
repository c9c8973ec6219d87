package pgxfence_test

import (
	"context"
	"log"

	"github.com/jackc/pgx/v5"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/fence/pgxfence"
)

func ExampleDo() {
	var (
		locks *anylock.Client // of any store
		pool  pgxfence.DB
	)
	err := locks.Do(context.Background(), "orders:42", func(ctx context.Context, l anylock.Lease) error {
		return pgxfence.Do(ctx, pool, l.Name(), l.Token(), func(tx pgx.Tx) error {
			_, err := tx.Exec(ctx, "UPDATE orders SET state = 'paid' WHERE id = 42")
			return err
		})
	})
	if err != nil {
		log.Print(err)
	}
}
