//go:build !docker

// An example has no testing.T with which to ask testenv for a container.

package examples_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"

	"github.com/jackc/pgx/v5"
	_ "github.com/jackc/pgx/v5/stdlib"
	"github.com/redis/go-redis/v9"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/fence/pgxfence"
	"github.com/anylock/anylock/fence/redisfence"
	"github.com/anylock/anylock/internal/testenv/servers"
	"github.com/anylock/anylock/rowlock"
	"github.com/anylock/anylock/rowlock/pgxrowlock"
)

func Example_redisfence() {
	ctx := context.Background()
	server := must(servers.Redis(ctx, servers.Options{}))
	defer server.Close()
	rdb := redis.NewClient(must(redis.ParseURL(server.URL)))
	defer rdb.Close()

	for _, token := range []anylock.Token{34, 33} {
		fmt.Println(redisfence.Do(ctx, rdb, "sold", token, func(write redis.Cmdable) error {
			write.Incr(ctx, "sold")
			return nil
		}))
	}
	fmt.Println(rdb.Get(ctx, "sold").Val())
	// Output:
	// <nil>
	// fence "sold": stale token 33: the resource has seen 34
	// 1
}

func Example_pgxfence() {
	ctx := context.Background()
	server := must(servers.Postgres(ctx, servers.Options{}))
	defer server.Close()
	conn := must(pgx.Connect(ctx, server.URL))
	defer conn.Close(ctx)
	must(conn.Exec(ctx, "CREATE TABLE payments (amount int)"))

	fmt.Println(pgxfence.CreateTable(ctx, conn))
	for _, token := range []anylock.Token{34, 33} {
		fmt.Println(pgxfence.Do(ctx, conn, "orders:42", token, func(tx pgx.Tx) error {
			_, err := tx.Exec(ctx, "INSERT INTO payments VALUES (10)")
			return err
		}))
	}
	// Output:
	// <nil>
	// <nil>
	// fence "orders:42": stale token 33: the resource has seen 34
}

func Example_rowlock() {
	ctx := context.Background()
	server := must(servers.Postgres(ctx, servers.Options{}))
	defer server.Close()
	db := must(sql.Open("pgx", server.URL))
	defer db.Close()
	conn := must(pgx.Connect(ctx, server.URL))
	defer conn.Close(ctx)
	must(conn.Exec(ctx, "CREATE TABLE accounts (id int PRIMARY KEY); INSERT INTO accounts VALUES (42)"))

	row := rowlock.Row{Table: "accounts", Key: map[string]any{"id": 42}}
	first, second := must(db.BeginTx(ctx, nil)), must(conn.Begin(ctx))
	fmt.Println("first locks:", rowlock.Postgres.Lock(ctx, first, row))
	fmt.Println("second finds it busy:", errors.Is(pgxrowlock.TryLock(ctx, second, row), anylock.ErrBusy))
	fmt.Println("first commits:", first.Commit())
	fmt.Println("second locks:", pgxrowlock.TryLock(ctx, second, row))
	// Output:
	// first locks: <nil>
	// second finds it busy: true
	// first commits: <nil>
	// second locks: <nil>
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}
