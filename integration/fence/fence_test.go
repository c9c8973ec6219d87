//go:build unix

package fence_test

import (
	"database/sql"
	"errors"
	"math"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/fence"
	"github.com/anylock/anylock/fence/pgxfence"
	"github.com/anylock/anylock/fence/sqlfence"
	"github.com/anylock/anylock/internal/testenv/servers"
)

// TestOnServers starts the servers once for all of its cases. In a child process
// it plays the holder that is paused.
func TestOnServers(t *testing.T) {
	if os.Getenv(holderEnv) != "" {
		holder(t)
		return
	}
	testOnServers(t, startPlaces(t, servers.MariaDB))
}

func testOnServers(t *testing.T, p places) {
	counters := p.counters(t)
	counters["memory"] = memoryCounter()
	for guard, c := range counters {
		t.Run("Guard/"+guard, func(t *testing.T) {
			t.Run("Order", func(t *testing.T) { testOrder(t, c) })
			t.Run("Names", func(t *testing.T) { testNames(t, c) })
			t.Run("NoLostUpdate", func(t *testing.T) { testNoLostUpdate(t, c) })
		})
	}
	t.Run("OwnTransaction", func(t *testing.T) { testOwnTransaction(t, p) })
	t.Run("OwnPgxTransaction", func(t *testing.T) { testOwnPgxTransaction(t, p) })
	t.Run("MySQLCharacterSets", func(t *testing.T) { testCharacterSets(t, p) })
	t.Run("CreateTable", func(t *testing.T) { testCreateTable(t, p) })
	t.Run("Redis", func(t *testing.T) { testRedis(t, p) })
	t.Run("RowLock", func(t *testing.T) { testRowLocks(t, p) })
	t.Run("SilentLink", func(t *testing.T) { testSilentLink(t, p) })
	t.Run("PausedHolder", func(t *testing.T) { testPausedHolder(t, p) })
}

// testCharacterSets has a session that converts its text, and one that does not.
func testCharacterSets(t *testing.T, p places) {
	ctx, cfg := t.Context(), mysqlConfig(t, p.MySQL)
	plain := openDB(t, "mysql", cfg.FormatDSN())
	cfg.Params = map[string]string{"character_set_connection": "latin1"}
	converting := openDB(t, "mysql", cfg.FormatDSN())
	nothing := func(*sql.Tx) error { return nil }
	for _, resource := range []string{"é", "中'"} {
		must(t, sqlfence.MySQL.Do(ctx, plain, resource, 2, nothing))
		want(t, sqlfence.MySQL.Do(ctx, converting, resource, 1, nothing), fence.ErrStale)
		must(t, sqlfence.MySQL.Do(ctx, converting, resource, 2, func(tx *sql.Tx) error { return sqlfence.MySQL.Forget(ctx, tx, resource) }))
		must(t, sqlfence.MySQL.Do(ctx, plain, resource, 1, nothing))
	}
}

func testOrder(t *testing.T, c counter) {
	ctx, resource := t.Context(), t.Name()
	// As text 9 is above 10, and as floats the last three equal their predecessors.
	tokens := []anylock.Token{10, 1<<53 + 1, 1<<56 + 1, math.MaxInt64}
	for _, token := range tokens {
		want(t, c.add(ctx, resource, token-1, 1), nil)
		want(t, c.add(ctx, resource, token, 1), nil)
		want(t, c.add(ctx, resource, token-1, 100), fence.ErrStale)
		want(t, c.add(ctx, resource, token-1, 100), fence.ErrStale) // a refusal lowers nothing
		want(t, c.add(ctx, resource, token, 1), nil)
	}
	c.has(t, resource, math.MaxInt64, 3*len(tokens))
}

func testNames(t *testing.T, c counter) {
	base := t.Name()
	long := base + strings.Repeat("x", 511-len(base))
	names := []string{"{" + base + "}", base, long + "a", long + "b"}
	for _, end := range []string{"e", "E", "e ", "é", "e\x00", "\xff", "\xfe", `'"; --`, "{", "{tag}"} {
		names = append(names, base+end)
	}
	// The tokens fall, so two names that shared a fence would see a refusal.
	for i, name := range names {
		want(t, c.add(t.Context(), name, anylock.Token(100-i), 1), nil)
		want(t, c.add(t.Context(), name, 1, 1), fence.ErrStale)
	}
	want(t, c.add(t.Context(), "", 1, 1), anylock.ErrInvalid)
	want(t, c.add(t.Context(), long+"ab", 1, 1), anylock.ErrInvalid)
	want(t, c.add(t.Context(), base, 0, 1), anylock.ErrInvalid)
}

