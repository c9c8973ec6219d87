// Package sqlfence guards database/sql transactions on PostgreSQL, MySQL and
// SQLite. It imports no driver. Package fence has the rules for all guards.
//
// Fences are rows of the table anylock_fence, in the database that holds the
// data. A guarded transaction keeps its fence locked until it ends, so a holder
// that is paused inside one holds up its successor. Have the server end idle
// transactions.
//
// However silent the link, a call returns within a second of its context's end.
package sqlfence

import (
	"cmp"
	"context"
	"database/sql"
	"encoding/hex"
	"fmt"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/fence/internal/detach"
	"github.com/anylock/anylock/fence/internal/queries"
	"github.com/anylock/anylock/fence/internal/rule"
	"github.com/anylock/anylock/internal/sqlrow"
)

// Dialect is a kind of database, and its methods are the guard for it.
type Dialect int

// The dialects. MySQL serves MariaDB too.
const (
	Postgres Dialect = iota + 1
	MySQL
	SQLite
)

func (d Dialect) queries() (queries.Set, error) {
	switch d {
	case Postgres:
		return queries.Postgres, nil
	case MySQL:
		return queries.MySQL, nil
	case SQLite:
		return queries.SQLite, nil
	}
	return queries.Set{}, fmt.Errorf("%w dialect %d: it must be Postgres, MySQL or SQLite", anylock.ErrInvalid, d)
}

// argument returns resource as the dialect's queries take it.
func (d Dialect) argument(resource string) any {
	if d == MySQL {
		return hex.EncodeToString([]byte(resource))
	}
	return []byte(resource)
}

// CreateTable creates anylock_fence if it is missing, and only then needs the privilege
// to. Many processes may call it at once. On PostgreSQL it refuses to create a table
// that would be replicated to a subscriber, which might lack it. It also fails there
// if the default search path leads different roles to different tables.
func (d Dialect) CreateTable(ctx context.Context, db *sql.DB) error {
	if err := d.create(ctx, db); err != nil {
		return fmt.Errorf("fence: create anylock_fence: %w", err)
	}
	return nil
}

func (d Dialect) create(ctx context.Context, db *sql.DB) error {
	q, err := d.queries()
	if err != nil {
		return err
	}
	if q.Probe != "" {
		if _, err := db.ExecContext(ctx, q.Probe); err == nil {
			return nil
		}
	}
	_, err = db.ExecContext(ctx, q.Create)
	return err
}

// Do begins a transaction, calls [Dialect.Check] and then fn, and commits if fn
// returns nil. Otherwise it rolls back, and what fn read was not fenced.
func (d Dialect) Do(ctx context.Context, db *sql.DB, resource string, token anylock.Token, fn func(tx *sql.Tx) error) error {
	tx, err := db.BeginTx(ctx, nil)
	if err != nil {
		return rule.Failed(resource, err)
	}
	defer rollback(ctx, tx) // does nothing after Commit
	if err := d.Check(ctx, tx, resource, token); err != nil {
		return err
	}
	if err := fn(tx); err != nil {
		return err
	}
	return rule.Failed(resource, detach.Run(ctx, tx.Commit))
}

// rollback returns once tx can no longer commit. It waits for the server only until ctx
// ends. Then it calls Rollback again: the later of two calls returns at once, and shows that
// the other has ended tx.
func rollback(ctx context.Context, tx *sql.Tx) {
	ended := make(chan struct{}, 2)
	end := func() {
		_ = tx.Rollback() // whatever it returns, tx can no longer commit
		ended <- struct{}{}
	}
	go end()
	defer context.AfterFunc(ctx, end)()
	<-ended
}

// Check guards a transaction of the caller's. It returns fence.ErrStale if
// resource has seen a higher token, and otherwise keeps other holders out until
// tx ends. A resource is 1 to 512 arbitrary bytes.
//
// Call it first, since an earlier read is not fenced and can fix the snapshot of
// later ones. Commit tx even if it only read. On any error Check rolls tx back.
func (d Dialect) Check(ctx context.Context, tx *sql.Tx, resource string, token anylock.Token) error {
	err := d.raise(ctx, tx, resource, token)
	if err != nil {
		rollback(ctx, tx)
	}
	return rule.Failed(resource, err)
}

func (d Dialect) raise(ctx context.Context, tx *sql.Tx, resource string, token anylock.Token) error {
	q, err := d.queries()
	if err := cmp.Or(err, rule.Valid(resource, token)); err != nil {
		return err
	}
	var highest int64
	if q.Read == "" {
		err = sqlrow.Query(ctx, tx, q.Raise, d.argument(resource), int64(token)).Scan(&highest)
	} else if _, err = tx.ExecContext(ctx, q.Raise, d.argument(resource), int64(token)); err == nil {
		err = sqlrow.Query(ctx, tx, q.Read, d.argument(resource)).Scan(&highest)
	}
	return cmp.Or(err, rule.Admit(token, anylock.Token(highest)))
}

// Forget deletes the fence of a resource that is gone for good: any token passes
// afterwards. Call it in the transaction that deletes the resource.
func (d Dialect) Forget(ctx context.Context, tx *sql.Tx, resource string) error {
	q, err := d.queries()
	if err == nil {
		_, err = tx.ExecContext(ctx, q.Forget, d.argument(resource))
	}
	return rule.Failed(resource, err)
}
