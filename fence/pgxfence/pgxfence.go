// Package pgxfence guards pgx transactions. It shares its table with package
// sqlfence, so the two can guard one resource. Package fence has the rules for
// all guards.
//
// A guarded transaction keeps its fence locked until it ends, so a holder that is
// paused inside one holds up its successor. Set idle_in_transaction_session_timeout.
package pgxfence

import (
	"context"
	"fmt"

	"github.com/jackc/pgx/v5"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/fence/internal/queries"
	"github.com/anylock/anylock/fence/internal/rule"
)

// DB is a *pgxpool.Pool or a *pgx.Conn.
type DB interface {
	BeginTx(ctx context.Context, options pgx.TxOptions) (pgx.Tx, error)
}

// CreateTable creates anylock_fence if it is missing, and only then needs the privilege
// to. Many processes may call it at once. It refuses to create a table that would be
// replicated to a subscriber, which might lack it. It also fails if the default search
// path leads different roles to different tables.
func CreateTable(ctx context.Context, db DB) error {
	err := pgx.BeginTxFunc(ctx, db, pgx.TxOptions{IsoLevel: pgx.ReadCommitted}, func(tx pgx.Tx) error {
		_, err := tx.Exec(ctx, queries.Postgres.Create)
		return err
	})
	if err != nil {
		return fmt.Errorf("fence: create anylock_fence: %w", err)
	}
	return nil
}

// Do begins a transaction, calls [Check] and then fn, and commits if fn returns
// nil. Otherwise it rolls back, and what fn read was not fenced.
func Do(ctx context.Context, db DB, resource string, token anylock.Token, fn func(tx pgx.Tx) error) error {
	return pgx.BeginTxFunc(ctx, db, pgx.TxOptions{}, func(tx pgx.Tx) error {
		if err := Check(ctx, tx, resource, token); err != nil {
			return err
		}
		return fn(tx)
	})
}

// Check guards a transaction of the caller's. It returns fence.ErrStale if
// resource has seen a higher token, and otherwise keeps other holders out until
// tx ends. A resource is 1 to 512 arbitrary bytes.
//
// Call it first, since an earlier read is not fenced. Commit tx even if it only
// read. On any error Check rolls tx back.
func Check(ctx context.Context, tx pgx.Tx, resource string, token anylock.Token) error {
	err := raise(ctx, tx, resource, token)
	if err != nil {
		_ = tx.Rollback(ctx) // whatever it returns, tx can no longer commit
	}
	return rule.Failed(resource, err)
}

func raise(ctx context.Context, tx pgx.Tx, resource string, token anylock.Token) error {
	if err := rule.Valid(resource, token); err != nil {
		return err
	}
	var highest int64
	if err := tx.QueryRow(ctx, queries.Postgres.Raise, []byte(resource), int64(token)).Scan(&highest); err != nil {
		return err
	}
	return rule.Admit(token, anylock.Token(highest))
}

// Forget deletes the fence of a resource that is gone for good: any token passes
// afterwards. Call it in the transaction that deletes the resource.
func Forget(ctx context.Context, tx pgx.Tx, resource string) error {
	_, err := tx.Exec(ctx, queries.Postgres.Forget, []byte(resource))
	return rule.Failed(resource, err)
}