// testNoLostUpdate starts each holder's successor between the holder's read and
// its write. A guard may refuse either increment, but must lose none that it accepts.
func testNoLostUpdate(t *testing.T, c counter) {
	const last = 40
	var (
		holders  sync.WaitGroup
		accepted atomic.Int64
		hold     func(anylock.Token)
	)
	hold = func(token anylock.Token) {
		err := c(t.Context(), t.Name(), token, func(n int) int {
			if token < last {
				holders.Go(func() { hold(token + 1) })
				time.Sleep(5 * time.Millisecond) // room for the successor to overtake
			}
			return n + 1
		})
		if err == nil {
			accepted.Add(1)
		} else if want(t, err, fence.ErrStale); token == last {
			t.Error("the last holder was refused")
		}
	}
	hold(1)
	holders.Wait()
	c.has(t, t.Name(), last, int(accepted.Load()))
}

func testOwnTransaction(t *testing.T, p places) {
	ctx, resource := t.Context(), t.Name()
	for guard, db := range p.databases(t) {
		c := sqlCounter(guard, db)
		must(t, c.add(ctx, resource, 2, 1))

		// A caller that ignores the refusal still cannot commit.
		tx, err := db.BeginTx(ctx, nil)
		must(t, err)
		_, err = tx.ExecContext(ctx, writeSQL(resource, 100))
		must(t, err)
		want(t, guard.Check(ctx, tx, resource, 1), fence.ErrStale)
		want(t, tx.Commit(), sql.ErrTxDone)

		failure := errors.New("the function failed")
		want(t, guard.Do(ctx, db, resource, 3, func(tx *sql.Tx) error {
			_, err := tx.ExecContext(ctx, writeSQL(resource, 100))
			must(t, err)
			return failure
		}), failure)
		c.has(t, resource, 2, 1)

		if guard != sqlfence.SQLite { // whose readers hold up writers outside WAL mode
			testOldSnapshot(t, guard, db)
		}

		must(t, guard.Do(ctx, db, resource, 2, func(tx *sql.Tx) error { return guard.Forget(ctx, tx, resource) }))
		want(t, c.add(ctx, resource, 1, 1), nil)
		want(t, sqlfence.Dialect(0).CreateTable(ctx, db), anylock.ErrInvalid)
	}
}

// testOldSnapshot checks a token in a transaction that cannot see the successor.
func testOldSnapshot(t *testing.T, guard sqlfence.Dialect, db *sql.DB) {
	ctx, resource, c := t.Context(), t.Name()+"/snapshot", sqlCounter(guard, db)
	must(t, c.add(ctx, resource, 1, 1))
	tx, err := db.BeginTx(ctx, &sql.TxOptions{Isolation: sql.LevelRepeatableRead})
	must(t, err)
	defer func() { _ = tx.Rollback() }()
	must(t, tx.QueryRowContext(ctx, readSQL(resource)).Scan(new(int)))
	must(t, c.add(ctx, resource, 2, 1))
	if guard.Check(ctx, tx, resource, 1) == nil {
		t.Errorf("guard %d accepted a stale token under an old snapshot", guard)
	}
}

func testOwnPgxTransaction(t *testing.T, p places) {
	ctx, resource, pool := t.Context(), t.Name(), p.pool(t)
	must(t, pgxfence.CreateTable(ctx, pool))
	c := sqlCounter(sqlfence.Postgres, p.databases(t)[sqlfence.Postgres])
	must(t, c.add(ctx, resource, 2, 1))

	tx, err := pool.Begin(ctx)
	must(t, err)
	want(t, pgxfence.Check(ctx, tx, resource, 1), fence.ErrStale)
	want(t, tx.Commit(ctx), pgx.ErrTxClosed)

	must(t, pgxfence.Do(ctx, pool, resource, 2, func(tx pgx.Tx) error { return pgxfence.Forget(ctx, tx, resource) }))
	want(t, c.add(ctx, resource, 1, 1), nil)
}
