package postgres_test

import (
	"context"
	"database/sql"
	"log"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/sqlbackend/postgres"
)

func ExampleNew() {
	ctx := context.Background()
	pool, err := pgxpool.New(ctx, "postgres://localhost/mydb")
	if err != nil {
		log.Fatal(err)
	}
	defer pool.Close()

	locks, err := anylock.New(postgres.New(pool))
	if err != nil {
		log.Fatal(err)
	}
	defer locks.Close()

	err = locks.Do(ctx, "report", func(_ context.Context, l anylock.Lease) error {
		log.Println("holding with token", l.Token())
		return nil
	})
	if err != nil {
		log.Print(err)
	}
}

func ExampleNewDB() {
	db, err := sql.Open("pgx", "postgres://localhost/mydb")
	if err != nil {
		log.Fatal(err)
	}
	defer db.Close()

	locks, err := anylock.New(postgres.NewDB(db))
	if err != nil {
		log.Fatal(err)
	}
	defer locks.Close()
}
