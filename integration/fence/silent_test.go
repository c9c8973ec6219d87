//go:build unix

package fence_test

import (
	"context"
	"database/sql"
	"errors"
	"net/url"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/redis/go-redis/v9"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/fence/pgxfence"
	"github.com/anylock/anylock/fence/redisfence"
	"github.com/anylock/anylock/fence/sqlfence"
	"github.com/anylock/anylock/internal/testenv/faultnet"
	"github.com/anylock/anylock/rowlock"
	"github.com/anylock/anylock/rowlock/pgxrowlock"
)

// A silentCall is a call of a guard or of the row lock, in which the link is to fall silent.
type silentCall struct {
	*testing.T
	link *faultnet.Link
	// address is the URL that leads through the link.
	address string
}

var errWork = errors.New("the function failed")

// testSilentLink has the store fall silent at each kind of statement, and then ends the
// context. No driver has a timeout of its own.
func testSilentLink(t *testing.T, p places) {
	run := func(name, store string, call func(ctx context.Context, s silentCall) error) {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			returnsInSilence(t, store, call)
		})
	}
	for name, d := range map[string]struct {
		guard  sqlfence.Dialect
		locker rowlock.Dialect
		url    string
	}{
		"PostgreSQL": {sqlfence.Postgres, rowlock.Postgres, p.Postgres},
		"MySQL":      {sqlfence.MySQL, rowlock.MySQL, p.MySQL},
	} {
		run(name+"/Commit", d.url, func(ctx context.Context, s silentCall) error {
			return d.guard.Do(ctx, s.open(d.guard), s.Name(), 1, func(*sql.Tx) error { return s.silence(nil) })
		})
		run(name+"/Rollback", d.url, func(ctx context.Context, s silentCall) error {
			return d.guard.Do(ctx, s.open(d.guard), s.Name(), 1, func(*sql.Tx) error { return s.silence(errWork) })
		})
		run(name+"/CreateTable", d.url, func(ctx context.Context, s silentCall) error {
			db := s.open(d.guard)
			s.link.HoldReplies()
			return d.guard.CreateTable(ctx, db)
		})
		run(name+"/Forget", d.url, func(ctx context.Context, s silentCall) error {
			tx := s.begin(d.guard)
			s.link.HoldReplies()
			return d.guard.Forget(ctx, tx, s.Name())
		})
		for statement, token := range map[string]anylock.Token{"Check": 1, "CheckRollsBack": 0} {
			run(name+"/"+statement, d.url, func(ctx context.Context, s silentCall) error {
				tx := s.begin(d.guard)
				s.link.HoldReplies()
				err := d.guard.Check(ctx, tx, s.Name(), token)
				want(s.T, tx.Commit(), sql.ErrTxDone)
				return err
			})
		}
		// The row comes, but not the end of the result.
		run(name+"/RowLock", d.url, func(ctx context.Context, s silentCall) error {
			tx := s.begin(d.guard)
			s.link.ClipReplies()
			return d.locker.Lock(ctx, tx, rowlock.Row{Table: "counter", Key: map[string]any{"n": -1}})
		})
	}

	run("pgx/Commit", p.Postgres, func(ctx context.Context, s silentCall) error {
		return pgxfence.Do(ctx, places{Postgres: s.address}.pool(s.T), s.Name(), 1, func(pgx.Tx) error { return s.silence(nil) })
	})
	run("pgx/Rollback", p.Postgres, func(ctx context.Context, s silentCall) error {
		return pgxfence.Do(ctx, places{Postgres: s.address}.pool(s.T), s.Name(), 1, func(pgx.Tx) error { return s.silence(errWork) })
	})
	run("pgx/RowLock", p.Postgres, func(ctx context.Context, s silentCall) error {
		return pgx.BeginFunc(ctx, places{Postgres: s.address}.pool(s.T), func(tx pgx.Tx) error {
			s.link.ClipReplies()
			return pgxrowlock.Lock(ctx, tx, rowlock.Row{Table: "counter", Key: map[string]any{"n": -1}})
		})
	})

	run("Redis/Raise", p.Redis, func(ctx context.Context, s silentCall) error {
		rdb := s.redis()
		s.link.HoldReplies()
		return redisfence.Do(ctx, rdb, s.Name(), 1, func(redis.Cmdable) error { return nil })
	})
	run("Redis/Write", p.Redis, func(ctx context.Context, s silentCall) error {
		return redisfence.Do(ctx, s.redis(), s.Name(), 1, func(write redis.Cmdable) error { return s.silence(write.Incr(ctx, s.Name()).Err()) })
	})
	run("Redis/Forget", p.Redis, func(ctx context.Context, s silentCall) error {
		rdb := s.redis()
		s.link.HoldReplies()
		return redisfence.Forget(ctx, rdb, s.Name())
	})
}

func (s silentCall) silence(result error) error {
	s.link.HoldReplies()
	return result
}

// open returns a pool that has a connection.
func (s silentCall) open(guard sqlfence.Dialect) *sql.DB {
	driver, dsn := "pgx", s.address
	if guard == sqlfence.MySQL {
		cfg := mysqlConfig(s.T, s.address)
		cfg.InterpolateParams = true // so that a query's first reply is its result
		driver, dsn = "mysql", cfg.FormatDSN()
	}
	db := openDB(s.T, driver, dsn)
	must(s.T, db.PingContext(s.Context()))
	return db
}

// begin returns a transaction that outlasts the call's context.
func (s silentCall) begin(guard sqlfence.Dialect) *sql.Tx {
	tx, err := s.open(guard).BeginTx(s.Context(), nil)
	must(s.T, err)
	return tx
}

func (s silentCall) redis() *redis.Client {
	o, err := redis.ParseURL(s.address)
	must(s.T, err)
	o.ReadTimeout = -1
	rdb := redis.NewClient(o)
	s.Cleanup(func() { _ = rdb.Close() })
	must(s.T, rdb.Ping(s.Context()).Err())
	return rdb
}

func returnsInSilence(t *testing.T, store string, call func(context.Context, silentCall) error) {
	link := faultnet.New()
	t.Cleanup(link.Close)
	defer link.Cut() // or closing a pool would wait for the server
	u, err := url.Parse(store)
	must(t, err)
	u.Host, err = link.Listen(u.Host)
	must(t, err)

	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	go func() {
		for !link.Held() && ctx.Err() == nil {
			time.Sleep(time.Millisecond)
		}
		time.Sleep(50 * time.Millisecond) // for the driver to read what did arrive
		cancel()
	}()
	watchdog := time.AfterFunc(generous/4, link.Cut)
	err = call(ctx, silentCall{t, link, u.String()})
	switch {
	case !watchdog.Stop():
		t.Error("the call did not return until the link was cut")
	case !link.Held():
		t.Errorf("the call returned %v before the link fell silent", err)
	case err == nil || errors.Is(err, rowlock.ErrNotFound):
		t.Errorf("the call returned %v, though it had no whole answer", err)
	}
}
