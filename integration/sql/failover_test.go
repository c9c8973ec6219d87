//go:build slow

package sql_test

import (
	"context"
	"database/sql"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/internal/testenv"
	"github.com/anylock/anylock/internal/testenv/servers"
	"github.com/anylock/anylock/sqlbackend/postgres"
)

func TestPostgresFailover(t *testing.T) {
	withAndWithoutQuarantine(t, servers.PostgresStandby, func(t *testing.T, d *servers.Deployment, url string) anylock.Lease {
		primary, standby := d.Nodes[0], d.Nodes[1]
		c := open(t, url)
		if url == d.URL {
			warns(t, c)
		} else {
			warns(t, c, "asynchronous")
		}
		awaitTables(t, urlOf(standby))
		if _, err := open(t, urlOf(standby)).Check(t.Context()); err == nil || !strings.Contains(err.Error(), "is a standby") {
			t.Errorf("on the standby, Check gave %v", err)
		}

		// Replication is cut, and not the server stopped, so that the promotion is quick.
		exec(t, connect(t, urlOf(standby)), "ALTER SYSTEM SET primary_conninfo = ''", "SELECT pg_reload_conf()")
		admin := connect(t, urlOf(primary))
		eventually(t, "replication has stopped", func() bool { return count(t, admin, "SELECT count(*) FROM pg_stat_replication") == 0 })
		first := take(t, c, "a", long)
		must(t, primary.Kill())
		promote(t, standby)
		return first
	})
}

func TestMariaDBFailover(t *testing.T) { testMySQLFailover(t, servers.MariaDBReplica) }

func testMySQLFailover(t *testing.T, start servers.Start) {
	withAndWithoutQuarantine(t, start, func(t *testing.T, d *servers.Deployment, url string) anylock.Lease {
		c := open(t, url)
		warns(t, c)
		awaitTables(t, mysqlURL(d.Nodes[1]))
		must(t, d.Nodes[1].Isolate())
		first := take(t, c, "a", long)
		must(t, errors.Join(d.Nodes[0].Kill(), d.Nodes[1].Promote(t.Context())))
		return first
	})
}

// awaitTables waits until a replica has all that the first client made.
func awaitTables(t *testing.T, url string) {
	t.Helper()
	replica := connect(t, url)
	eventually(t, "the replica has the tables", func() bool {
		return replica.QueryRow("SELECT stripe FROM anylock_stripe LIMIT 1").Scan(new(int)) == nil
	})
}

func TestMariaDBSwitchoverAndBack(t *testing.T) { testSwitchoverAndBack(t, servers.MariaDBReplica) }

// The account may write to a read_only server. Back on the first server, the marker
// shows nothing, since that one never followed the second.
func testSwitchoverAndBack(t *testing.T, start servers.Start) {
	d := testenv.Start(t, start, servers.Options{})
	first, second := d.Nodes[0], d.Nodes[1]
	refused(t, open(t, mysqlURL(second)), "a", anylock.ErrUnavailable, "read_only", "primary")
	if count(t, connect(t, mysqlURL(second)), "SELECT count(*) FROM information_schema.tables WHERE table_schema = 'anylock'") != 0 {
		t.Fatal("tables were made on the replica")
	}
	b := openBackend(t, d.URL, nil)
	held := acquire(t, b, claim(1, backend.Exclusive, time.Hour))
	awaitTables(t, mysqlURL(second))

	for _, step := range []struct {
		from, to *servers.Node
		cause    string
	}{{first, second, "another server"}, {second, first, "earlier state"}} {
		renews(t, b, held)
		exec(t, connect(t, mysqlURL(step.from)), "SET GLOBAL read_only = 1")
		refused(t, open(t, d.URL), "b", anylock.ErrUnavailable, "read_only")
		must(t, step.to.Promote(t.Context()))
		if _, err := b.Renew(t.Context(), held); err == nil {
			t.Fatal("a read_only server renewed")
		}
		renews(t, b, held) // over a new connection
		refused(t, open(t, d.URL), "b", anylock.ErrUnavailable, "quarantine", step.cause)
	}
}

func TestMariaDBCopyWithEqualID(t *testing.T) { testCopyWithEqualID(t, servers.MariaDBReplica) }

// A copy of a server keeps its server_id.
func testCopyWithEqualID(t *testing.T, start servers.Start) {
	d := testenv.Start(t, start, servers.Options{})
	take(t, open(t, d.URL), "a")
	awaitTables(t, mysqlURL(d.Nodes[1]))
	must(t, errors.Join(d.Nodes[0].Kill(), d.Nodes[1].Isolate()))
	exec(t, connect(t, mysqlURL(d.Nodes[1])), "SET GLOBAL server_id = 1")
	must(t, d.Nodes[1].Promote(t.Context()))
	refused(t, open(t, d.URL), "b", anylock.ErrUnavailable, "another server")
}

// synchronous starts a primary whose commits wait for its standby.
func synchronous(t *testing.T) (d *servers.Deployment, admin *sql.DB) {
	d = testenv.Start(t, servers.PostgresStandby, servers.Options{})
	admin = connect(t, urlOf(d.Nodes[0]))
	exec(t, admin, "ALTER SYSTEM SET synchronous_standby_names = '*'", "SELECT pg_reload_conf()")
	eventually(t, "the standby is synchronous", func() bool {
		return count(t, admin, "SELECT count(*) FROM pg_stat_replication WHERE sync_state = 'sync'") == 1
	})
	return d, admin
}

