package sql_test

import (
	"context"
	"fmt"
	"net"
	"os"
	osexec "os/exec"
	"strings"
	"testing"
	"time"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/internal/testenv"
	"github.com/anylock/anylock/internal/testenv/servers"
)

// A stock dump locks every table until it ends. This one waits for its reader, over the leases' renewals.
func dumpCostsNoLease(t *testing.T, db database) {
	const ttl = 6 * time.Second
	exec(t, db.admin, "CREATE TABLE things AS SELECT n, repeat('x', 200) AS filler FROM "+db.numbers+" WHERE n <= 5000")
	c := open(t, db.url)
	var leases []anylock.Lease
	for i := range 20 {
		leases = append(leases, take(t, c, fmt.Sprint(i), anylock.WithTTL(ttl)))
	}
	time.Sleep(ttl / 4)

	host, port, err := net.SplitHostPort(parse(t, db.url).Host)
	must(t, err)
	dump := osexec.CommandContext(t.Context(), "mariadb-dump", "--no-defaults", "--host", host, "--port", port, "--user", "admin", db.name)
	dump.Env, dump.Stdout, dump.Stderr = append(os.Environ(), "MYSQL_PWD="+awkward), &slowReader{pause: ttl * 3 / 10}, t.Output()
	must(t, dump.Run())
	for _, l := range leases {
		must(t, l.Err())
	}
	isRenewed(t, leases[0])
	for _, l := range leases {
		must(t, l.Unlock(t.Context()))
	}
}

// slowReader takes a program's output, and pauses at the first.
type slowReader struct{ pause time.Duration }

func (r *slowReader) Write(p []byte) (int, error) {
	time.Sleep(r.pause)
	r.pause = 0
	return len(p), nil
}

// firstUseGrants are the first that the manual lists.
func firstUseGrants(t *testing.T, db database) {
	page, err := os.ReadFile("../../docs/stores/mysql.md")
	must(t, err)
	_, block, _ := strings.Cut(string(page), "```sql\n")
	block, _, _ = strings.Cut(block, ";\n```")
	grants := strings.Split(strings.NewReplacer("shop", "%[3]s", " app", " %[1]s").Replace(block), ";")
	db.user = db.user[:1] // which grants nothing
	url := db.newUser(t, grants...)
	c := open(t, url)
	handOff(t, c, open(t, url))
	_, err = c.Once(t.Context(), "job", time.Now(), func(context.Context, anylock.Lease) error { return nil })
	must(t, err)
	must(t, c.Forget(t.Context(), "job"))
	warns(t, c)
}

// The roles and default privileges are those of a Supabase project.
func apiRolesGetNothing(t *testing.T, db database) {
	exec(t, db.admin, "CREATE ROLE anon", "CREATE ROLE authenticated", "CREATE ROLE service_role",
		"ALTER DEFAULT PRIVILEGES IN SCHEMA public GRANT ALL ON TABLES TO anon, authenticated, service_role")
	take(t, open(t, db.url), "a")
	for role, want := range map[string]int{"anon": 0, "authenticated": 0, "service_role": 4} {
		got := count(t, db.admin, `SELECT count(*) FROM pg_tables WHERE tablename LIKE 'anylock%'
			AND has_table_privilege('`+role+`', tablename::text, 'SELECT, INSERT, UPDATE, DELETE, TRUNCATE')`)
		if got != want {
			t.Errorf("%s may use %d tables, want %d", role, got, want)
		}
	}
}

