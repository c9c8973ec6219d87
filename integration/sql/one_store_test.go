package sql_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/sqlbackend/mysql"
	"github.com/anylock/anylock/sqlbackend/postgres"
)

const copiesOfTables = "SELECT count(*) FROM pg_class WHERE relname = 'anylock_claim'"

// session returns a pool of one session, which has run the statements.
func session(t *testing.T, url string, statements ...string) *sql.DB {
	t.Helper()
	handle := connect(t, url)
	handle.SetMaxOpenConns(1)
	exec(t, handle, statements...)
	return handle
}

// oneHolder has the clients try for one name at once.
func oneHolder(t *testing.T, clients ...*anylock.Client) {
	t.Helper()
	oneHolderElse(t, anylock.ErrBusy, clients...)
}

// oneHolderElse is oneHolder where the others get refusal.
func oneHolderElse(t *testing.T, refusal error, clients ...*anylock.Client) {
	t.Helper()
	var holders atomic.Int32
	var all sync.WaitGroup
	for _, c := range clients {
		all.Go(func() {
			if _, err := c.TryLock(t.Context(), "a"); err == nil {
				holders.Add(1)
			} else if !errors.Is(err, refusal) {
				t.Error(err)
			}
		})
	}
	all.Wait()
	if holders.Load() != 1 {
		t.Fatalf("%d holders, want 1", holders.Load())
	}
}

func sessionsDifferInSearchPath(t *testing.T, db database) {
	exec(t, db.admin, "CREATE SCHEMA one", "CREATE SCHEMA two", "CREATE SCHEMA three")
	cfg, err := pgxpool.ParseConfig(db.url)
	must(t, err)
	cfg.AfterConnect = func(ctx context.Context, conn *pgx.Conn) error {
		_, err := conn.Exec(ctx, "SET search_path = three")
		return err
	}
	pool, err := pgxpool.NewWithConfig(t.Context(), cfg)
	must(t, err)
	t.Cleanup(pool.Close)
	one, two := session(t, db.url, "SET search_path = one"), session(t, db.url, "SET search_path = two")
	oneHolderElse(t, anylock.ErrInvalid, over(t, postgres.NewDB(one)), over(t, postgres.NewDB(two)), over(t, postgres.New(pool)), open(t, db.url))
	if n := count(t, db.admin, copiesOfTables); n != 1 {
		t.Errorf("%d schemas have tables", n)
	}
}

func sessionChangesItsSearchPath(t *testing.T, db database) {
	moving := session(t, db.url)
	first, second := over(t, postgres.NewDB(moving)), open(t, db.url)
	take(t, first, "a")
	exec(t, moving, "SET search_path = ''")
	handOff(t, second, first)
	handOff(t, first, second)
	if count(t, moving, "SELECT cardinality(current_schemas(false))") != 0 {
		t.Error("the session's search path was changed")
	}
}

func rolesHaveASchemaEach(t *testing.T, db database) {
	const ownSchema = "CREATE SCHEMA AUTHORIZATION %[1]s"
	exec(t, db.admin, "REVOKE CREATE ON SCHEMA public FROM PUBLIC")
	first, second := db.newUser(t, ownSchema), db.newUser(t, ownSchema)
	home := parse(t, first).User.Username()
	c := open(t, first)
	take(t, c, "a")
	warns(t, c)
	named := withParams(t, second, "search_path", home)
	refused(t, open(t, second), "a", anylock.ErrInvalid, "search_path="+home)
	refused(t, open(t, withParams(t, second, "search_path", `"$user", public`)), "a", anylock.ErrInvalid, "search_path="+home)
	refused(t, open(t, named), "a", anylock.ErrDenied, home)

	exec(t, db.admin, "GRANT USAGE ON SCHEMA "+home+" TO PUBLIC", "GRANT ALL ON ALL TABLES IN SCHEMA "+home+" TO PUBLIC")
	refused(t, open(t, named), "a", anylock.ErrBusy)
	handOff(t, c, open(t, named))
}

