package sql_test

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"fmt"
	"hash/crc32"
	"net"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/jackc/pgx/v5/stdlib"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/internal/testenv"
	"github.com/anylock/anylock/internal/testenv/faultnet"
	"github.com/anylock/anylock/internal/testenv/servers"
	"github.com/anylock/anylock/sqlbackend/postgres"
)

var stripeOfA = crc32.ChecksumIEEE([]byte("anylock:a")) % 1024

func TestPostgresCases(t *testing.T) {
	runCases(t, servers.Postgres, postgresDialect,
		storeCase{"UsersPool", usersPool},
		storeCase{"OtherDriver", otherDriver},
		storeCase{"SessionsDifferInSearchPath", sessionsDifferInSearchPath},
		storeCase{"SessionChangesItsSearchPath", sessionChangesItsSearchPath},
		storeCase{"RolesHaveASchemaEach", rolesHaveASchemaEach},
		storeCase{"SearchPathChoosesTheSchema", searchPathChoosesTheSchema},
		storeCase{"SeveralSchemasHaveTables", severalSchemasHaveTables},
		storeCase{"TablesOffThePath", tablesOffThePath},
		storeCase{"TablesAppearEarlierOnThePath", tablesAppearEarlierOnThePath},
		storeCase{"TablesAppearOnAnotherSessionsPath", tablesAppearOnAnotherSessionsPath},
		storeCase{"AdmissionIsAnnounced", admissionIsAnnounced},
		storeCase{"ListensAgain", listensAgain},
		storeCase{"StopsListening", stopsListening},
		storeCase{"SnapshotIsOutOfDate", snapshotIsOutOfDate},
		storeCase{"APIRolesGetNothing", apiRolesGetNothing},
		storeCase{"CockroachDBIsUnsupported", cockroachDBIsUnsupported},
		storeCase{"ReadingAMarkTakesNoTransactionID", readingAMarkTakesNoTransactionID},
		storeCase{"SendsNoCancelRequest", sendsNoCancelRequest},
		storeCase{"WaitersKeepNoSnapshot", func(t *testing.T, db database) {
			take(t, open(t, db.url), "a")
			queue(t, open(t, db.url), "a")
			exec(t, connect(t, withParams(t, db.url, "lock_timeout", "20s")),
				"CREATE TABLE things (n int)", "CREATE INDEX CONCURRENTLY ON things (n)")
		}},
		storeCase{"LongQueueIsNotRead", func(t *testing.T, db database) {
			longQueue(t, db, openBackend(t, db.url, nil))
			exec(t, db.admin, "DELETE FROM anylock_claim WHERE turn = 100000")
			answer, rowsRead := db.apply(t, db, fmt.Sprintf(busyRequests, stripeOfA))
			checkBusy(t, answer, rowsRead)
		}},
	)
}

func usersPool(t *testing.T, db database) {
	pool, err := pgxpool.New(t.Context(), withParams(t, db.url, "pool_max_conns", "1"))
	must(t, err)
	defer pool.Close()
	b := postgres.New(pool)
	if got, want := b.Info().Store, "postgres://"+parse(t, db.url).Host+"/"+db.name; got != want {
		t.Errorf("the store is called %q, want %q", got, want)
	}
	pinsNothing(t, over(t, b), open(t, db.url), func() error { return pool.Ping(t.Context()) })
}

// wrapped hides pgx's connection, as tracing wrappers do.
type wrapped struct{ driver.Connector }

func (w wrapped) Connect(ctx context.Context) (driver.Conn, error) {
	conn, err := w.Connector.Connect(ctx)
	if err != nil {
		return nil, err
	}
	return struct{ *stdlib.Conn }{conn.(*stdlib.Conn)}, nil
}

// otherDriver contends where the backend cannot choose the isolation level.
func otherDriver(t *testing.T, db database) {
	cfg, err := pgx.ParseConfig(withParams(t, db.url, "default_transaction_isolation", "repeatable read"))
	must(t, err)
	handle := sql.OpenDB(wrapped{stdlib.GetConnector(*cfg)})
	defer handle.Close()
	var inside atomic.Int32
	var all sync.WaitGroup
	for range 6 {
		c := over(t, postgres.NewDB(handle))
		all.Go(func() {
			for range 15 {
				err := c.Do(t.Context(), "a", func(ctx context.Context, l anylock.Lease) error {
					if inside.Add(1) != 1 {
						t.Error("two holders")
					}
					defer inside.Add(-1)
					return l.Renew(ctx)
				})
				if err != nil {
					t.Error(err)
				}
			}
		})
	}
	all.Wait()
}

