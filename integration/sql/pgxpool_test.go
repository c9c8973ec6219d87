package sql_test

import (
	"context"
	"database/sql"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/jackc/pgx/v5/stdlib"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/sqlbackend/postgres"
)

// roleOnly returns the URL of a user who may use the tables only after the hook has run.
func roleOnly(t *testing.T, db database) (url string, hook func(context.Context, *pgx.Conn) error) {
	exec(t, db.admin, db.schema...)
	role := parse(t, db.newUser(t, db.grants...)).User.Username()
	return db.newUser(t, "ALTER ROLE %[1]s NOINHERIT", "GRANT "+role+" TO %[1]s"), func(ctx context.Context, conn *pgx.Conn) error {
		_, err := conn.Exec(ctx, "SET ROLE "+role)
		return err
	}
}

func fullPgxPool(t *testing.T, db database) {
	url, setRole := roleOnly(t, db)
	var closed atomic.Int32
	pool := pgxPool(t, withParams(t, url, "pool_max_conns", "1"), func(cfg *pgxpool.Config) {
		cfg.ConnConfig.Password = ""
		cfg.BeforeConnect = func(_ context.Context, cfg *pgx.ConnConfig) error {
			cfg.Password = awkward
			return nil
		}
		cfg.AfterConnect = setRole
		cfg.BeforeClose = func(*pgx.Conn) { closed.Add(1) }
	})
	defer fillPgxPool(t, pool)()
	c := over(t, postgres.New(pool))
	isRenewed(t, take(t, c, "a", fourSeconds))
	must(t, c.Close())
	if closed.Load() == 0 {
		t.Error("BeforeClose was not called")
	}
}

func serverHasRoomOnlyForThePool(t *testing.T, db database) {
	exec(t, db.admin, db.schema...)
	url := db.newUser(t, append([]string{"ALTER ROLE %[1]s CONNECTION LIMIT 1"}, db.grants...)...)
	pool := pgxPool(t, withParams(t, url, "pool_max_conns", "1"))
	must(t, pool.Ping(t.Context()))
	pinsNothing(t, over(t, postgres.New(pool)), open(t, db.url), func() error { return pool.Ping(t.Context()) })
}

func handleSetsARole(t *testing.T, db database) {
	url, setRole := roleOnly(t, db)
	cfg, err := pgx.ParseConfig(url)
	must(t, err)
	handle := sql.OpenDB(stdlib.GetConnector(*cfg, stdlib.OptionAfterConnect(setRole)))
	t.Cleanup(func() { _ = handle.Close() })
	handOff(t, open(t, db.url), over(t, postgres.NewDB(handle)))
}

// slowCommitUnderARole has a call that is slow, and must not be taken for a silent link. A session
// that has changed its role does not see what its own login is running.
func slowCommitUnderARole(t *testing.T, db database) {
	url, setRole := roleOnly(t, db)
	c := over(t, postgres.New(pgxPool(t, url, func(cfg *pgxpool.Config) { cfg.AfterConnect = setRole })))
	take(t, c, "quick")
	exec(t, db.admin, "CREATE SEQUENCE tries",
		"CREATE FUNCTION dawdle() RETURNS trigger SECURITY DEFINER LANGUAGE plpgsql AS 'BEGIN PERFORM nextval(''public.tries''), pg_sleep(2); RETURN NULL; END'",
		`CREATE CONSTRAINT TRIGGER slow AFTER INSERT ON anylock_claim INITIALLY DEFERRED
		 FOR EACH ROW WHEN (NEW.queue = 'anylock:slow') EXECUTE FUNCTION dawdle()`)
	_, err := c.Lock(t.Context(), "slow", anylock.WithTTL(time.Hour), anylock.WithMaxWait(generous))
	must(t, err)
	if tries := count(t, db.admin, "SELECT last_value FROM tries"); tries != 1 {
		t.Errorf("the claim was stored %d times", tries)
	}
}

func handleMoves(t *testing.T, db database) {
	exec(t, db.admin, db.schema...)
	old, oldURL := throughLink(t, db.url)
	var url atomic.Pointer[string]
	url.Store(&oldURL)
	cfg, err := pgx.ParseConfig(oldURL)
	must(t, err)
	handle := stdlib.OpenDB(*cfg, stdlib.OptionBeforeConnect(func(_ context.Context, c *pgx.ConnConfig) error {
		current, err := pgx.ParseConfig(*url.Load())
		if err == nil {
			c.Port, c.Fallbacks = current.Port, current.Fallbacks
		}
		return err
	}))
	t.Cleanup(func() { _ = handle.Close() })
	c := over(t, postgres.NewDB(handle))
	take(t, c, "before")

	url.Store(&db.url)
	old.Close()
	take(t, c, "after")
}