func searchPathChoosesTheSchema(t *testing.T, db database) {
	const odd = `"It's a \ ""schema"", $1 anylock_"`
	exec(t, db.admin, "CREATE SCHEMA one", "CREATE SCHEMA "+odd)
	inOne, inOdd := withParams(t, db.url, "search_path", "absent, ONE"), withParams(t, db.url, "search_path", odd)
	for _, url := range []string{inOne, inOdd, db.url} {
		take(t, open(t, url), "a", anylock.WithOwner(parse(t, url).Query().Get("search_path")+"!"))
		handOff(t, open(t, url), open(t, url))
	}
	if n := count(t, db.admin, copiesOfTables); n != 3 {
		t.Errorf("%d schemas have tables, want 3", n)
	}

	for how, c := range map[string]*anylock.Client{
		"options":              open(t, withParams(t, db.url, "options", "-c search_path=one")),
		"a handle":             over(t, postgres.NewDB(connect(t, inOne))),
		"a handle after a SET": over(t, postgres.NewDB(session(t, inOne, "SET search_path = public"))),
	} {
		entries, err := c.Inspect(t.Context(), "a")
		if err != nil || len(entries) != 1 || entries[0].Owner != "absent, ONE!" {
			t.Errorf("through %s, got %+v, %v", how, entries, err)
		}
	}
	refused(t, open(t, withParams(t, db.url, "search_path", "absent")), "a", anylock.ErrInvalid, "search_path")
}

func severalSchemasHaveTables(t *testing.T, db database) {
	for _, schema := range []string{"admin", "other"} {
		exec(t, session(t, db.url, "CREATE SCHEMA "+schema, "SET search_path = "+schema), db.schema...)
	}
	refused(t, open(t, db.url), "a", anylock.ErrInvalid, "search_path=", "admin", "other")
	refused(t, over(t, postgres.NewDB(session(t, db.url, "SET search_path = other"))), "a", anylock.ErrInvalid, "search_path=")
	take(t, open(t, withParams(t, db.url, "search_path", "other")), "a")

	exec(t, db.admin, fmt.Sprintf("ALTER DATABASE %s SET search_path = other", db.name))
	refused(t, open(t, db.url), "a", anylock.ErrBusy)
}

// A client that used tables off its path would lose them to any that are later made on it.
func tablesOffThePath(t *testing.T, db database) {
	exec(t, session(t, db.url, "CREATE SCHEMA locks", "SET search_path = locks"), db.schema...)
	refused(t, open(t, db.url), "a", anylock.ErrInvalid, "search_path=", "locks")
	if n := count(t, db.admin, copiesOfTables); n != 1 {
		t.Errorf("%d schemas have tables", n)
	}
	take(t, open(t, withParams(t, db.url, "search_path", "public")), "other")
	oneHolder(t, open(t, db.url), open(t, db.url))
}

func tablesAppearEarlierOnThePath(t *testing.T, db database) {
	exec(t, db.admin, "CREATE SCHEMA early", fmt.Sprintf("ALTER DATABASE %s SET search_path = early, public", db.name))
	both := withParams(t, db.url, "search_path", "early, public")
	take(t, open(t, db.url), "a")
	refused(t, open(t, both), "a", anylock.ErrBusy)
	take(t, open(t, withParams(t, db.url, "search_path", "early")), "other")
	for _, url := range []string{db.url, both} {
		refused(t, open(t, url), "a", anylock.ErrInvalid, "search_path=", "early", "public")
	}
}

func tablesAppearOnAnotherSessionsPath(t *testing.T, db database) {
	take(t, over(t, postgres.NewDB(session(t, db.url, "CREATE SCHEMA one", "SET search_path = one"))), "a")
	take(t, open(t, withParams(t, db.url, "search_path", "public")), "other")
	refused(t, open(t, db.url), "a", anylock.ErrInvalid, "search_path=", "one", "public")
}

func sessionsDifferInDatabase(t *testing.T, db database) {
	other := db.name + "_other"
	exec(t, db.admin, "CREATE DATABASE "+other)
	moving := session(t, db.url, "USE "+other)
	c, rival := over(t, mysql.New(moving)), open(t, db.url)
	oneHolder(t, c, rival)

	exec(t, moving, "USE "+other)
	handOff(t, rival, c)
	handOff(t, c, rival)
	if n := count(t, db.admin, "SELECT count(*) FROM information_schema.tables WHERE table_schema = '"+other+"'"); n != 0 {
		t.Errorf("the other database has %d tables", n)
	}
	refused(t, over(t, mysql.New(connect(t, withDatabase(t, db.url, "")))), "a", anylock.ErrInvalid, "database")
}