// listens waits until a waiter's client listens: a notice that it holds then wakes it, though it does not.
func listens(t *testing.T, admin *sql.DB, b backend.Backend, waiting backend.Ticket) {
	t.Helper()
	eventually(t, "the waiter listens", func() bool {
		exec(t, admin, "SELECT pg_notify(channel, 'confirm'), pg_notify(channel, id) FROM anylock_claim WHERE turn > 0")
		ctx, cancel := context.WithTimeout(t.Context(), 200*time.Millisecond)
		defer cancel()
		b.Wait(ctx, waiting)
		return ctx.Err() == nil
	})
}

func listensAgain(t *testing.T, db database) {
	acquire(t, openBackend(t, db.url, nil), claim(1, backend.Exclusive, time.Hour))
	b := openBackend(t, withParams(t, db.url, "application_name", "waiter"), nil)
	waiting := acquire(t, b, claim(2, backend.Exclusive, time.Hour))
	listens(t, db.admin, b, waiting)
	exec(t, db.admin, "SELECT pg_terminate_backend(pid, 10000) FROM pg_stat_activity WHERE application_name = 'waiter'")
	for range 2 { // the first may be woken by a notice from before
		listens(t, db.admin, b, waiting)
	}
}

func admissionIsAnnounced(t *testing.T, db database) {
	l := take(t, open(t, db.url), "a")
	granted := queue(t, open(t, db.url), "a")

	var id, channel string
	must(t, db.admin.QueryRow("SELECT id, channel FROM anylock_claim WHERE turn > 0").Scan(&id, &channel))
	conn, err := pgx.Connect(t.Context(), db.url)
	must(t, err)
	defer conn.Close(t.Context())
	_, err = conn.Exec(t.Context(), "LISTEN "+channel)
	must(t, err)
	must(t, l.Unlock(t.Context()))
	ctx, cancel := context.WithTimeout(t.Context(), generous)
	defer cancel()
	heard, err := conn.WaitForNotification(ctx)
	must(t, err)
	if heard.Payload != id {
		t.Errorf("heard of %q, want %q", heard.Payload, id)
	}
	granted()
}

// watchedConn reports a cancel request, and its own end.
type watchedConn struct {
	net.Conn
	cancelled, closed *atomic.Bool
}

func (c watchedConn) Write(p []byte) (int, error) {
	if cancelCode := "\x04\xd2\x16\x2e"; len(p) >= 8 && string(p[4:8]) == cancelCode {
		c.cancelled.Store(true)
	}
	return c.Conn.Write(p)
}

func (c watchedConn) Close() error {
	c.closed.Store(true)
	return c.Conn.Close()
}

// PgBouncer 1.18 exits if the sender of a cancel request hangs up early.
func sendsNoCancelRequest(t *testing.T, db database) {
	link := faultnet.New()
	defer link.Close()
	var cancelled, closed atomic.Bool
	b := openBackend(t, db.url, func(ctx context.Context, network, addr string) (net.Conn, error) {
		conn, err := link.Dial(ctx, network, addr)
		return watchedConn{conn, &cancelled, &closed}, err
	})
	_, err := b.Check(t.Context())
	must(t, err)

	link.HoldReplies()
	ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
	defer cancel()
	if _, err := b.Check(ctx); err == nil {
		t.Fatal("Check succeeded without a reply")
	}
	link.Heal()
	eventually(t, "the connection is closed", closed.Load)
	if cancelled.Load() {
		t.Error("a cancel request was sent")
	}
}

func TestPostgresCheck(t *testing.T) {
	t.Parallel()
	d := testenv.Start(t, servers.Postgres, servers.Options{})
	admin, c := connect(t, d.URL), open(t, d.URL)
	warns(t, c)
	for _, setting := range []string{"fsync", "synchronous_commit", "autovacuum"} {
		exec(t, admin, "ALTER SYSTEM SET "+setting+" = off", "SELECT pg_reload_conf()")
		warns(t, c, setting+" is off")
		exec(t, admin, "ALTER SYSTEM RESET "+setting, "SELECT pg_reload_conf()")
	}
	exec(t, admin, "ALTER TABLE anylock_claim SET UNLOGGED")
	warns(t, c, "unlogged")
}

// With these settings, a commit that did not ask for better stays in memory for ten seconds.
func TestPostgresGrantOutlivesCrash(t *testing.T) {
	t.Parallel()
	d := testenv.Start(t, servers.Postgres, servers.Options{Args: []string{"--synchronous_commit=off", "--wal_writer_delay=10s"}})
	exec(t, connect(t, d.URL), postgres.Schema(), "CHECKPOINT")
	l := take(t, open(t, d.URL), "a", long)
	must(t, d.Restart(t.Context()))
	refused(t, open(t, d.URL), "a", anylock.ErrBusy)
	must(t, l.Renew(t.Context()))
}
