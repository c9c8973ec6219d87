package main

import (
	"cmp"
	"context"
	"database/sql"
	_ "embed"
	"errors"
	"path/filepath"

	_ "github.com/jackc/pgx/v5/stdlib"
	_ "modernc.org/sqlite"

	"github.com/anylock/anylock"
	_ "github.com/anylock/anylock/all"
	"github.com/anylock/anylock/fence/sqlfence"
	"github.com/anylock/anylock/rowlock"
)

//go:embed schema.sql
var schema string

// sqlShop keeps its stock in a table.
type sqlShop struct {
	db    *sql.DB
	guard sqlfence.Dialect
	locks *anylock.Client
}

// noLock oversells: many buyers read the same number before any of them writes.
func (s *sqlShop) noLock(ctx context.Context, item string) (bool, error) {
	return readThenWrite(ctx, s.db, item)
}

// forUpdate makes buyers queue at the row, each with a connection of its own.
func (s *sqlShop) forUpdate(ctx context.Context, item string) (bool, error) {
	tx, err := s.db.BeginTx(ctx, nil)
	if err != nil {
		return false, err
	}
	defer func() { _ = tx.Rollback() }()
	if err := rowlock.Postgres.Lock(ctx, tx, rowlock.Row{Table: "flashsale_stock", Key: map[string]any{"item": item}}); err != nil {
		return false, err
	}
	bought, err := readThenWrite(ctx, tx, item)
	if err != nil {
		return false, err
	}
	return bought, tx.Commit()
}

// versionColumn writes only if nobody has since its read, and otherwise starts over.
func (s *sqlShop) versionColumn(ctx context.Context, item string) (bool, error) {
	for {
		var remaining, version int
		err := s.db.QueryRowContext(ctx, "SELECT remaining, version FROM flashsale_stock WHERE item = $1", item).Scan(&remaining, &version)
		if err != nil || remaining <= 0 {
			return false, err
		}
		bought, err := changed(s.db.ExecContext(ctx,
			"UPDATE flashsale_stock SET remaining = $1, version = version + 1 WHERE item = $2 AND version = $3", remaining-1, item, version))
		if bought || err != nil {
			return bought, err
		}
	}
}

// conditionalUpdate needs no lock, and is the best way when the rule fits a WHERE.
func (s *sqlShop) conditionalUpdate(ctx context.Context, item string) (bool, error) {
	return changed(s.db.ExecContext(ctx, "UPDATE flashsale_stock SET remaining = remaining - 1 WHERE item = $1 AND remaining > 0", item))
}

// lockAndFence makes buyers queue at the lock, where they hold no connection and
// could do work outside the database too.
func (s *sqlShop) lockAndFence(ctx context.Context, item string) (bought bool, err error) {
	err = s.locks.Do(ctx, item, func(ctx context.Context, l anylock.Lease) error {
		return s.guard.Do(ctx, s.db, l.Name(), l.Token(), func(tx *sql.Tx) (err error) {
			bought, err = readThenWrite(ctx, tx, item)
			return err
		})
	})
	return bought, err
}

// querier is a *sql.DB or a *sql.Tx.
type querier interface {
	QueryRowContext(ctx context.Context, query string, args ...any) *sql.Row
	ExecContext(ctx context.Context, query string, args ...any) (sql.Result, error)
}

func readThenWrite(ctx context.Context, q querier, item string) (bool, error) {
	var remaining int
	err := q.QueryRowContext(ctx, "SELECT remaining FROM flashsale_stock WHERE item = $1", item).Scan(&remaining)
	if err != nil || remaining <= 0 {
		return false, err
	}
	return changed(q.ExecContext(ctx, "UPDATE flashsale_stock SET remaining = $1 WHERE item = $2", remaining-1, item))
}

func changed(result sql.Result, err error) (bool, error) {
	if err != nil {
		return false, err
	}
	n, err := result.RowsAffected()
	return n == 1, err
}

func (s *sqlShop) stock(ctx context.Context, item string) (remove func() error, err error) {
	_, err = s.db.ExecContext(ctx, "INSERT INTO flashsale_stock (item, remaining) VALUES ($1, $2)", item, items)
	return func() error {
		tx, err := s.db.BeginTx(ctx, nil)
		if err != nil {
			return err
		}
		_, err = tx.ExecContext(ctx, "DELETE FROM flashsale_stock WHERE item = $1", item)
		return errors.Join(err, s.guard.Forget(ctx, tx, item), tx.Commit())
	}, err
}

func openSQLShop(ctx context.Context, folder string, u urls) (s *sqlShop, err error) {
	s = &sqlShop{guard: sqlfence.SQLite}
	// SQLite has one writer at a time, so more connections would only collide.
	driver, source, connections := "sqlite", filepath.Join(folder, "shop.db")+"?_journal_mode=WAL", 1
	if u.postgres != "" {
		s.guard, driver, source, connections = sqlfence.Postgres, "pgx", u.postgres, 16
	}
	if s.db, err = sql.Open(driver, source); err != nil {
		return nil, err
	}
	s.db.SetMaxOpenConns(connections)
	s.db.SetMaxIdleConns(connections)
	if s.locks, err = anylock.Open(ctx, cmp.Or(u.lock, "sqlite://"+filepath.Join(folder, "locks.db"))); err != nil {
		return nil, errors.Join(err, s.db.Close())
	}
	if _, err = s.db.ExecContext(ctx, schema); err == nil {
		err = errors.Join(s.guard.CreateTable(ctx, s.db), s.locks.Ping(ctx))
	}
	if err != nil {
		s.close()
		return nil, err
	}
	return s, nil
}

func (s *sqlShop) close() {
	_ = s.locks.Close()
	_ = s.db.Close()
}
