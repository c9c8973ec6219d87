//go:build unix

package fence_test

import (
	"database/sql"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/fence/sqlfence"
	"github.com/anylock/anylock/rowlock"
	"github.com/anylock/anylock/rowlock/pgxrowlock"
)

// rowTx is a transaction of either driver.
type rowTx struct {
	lock, try func(rowlock.Row) error
	exec      func(query string) error
	commit    func() error
}

// rowDB is a database and what its dialect calls things.
type rowDB struct {
	begin                func(*testing.T) rowTx
	quote, schema, hurry string
	// waiting reports whether a transaction waits for a row.
	waiting func() bool
}

func testRowLocks(t *testing.T, p places) {
	dbs, pool := p.databases(t), p.pool(t)
	beginSQL := func(locker rowlock.Dialect, db *sql.DB) func(*testing.T) rowTx {
		return func(t *testing.T) rowTx {
			ctx := t.Context()
			tx, err := db.BeginTx(ctx, nil)
			must(t, err)
			t.Cleanup(func() { _ = tx.Rollback() })
			return rowTx{
				lock:   func(r rowlock.Row) error { return locker.Lock(ctx, tx, r) },
				try:    func(r rowlock.Row) error { return locker.TryLock(ctx, tx, r) },
				exec:   func(query string) error { _, err := tx.ExecContext(ctx, query); return err },
				commit: tx.Commit,
			}
		}
	}
	some := func(db *sql.DB, query string) func() bool {
		return func() bool {
			var n int
			must(t, db.QueryRowContext(t.Context(), query).Scan(&n))
			return n > 0
		}
	}

	postgres := rowDB{
		begin: beginSQL(rowlock.Postgres, dbs[sqlfence.Postgres]), quote: `"`, schema: "public", hurry: "SET LOCAL lock_timeout = 1",
		waiting: some(dbs[sqlfence.Postgres], "SELECT count(*) FROM pg_locks WHERE NOT granted"),
	}
	t.Run("PostgreSQL", func(t *testing.T) { testRowLock(t, postgres) })

	postgres.begin = func(t *testing.T) rowTx {
		ctx := t.Context()
		tx, err := pool.Begin(ctx)
		must(t, err)
		t.Cleanup(func() { _ = tx.Rollback(ctx) })
		return rowTx{
			lock:   func(r rowlock.Row) error { return pgxrowlock.Lock(ctx, tx, r) },
			try:    func(r rowlock.Row) error { return pgxrowlock.TryLock(ctx, tx, r) },
			exec:   func(query string) error { _, err := tx.Exec(ctx, query); return err },
			commit: func() error { return tx.Commit(ctx) },
		}
	}
	t.Run("pgx", func(t *testing.T) { testRowLock(t, postgres) })

	t.Run("MySQL", func(t *testing.T) {
		testRowLock(t, rowDB{
			begin: beginSQL(rowlock.MySQL, dbs[sqlfence.MySQL]), quote: "`", schema: "anylock", hurry: "SET innodb_lock_wait_timeout = 0",
			waiting: some(dbs[sqlfence.MySQL], "SELECT count FROM information_schema.innodb_metrics WHERE name = 'lock_row_lock_current_waits'"),
		})
	})
}

func testRowLock(t *testing.T, db rowDB) {
	name := t.Name() + " `\"?$1%s; --"
	table := db.quote + strings.ReplaceAll(name, db.quote, db.quote+db.quote) + db.quote
	row := func(id int) rowlock.Row {
		return rowlock.Row{Schema: db.schema, Table: name, Key: map[string]any{"order": "o'", "id": id}}
	}
	setUp := db.begin(t)
	must(t, setUp.exec("CREATE TABLE "+table+strings.ReplaceAll(` ("order" varchar(9), id int, PRIMARY KEY ("order", id))`, `"`, db.quote)))
	must(t, setUp.exec("INSERT INTO "+table+" VALUES ('o''', 1), ('o''', 2), ('o''', 3)"))
	must(t, setUp.commit())

	// waitFor has tx wait for a row, and returns once the server says that it does.
	waitFor := func(tx rowTx, id int) <-chan error {
		result := make(chan error, 1)
		go func() { result <- tx.lock(row(id)) }()
		for deadline := time.Now().Add(generous); !db.waiting(); time.Sleep(time.Millisecond) {
			if len(result) > 0 || time.Now().After(deadline) {
				t.Fatal("Lock did not wait for a locked row")
			}
		}
		return result
	}

	first, second := db.begin(t), db.begin(t)
	want(t, first.lock(row(1)), nil)
	want(t, first.try(row(1)), nil)
	want(t, second.try(row(1)), anylock.ErrBusy)
	want(t, second.try(row(2)), nil) // the transaction outlived that
	want(t, first.try(row(2)), anylock.ErrBusy)
	want(t, second.try(row(9)), rowlock.ErrNotFound)
	want(t, second.lock(row(9)), rowlock.ErrNotFound)

	granted := waitFor(second, 1)
	must(t, first.commit())
	want(t, <-granted, nil)

	third := db.begin(t)
	deleted := waitFor(third, 2)
	must(t, second.exec("DELETE FROM "+table+" WHERE id = 2"))
	must(t, second.commit())
	want(t, <-deleted, rowlock.ErrNotFound)

	want(t, third.lock(rowlock.Row{Table: name, Key: map[string]any{"order": "o'"}}), anylock.ErrInvalid)
	want(t, third.lock(rowlock.Row{Table: name}), anylock.ErrInvalid)
	want(t, third.lock(rowlock.Row{Key: row(1).Key}), anylock.ErrInvalid)
	want(t, third.lock(rowlock.Row{Table: "a\x00", Key: row(1).Key}), anylock.ErrInvalid)
	want(t, third.lock(row(3)), nil)

	impatient := db.begin(t)
	must(t, impatient.exec(db.hurry))
	want(t, impatient.lock(row(3)), anylock.ErrBusy)

	err := third.try(rowlock.Row{Table: "missing", Key: row(1).Key})
	if err == nil || errors.Is(err, anylock.ErrBusy) || errors.Is(err, rowlock.ErrNotFound) {
		t.Errorf("a missing table gave %v", err)
	}
}