func TestPostgresSubscriberIsNotStopped(t *testing.T) {
	t.Parallel()
	d := testenv.Start(t, servers.Postgres, servers.Options{Args: []string{"--wal_level=logical"}})
	for _, what := range []string{"ALL TABLES", "TABLES IN SCHEMA public"} {
		from, to := newDatabase(t, d, postgresDialect), newDatabase(t, d, postgresDialect)
		exec(t, from.admin, "CREATE TABLE things (n serial PRIMARY KEY)", "CREATE PUBLICATION everything FOR "+what,
			"SELECT pg_create_logical_replication_slot('"+to.name+"', 'pgoutput')")
		exec(t, to.admin, "CREATE TABLE things (n int PRIMARY KEY)",
			"CREATE SUBSCRIPTION "+to.name+" CONNECTION '"+from.url+"' PUBLICATION everything WITH (create_slot = false)")
		follows := func() {
			t.Helper()
			n := count(t, from.admin, "INSERT INTO things DEFAULT VALUES RETURNING n")
			eventually(t, "the subscriber follows", func() bool { return count(t, to.admin, "SELECT count(*) FROM things") == n })
		}

		c := open(t, from.url)
		refused(t, c, "a", anylock.ErrInvalid, `"everything"`, "TRUNCATE anylock_format, anylock_claim")
		follows()

		exec(t, to.admin, to.schema[0], "TRUNCATE anylock_format, anylock_claim")
		exec(t, from.admin, from.schema...)
		handOff(t, c, open(t, from.url))
		follows()
		exec(t, to.admin, "ALTER SUBSCRIPTION "+to.name+" REFRESH PUBLICATION")
		eventually(t, "the tables are copied", func() bool { return count(t, to.admin, "SELECT count(*) FROM anylock_format") == 1 })
		exec(t, to.admin, "ALTER SUBSCRIPTION "+to.name+" DISABLE")
	}

	// Nothing stands in the way of tables that would reach no subscriber.
	db := newDatabase(t, d, postgresDialect)
	exec(t, db.admin, "CREATE SCHEMA locks", "CREATE PUBLICATION everything FOR TABLES IN SCHEMA public",
		"SELECT pg_create_logical_replication_slot('"+db.name+"', 'pgoutput')")
	take(t, open(t, withParams(t, db.url, "search_path", "locks")), "a")
	exec(t, db.admin, "SELECT pg_drop_replication_slot('"+db.name+"')")
	take(t, open(t, withParams(t, db.url, "search_path", "public")), "a")
}

// Neither server is run. These only give their version as those do.
func TestTiDBIsUnsupported(t *testing.T) {
	t.Parallel()
	d := testenv.Start(t, servers.MariaDB, servers.Options{Args: []string{"--version=8.0.11-TiDB-v8.5.0"}})
	refused(t, open(t, d.URL), "a", anylock.ErrInvalid, "TiDB", "not supported")
	refused(t, over(t, mysqlDialect.wrap(connect(t, d.URL))), "a", anylock.ErrInvalid, "TiDB", "not supported")
}

func cockroachDBIsUnsupported(t *testing.T, db database) {
	exec(t, db.admin, "CREATE FUNCTION version() RETURNS text RETURN 'CockroachDB CCL v24.1.0 (x86_64-pc-linux-gnu)'",
		"ALTER DATABASE "+db.name+" SET search_path = public, pg_catalog")
	for _, b := range []backend.Backend{openBackend(t, db.url, nil), db.wrap(connect(t, db.url))} {
		refused(t, over(t, b), "a", anylock.ErrInvalid, "CockroachDB", "not supported")
	}
}

func readingAMarkTakesNoTransactionID(t *testing.T, db database) {
	const reads = 100
	b := openBackend(t, db.url, nil)
	lastLoss(t, b)
	before := count(t, db.admin, "SELECT txid_current()")
	for range reads {
		_, err := b.Mark(t.Context(), backend.Key{}, 0)
		must(t, err)
	}
	if n := count(t, db.admin, "SELECT txid_current()") - before; n > reads/2 { // autovacuum takes some
		t.Errorf("%d reads took %d transaction IDs", reads, n)
	}
	readOnly := withParams(t, db.url, "quarantine", "off", "options", "-c default_transaction_read_only=on")
	if _, err := openBackend(t, readOnly, nil).Mark(t.Context(), backend.Key{}, 0); err == nil {
		t.Error("a mark was read from a server that may lag")
	}
}
