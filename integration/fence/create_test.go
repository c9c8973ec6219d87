//go:build unix

package fence_test

import (
	"context"
	"database/sql"
	"net/url"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/stdlib"

	"github.com/anylock/anylock/fence/pgxfence"
	"github.com/anylock/anylock/fence/sqlfence"
	"github.com/anylock/anylock/internal/testenv/faultnet"
	"github.com/anylock/anylock/internal/testenv/locktest"
)

func execAll(t *testing.T, db *sql.DB, statements ...string) {
	t.Helper()
	for _, statement := range statements {
		_, err := db.ExecContext(t.Context(), statement)
		must(t, err)
	}
}

func changeURL(t *testing.T, address string, change func(*url.URL)) string {
	u, err := url.Parse(address)
	must(t, err)
	change(u)
	return u.String()
}

func wantSearchPath(t *testing.T, err error) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), "search_path") {
		t.Errorf("got the error %v, want one that asks for a search_path", err)
	}
}

func testCreateTable(t *testing.T, p places) {
	ctx, admin := t.Context(), p.databases(t)
	newPostgres := func(t *testing.T, name string) (places, *sql.DB) {
		execAll(t, admin[sqlfence.Postgres], "CREATE DATABASE "+name)
		address := changeURL(t, p.Postgres, func(u *url.URL) { u.Path = "/" + name })
		return places{Postgres: address}, openDB(t, "pgx", address)
	}

	t.Run("WithoutThePrivilege", func(t *testing.T) {
		const grant = "GRANT SELECT, INSERT, UPDATE, DELETE ON anylock_fence TO "
		execAll(t, admin[sqlfence.Postgres], "REVOKE CREATE ON SCHEMA public FROM PUBLIC", "CREATE USER app PASSWORD 'word'", grant+"app")
		execAll(t, admin[sqlfence.MySQL], "CREATE USER app@'127.0.0.1' IDENTIFIED BY 'word'", grant+"app@'127.0.0.1'")
		login := func(u *url.URL) { u.User = url.UserPassword("app", "word") }
		app := places{Postgres: changeURL(t, p.Postgres, login), MySQL: changeURL(t, p.MySQL, login), SQLite: p.SQLite}
		for guard, db := range app.databases(t) {
			want(t, guard.CreateTable(ctx, db), nil)
			want(t, guard.Do(ctx, db, t.Name(), 1, func(tx *sql.Tx) error { return guard.Forget(ctx, tx, t.Name()) }), nil)
		}
		want(t, pgxfence.CreateTable(ctx, app.pool(t)), nil)
		want(t, sqlfence.SQLite.CreateTable(ctx, openDB(t, "sqlite", "file:"+p.SQLite+"?mode=ro")), nil)
	})

	// Supabase grants every new table to the roles of its public API.
	t.Run("DefaultPrivileges", func(t *testing.T) {
		_, db := newPostgres(t, "supabase")
		execAll(t, db, "CREATE ROLE anon", "CREATE ROLE authenticated", "CREATE ROLE service_role",
			"ALTER DEFAULT PRIVILEGES IN SCHEMA public GRANT ALL ON TABLES TO anon, authenticated, service_role")
		mayUse := func(role string, want bool) {
			t.Helper()
			var got bool
			must(t, db.QueryRowContext(ctx, "SELECT has_table_privilege($1, 'anylock_fence', 'SELECT, INSERT, UPDATE, DELETE, TRUNCATE')", role).Scan(&got))
			if got != want {
				t.Errorf("%s may use the table: %t, want %t", role, got, want)
			}
		}
		must(t, sqlfence.Postgres.CreateTable(ctx, db))
		mayUse("anon", false)
		mayUse("authenticated", false)
		mayUse("service_role", true)

		execAll(t, db, "GRANT ALL ON anylock_fence TO authenticated")
		must(t, sqlfence.Postgres.CreateTable(ctx, db))
		mayUse("authenticated", true)
	})

	// The default search path starts with the schema that has the role's name.
	t.Run("SchemasOfRoles", func(t *testing.T) {
		shared, db := newPostgres(t, "roles")
		as := func(role, params string) *sql.DB {
			return openDB(t, "pgx", changeURL(t, shared.Postgres, func(u *url.URL) {
				u.User, u.RawQuery = url.UserPassword(role, "word"), u.RawQuery+params
			}))
		}
		refused := func(db *sql.DB) {
			t.Helper()
			wantSearchPath(t, sqlfence.Postgres.CreateTable(ctx, db))
		}
		for _, role := range []string{"web", "worker"} {
			execAll(t, db, "CREATE USER "+role+" PASSWORD 'word'", "CREATE SCHEMA AUTHORIZATION "+role)
		}
		for range 2 {
			must(t, sqlfence.Postgres.CreateTable(ctx, as("web", "")))
		}
		refused(as("worker", ""))
		refused(db) // which would make one in public

		// A path that is given means that the tables are apart on purpose.
		must(t, sqlfence.Postgres.CreateTable(ctx, as("worker", "&search_path=worker")))
		must(t, sqlfence.Postgres.CreateTable(ctx, as("web", "&search_path=web")))
		refused(as("web", ""))
	})

	// A snapshot from before the wait would miss the table that the other role has made meanwhile.
	t.Run("RolesAtOnceAboveReadCommitted", func(t *testing.T) {
		shared, db := newPostgres(t, "repeatable")
		execAll(t, db, "ALTER DATABASE repeatable SET default_transaction_isolation = 'repeatable read'")
		for _, role := range []string{"first", "by_sql", "by_pgx"} {
			execAll(t, db, "CREATE USER "+role+" PASSWORD 'word'", "CREATE SCHEMA AUTHORIZATION "+role)
		}
		as := func(role string) string {
			return changeURL(t, shared.Postgres, func(u *url.URL) { u.User = url.UserPassword(role, "word") })
		}
		first, err := openDB(t, "pgx", as("first")).BeginTx(ctx, nil)
		must(t, err)
		defer func() { _ = first.Rollback() }()
		_, err = first.ExecContext(ctx, "SELECT pg_advisory_xact_lock(hashtext('anylock_fence')); CREATE TABLE anylock_fence ()")
		must(t, err)

		bySQL, byPgx, errs := openDB(t, "pgx", as("by_sql")), places{Postgres: as("by_pgx")}.pool(t), make(chan error, 2)
		go func() { errs <- sqlfence.Postgres.CreateTable(ctx, bySQL) }()
		go func() { errs <- pgxfence.CreateTable(ctx, byPgx) }()
		locktest.Eventually(t, "both wait for the first", func() bool {
			var waiting int
			must(t, db.QueryRowContext(ctx, "SELECT count(*) FROM pg_locks WHERE locktype = 'advisory' AND NOT granted").Scan(&waiting))
			return waiting == 2
		})
		must(t, first.Commit())
		for range 2 {
			wantSearchPath(t, <-errs)
		}
	})

	t.Run("BesideAPausedProcess", func(t *testing.T) {
		paused, err := admin[sqlfence.Postgres].BeginTx(ctx, nil)
		must(t, err)
		defer func() { _ = paused.Rollback() }()
		_, err = paused.ExecContext(ctx, "SELECT pg_advisory_xact_lock(hashtext('anylock_fence'))")
		must(t, err)
		ctx, cancel := context.WithTimeout(ctx, generous)
		defer cancel()
		must(t, sqlfence.Postgres.CreateTable(ctx, admin[sqlfence.Postgres]))
	})

	// So a process that pauses there leaves no transaction open to hold up the others.
	t.Run("CommitsUnanswered", func(t *testing.T) {
		unanswered, db := newPostgres(t, "unanswered")
		config, err := pgx.ParseConfig(unanswered.Postgres)
		must(t, err)
		link := faultnet.New()
		defer link.Close()
		config.DialFunc = link.Dial
		paused := stdlib.OpenDB(*config, stdlib.OptionShouldPing(func(context.Context, stdlib.ShouldPingParams) bool { return false }))
		defer func() { _ = paused.Close() }()
		must(t, paused.PingContext(ctx))

		link.HoldReplies()
		defer link.Heal()
		go func() { _ = sqlfence.Postgres.CreateTable(ctx, paused) }()
		locktest.Eventually(t, "the table is there", func() bool {
			_, err := db.ExecContext(ctx, "SELECT FROM anylock_fence")
			return err == nil
		})
	})

	t.Run("SchemasOfTenants", func(t *testing.T) {
		shared, db := newPostgres(t, "tenants")
		execAll(t, db, "CREATE SCHEMA tenant")
		tenant := changeURL(t, shared.Postgres, func(u *url.URL) { u.RawQuery += "&search_path=tenant" })
		must(t, sqlfence.Postgres.CreateTable(ctx, openDB(t, "pgx", tenant)))
		must(t, sqlfence.Postgres.CreateTable(ctx, db))
	})

	// A subscriber stops at the first change to a table that it lacks.
	t.Run("Publication", func(t *testing.T) {
		published, db := newPostgres(t, "published")
		execAll(t, db, "CREATE PUBLICATION everything FOR ALL TABLES")
		must(t, sqlfence.Postgres.CreateTable(ctx, db)) // nobody subscribes yet
		execAll(t, db, "DROP TABLE anylock_fence", "SELECT pg_create_logical_replication_slot('subscriber', 'pgoutput')")
		for _, create := range []func(context.Context) error{
			func(ctx context.Context) error { return sqlfence.Postgres.CreateTable(ctx, db) },
			func(ctx context.Context) error { return pgxfence.CreateTable(ctx, published.pool(t)) },
		} {
			if err := create(ctx); err == nil || !strings.Contains(err.Error(), "publication everything") {
				t.Fatalf("got the error %v, want one that names the publication", err)
			}
		}

		execAll(t, db, "CREATE TABLE anylock_fence (resource bytea PRIMARY KEY, token bigint NOT NULL)")
		must(t, sqlfence.Postgres.CreateTable(ctx, db))
		for range 2 { // a published table takes updates and deletes only if it has a key
			must(t, sqlfence.Postgres.Do(ctx, db, "a", 1, func(tx *sql.Tx) error { return sqlfence.Postgres.Forget(ctx, tx, "b") }))
		}
	})
}
