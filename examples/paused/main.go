// Paused shows why a lock needs a fence: a holder stalls past its TTL, another
// takes over, and the first one's late write is refused by the database.
package main

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"log"
	"time"

	_ "modernc.org/sqlite"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/fence"
	"github.com/anylock/anylock/fence/sqlfence"
	_ "github.com/anylock/anylock/membackend"
)

func main() {
	ctx := context.Background()
	locks, err := anylock.Open(ctx, "memory://theatre")
	check(err)
	defer locks.Close()

	db, err := sql.Open("sqlite", ":memory:")
	check(err)
	defer db.Close()
	db.SetMaxOpenConns(1) // each connection would have a database of its own
	check(sqlfence.SQLite.CreateTable(ctx, db))
	_, err = db.ExecContext(ctx, "CREATE TABLE seat (name text PRIMARY KEY, guest text)")
	check(err)

	book := func(l anylock.Lease, guest string) error {
		return sqlfence.SQLite.Do(ctx, db, l.Name(), l.Token(), func(tx *sql.Tx) error {
			_, err := tx.ExecContext(ctx, "REPLACE INTO seat VALUES (?, ?)", l.Name(), guest)
			return err
		})
	}

	// A paused process does not renew, and neither does this lease.
	first, err := locks.Lock(ctx, "seat:12A", anylock.WithTTL(500*time.Millisecond), anylock.ManualRenew())
	check(err)
	fmt.Println("the first holder has the lock, and stalls")

	second, err := locks.Lock(ctx, "seat:12A")
	check(err)
	check(book(second, "second"))
	check(second.Unlock(ctx))
	fmt.Println("the second gets the lock, and books the seat")

	if err := book(first, "first"); errors.Is(err, fence.ErrStale) {
		fmt.Println("the first wakes, and its write is refused")
	} else {
		check(err)
	}

	var guest string
	check(db.QueryRowContext(ctx, "SELECT guest FROM seat").Scan(&guest))
	fmt.Println("the seat belongs to the", guest)
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