// With a synchronous standby, no quarantine is needed.
func TestPostgresSynchronousFailover(t *testing.T) {
	d, _ := synchronous(t)
	primary, standby := d.Nodes[0], d.Nodes[1]
	url := withParams(t, d.URL, "quarantine", "off")
	c := open(t, withParams(t, url, "statement_timeout", "1s")) // which must not cut a commit short
	warns(t, c)
	first := take(t, c, "a", long)

	must(t, standby.Kill())
	refused(t, c, "unconfirmed", anylock.ErrUnavailable)
	must(t, errors.Join(primary.Kill(), standby.Start(t.Context())))
	promote(t, standby)

	rival := open(t, url)
	refused(t, rival, "a", anylock.ErrBusy)
	must(t, errors.Join(first.Renew(t.Context()), first.Unlock(t.Context())))
	rises(t, first, take(t, rival, "a"))
}

func TestPostgresCancelledCommit(t *testing.T) {
	d, admin := synchronous(t)
	url := withParams(t, urlOf(d.Nodes[0]), "options", "-c client_min_messages=error")
	pool, err := pgxpool.New(t.Context(), url)
	must(t, err)
	t.Cleanup(pool.Close)
	own, pooled, waiter := openBackend(t, url, nil), postgres.New(pool), openBackend(t, url, nil)
	t.Cleanup(func() { _ = pooled.Close() })
	held := acquire(t, own, claim(1, backend.Exclusive, time.Hour))
	waiting := acquire(t, waiter, claim(2, backend.Exclusive, time.Hour))
	time.Sleep(time.Second) // for it to listen; to find that out would make it wary of what it hears
	must(t, d.Nodes[1].Kill())

	cancelled := func(call func() error) error {
		done := make(chan error, 1)
		go func() { done <- call() }()
		eventually(t, "the commit waits for the standby", func() bool {
			return count(t, admin, "SELECT count(pg_cancel_backend(pid)) FROM pg_stat_activity WHERE wait_event = 'SyncRep'") > 0
		})
		return <-done
	}
	for i, b := range []backend.Backend{own, pooled} {
		c := claim(3+i, backend.Shared, time.Hour)
		c.Name = "free"
		err := cancelled(func() error {
			_, err := b.Acquire(t.Context(), c)
			return err
		})
		if err == nil || !strings.Contains(err.Error(), "standby") {
			t.Errorf("a grant that the standby lacks gave the error %v", err)
		}
	}

	_ = cancelled(func() error {
		_, err := own.Release(t.Context(), held.Claim)
		return err
	})
	// The poll can end one wait, and the announcement another.
	for range 3 {
		ctx, cancel := context.WithTimeout(t.Context(), 500*time.Millisecond)
		if token := waiter.Wait(ctx, waiting); token != 0 {
			t.Error("the waiter holds by an admission that the standby lacks")
		}
		cancel()
	}
}

func urlOf(n *servers.Node) string {
	return "postgres://postgres@" + n.Addr + "/postgres?sslmode=disable"
}

func mysqlURL(n *servers.Node) string { return "mysql://root@" + n.Addr + "/anylock" }

// promote does not let pg_promote wait: its snapshot could hold up the replay that it waits for.
func promote(t *testing.T, standby *servers.Node) {
	admin := connect(t, urlOf(standby))
	exec(t, admin, "SELECT pg_promote(wait => false)")
	eventually(t, "the standby is promoted", func() bool { return count(t, admin, "SELECT pg_is_in_recovery()::int") == 0 })
}

// A restartCase is a server's settings, and the cause that a quarantine gives after it restarts, if there is one.
type restartCase struct {
	start          servers.Start
	args, settings []string
	cause          string
}

func TestRestart(t *testing.T) {
	testRestart(t, map[string]restartCase{
		"PostgresDurable":        {start: servers.Postgres},
		"PostgresWithoutFsync":   {start: servers.Postgres, args: []string{"--fsync=off"}, cause: "restarted"},
		"PostgresUnloggedClaims": {start: servers.Postgres, settings: []string{"ALTER TABLE anylock_claim SET UNLOGGED"}, cause: "lost"},
		"PostgresUnloggedMarks":  {start: servers.Postgres, settings: []string{"ALTER TABLE anylock_mark SET UNLOGGED"}, cause: "restarted"},
		"MariaDBDurable":         {start: servers.MariaDB},
		"MariaDBUnsyncedBinlog":  {start: servers.MariaDB, args: []string{"--log-bin=log", "--sync-binlog=0"}, cause: "restarted"},
		// The restart puts the setting back.
		"MariaDBUnsyncedLog": {start: servers.MariaDB, settings: []string{"SET GLOBAL innodb_flush_log_at_trx_commit = 2"}, cause: "restarted"},
	})
}

// A restart costs a quarantine only if it may have forgotten a commit.
func testRestart(t *testing.T, cases map[string]restartCase) {
	for name, c := range cases {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			d := testenv.Start(t, c.start, servers.Options{Args: c.args})
			nextSecond := time.Now().Truncate(time.Second).Add(time.Second)
			holder := open(t, d.URL)
			take(t, holder, "before")
			exec(t, connect(t, d.URL), c.settings...)
			take(t, holder, "a")
			time.Sleep(time.Until(nextSecond)) // MariaDB tells its start to the second
			must(t, d.Restart(t.Context()))
			if c.cause == "" {
				refused(t, open(t, d.URL), "a", anylock.ErrBusy)
			} else {
				refused(t, open(t, d.URL), "a", anylock.ErrUnavailable, "quarantine", c.cause)
			}
		})
	}
}

func TestPgBouncerDataLost(t *testing.T) { testDataLost(t, servers.PgBouncer) }
