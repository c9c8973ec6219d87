package gooselock_test

import (
	"context"
	"database/sql"
	"fmt"
	"log"
	"testing/fstest"

	"github.com/pressly/goose/v3"
	_ "modernc.org/sqlite"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/contrib/gooselock"
	_ "github.com/anylock/anylock/membackend"
)

func Example() {
	ctx := context.Background()
	locks, err := anylock.Open(ctx, "memory://goose")
	if err != nil {
		log.Fatal(err)
	}
	defer locks.Close()
	db, err := sql.Open("sqlite", ":memory:")
	if err != nil {
		log.Fatal(err)
	}
	defer db.Close()
	files := fstest.MapFS{"1_orders.sql": {Data: []byte("-- +goose Up\nCREATE TABLE orders (id int);")}}

	locker := gooselock.New(locks, "migrations:shop")
	provider, err := goose.NewProvider(goose.DialectSQLite3, db, files, goose.WithSessionLocker(locker))
	if err != nil {
		log.Fatal(err)
	}
	ctx, cancel := gooselock.Context(ctx)
	defer cancel()
	applied, err := provider.Up(ctx)
	fmt.Println(len(applied), err)
	// Output: 1 <nil>
}
