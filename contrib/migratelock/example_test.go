package migratelock_test

import (
	"context"
	"database/sql"
	"fmt"
	"log"
	"testing/fstest"

	"github.com/golang-migrate/migrate/v4/database"
	"github.com/golang-migrate/migrate/v4/database/sqlite"
	"github.com/golang-migrate/migrate/v4/source/iofs"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/contrib/migratelock"
	_ "github.com/anylock/anylock/membackend"
)

func Example() {
	ctx := context.Background()
	locks, err := anylock.Open(ctx, "memory://migrate")
	if err != nil {
		log.Fatal(err)
	}
	defer locks.Close()
	src, err := iofs.New(fstest.MapFS{"1_orders.up.sql": {Data: []byte("CREATE TABLE orders (id int)")}}, ".")
	if err != nil {
		log.Fatal(err)
	}
	pool, err := sql.Open("sqlite", ":memory:")
	if err != nil {
		log.Fatal(err)
	}
	open := func() (database.Driver, error) { return sqlite.WithInstance(pool, &sqlite.Config{}) }

	m, err := migratelock.New(ctx, locks, "migrations:shop", src, open)
	if err != nil {
		log.Fatal(err)
	}
	defer m.Close()
	if err := m.Up(); err != nil {
		log.Fatal(err)
	}
	fmt.Println(m.Version())
	// Output: 1 false <nil>
}
