package sql_test

import (
	"bytes"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"golang.org/x/sync/errgroup"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/internal/testenv"
	"github.com/anylock/anylock/internal/testenv/faultnet"
	"github.com/anylock/anylock/internal/testenv/servers"
	"github.com/anylock/anylock/sqlbackend/postgres"
)

func TestPostgresConnections(t *testing.T) {
	runConnectionCases(t, servers.Postgres, postgresDialect,
		storeCase{"ForgottenOverAPgxPool", func(t *testing.T, db database) {
			link, url := throughLink(t, db.url)
			pool := pgxPool(t, withParams(t, url, "pool_max_conns", "6"))
			fillPgxPool(t, pool)()
			survivesForgetting(t, link, over(t, postgres.New(pool)))
		}},
		storeCase{"FullPgxPool", fullPgxPool},
		storeCase{"ServerHasRoomOnlyForThePool", serverHasRoomOnlyForThePool},
		storeCase{"HandleSetsARole", handleSetsARole},
		storeCase{"SlowCommitUnderARole", slowCommitUnderARole},
		storeCase{"HandleMovesToAnotherAddress", handleMoves},
	)
}

func TestMariaDBConnections(t *testing.T) {
	runConnectionCases(t, servers.MariaDB, mysqlDialect, storeCase{"DumpCostsNoLease", dumpCostsNoLease})
}

func runConnectionCases(t *testing.T, start servers.Start, lang dialect, own ...storeCase) {
	t.Parallel()
	d := testenv.Start(t, start, servers.Options{User: "admin", Password: awkward})
	cases := append([]storeCase{
		{"ForgottenOverAHandle", forgottenOverAHandle(0)},
		{"ForgottenOverAHandleOfOne", forgottenOverAHandle(1)},
		{"ForgottenOverAHandleOfSix", forgottenOverAHandle(6)},
		{"FullHandle", fullHandle},
		{"PauseSparesAHandlesConnections", pauseSparesIdleConnections},
		{"SmallHandleIsNotStarved", smallHandleIsNotStarved},
		{"SetUpOutlivesItsCaller", setUpOutlivesItsCaller},
		{"RenewalIsOneRoundTrip", renewalIsOneRoundTrip},
		{"ReleasesDoNotStarveRenewals", releasesDoNotStarveRenewals},
		{"PasswordIsRotated", passwordIsRotated},
		{"OneClaimOneConnection", func(t *testing.T, db database) { oneConnectionEach(t, db, 3) }},
	}, own...)
	// The cases mostly wait, so they are not held to -parallel. But each starts by making a database
	// and signing in, and all of that at once would leave their first calls no processor.
	var all errgroup.Group
	all.SetLimit(4)
	for _, c := range cases {
		all.Go(func() error {
			t.Run(c.name, func(t *testing.T) { c.run(t, newDatabase(t, d, lang)) })
			return nil
		})
	}
	_ = all.Wait()
}

func pauseSparesIdleConnections(t *testing.T, db database) {
	exec(t, db.admin, db.schema...)
	link, url := throughLink(t, db.url)
	handle := connect(t, url)
	handle.SetMaxIdleConns(20)
	takeConns(t, handle, 20)()
	link.Blackhole()
	time.AfterFunc(time.Second, link.Heal)
	c := over(t, db.wrap(handle))
	must(t, c.Ping(t.Context()))
	if open := handle.Stats().OpenConnections; open < 15 {
		t.Errorf("%d of 20 connections are left", open)
	}
}

// throughLink returns a URL that leads to the same server over a new link.
func throughLink(t *testing.T, rawURL string) (*faultnet.Link, string) {
	t.Helper()
	link, u := faultnet.New(), parse(t, rawURL)
	t.Cleanup(link.Close)
	addr, err := link.Listen(u.Host)
	must(t, err)
	u.Host = addr
	return link, u.String()
}

func pgxPool(t *testing.T, url string, change ...func(*pgxpool.Config)) *pgxpool.Pool {
	t.Helper()
	cfg, err := pgxpool.ParseConfig(url)
	must(t, err)
	for _, f := range change {
		f(cfg)
	}
	pool, err := pgxpool.NewWithConfig(t.Context(), cfg)
	must(t, err)
	t.Cleanup(pool.Close)
	return pool
}

// fillPgxPool takes all of a pool's connections until release is called.
func fillPgxPool(t *testing.T, pool *pgxpool.Pool) (release func()) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), generous)
	defer cancel()
	var conns []*pgxpool.Conn
	for range pool.Config().MaxConns {
		conn, err := pool.Acquire(ctx)
		must(t, err)
		conns = append(conns, conn)
	}
	return func() {
		for _, conn := range conns {
			conn.Release()
		}
	}
}

// takeConns takes n of a handle's connections until release is called.
func takeConns(t *testing.T, handle *sql.DB, n int) (release func()) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), generous)
	defer cancel()
	var conns []*sql.Conn
	for range n {
		conn, err := handle.Conn(ctx)
		must(t, err)
		conns = append(conns, conn)
	}
	return func() {
		for _, conn := range conns {
			_ = conn.Close()
		}
	}
}

// isRenewed waits until a lease is.
func isRenewed(t *testing.T, l anylock.Lease) {
	t.Helper()
	end := l.ValidUntil()
	eventually(t, "the lease is renewed", func() bool { return l.Err() != nil || l.ValidUntil().After(end) })
	must(t, l.Err())
}

var fourSeconds = anylock.WithTTL(4 * time.Second)

func forgottenOverAHandle(limit int) func(*testing.T, database) {
	return func(t *testing.T, db database) {
		exec(t, db.admin, db.schema...)
		link, url := throughLink(t, db.url)
		handle := connect(t, url)
		handle.SetMaxIdleConns(6)
		takeConns(t, handle, 6)()
		handle.SetMaxOpenConns(limit)
		survivesForgetting(t, link, over(t, db.wrap(handle)))
	}
}

func survivesForgetting(t *testing.T, link *faultnet.Link, c *anylock.Client) {
	t.Helper()
	forget := func() {
		time.Sleep(300 * time.Millisecond) // it is idle connections that are forgotten
		link.Forget()
	}
	forget()
	l := take(t, c, "a", anylock.WithTTL(6*time.Second))
	forget()
	isRenewed(t, l)
	forget()
	other := take(t, c, "b")
	forget()
	must(t, errors.Join(other.Unlock(t.Context()), l.Err()))
	refused(t, c, "a", anylock.ErrBusy)
	take(t, c, "b")
}

func fullHandle(t *testing.T, db database) {
	handle := connect(t, db.url)
	handle.SetMaxOpenConns(3)
	l := take(t, over(t, db.wrap(handle)), "a", fourSeconds)
	var app sync.WaitGroup
	ctx, cancel := context.WithCancel(t.Context())
	for range 6 {
		app.Go(func() {
			if conn, err := handle.Conn(ctx); err == nil {
				<-ctx.Done()
				_ = conn.Close()
			}
		})
	}
	defer app.Wait()
	defer cancel()
	isRenewed(t, l)
	isRenewed(t, l)
}

// However many clients hold, the application can use two connections at once.
func smallHandleIsNotStarved(t *testing.T, db database) {
	for _, limit := range []int{1, 2, 3} {
		handle := connect(t, db.url)
		handle.SetMaxOpenConns(limit)
		for i := range 3 {
			take(t, over(t, db.wrap(handle)), fmt.Sprint(limit, i))
		}
		takeConns(t, handle, min(limit, 2))()
	}
}

func setUpOutlivesItsCaller(t *testing.T, db database) {
	link, url := throughLink(t, db.url)
	link.Delay(35 * time.Millisecond)
	b := db.wrap(connect(t, url))
	defer b.Close()
	eventually(t, "a call with the time for two round trips is answered", func() bool {
		ctx, cancel := context.WithTimeout(t.Context(), 150*time.Millisecond)
		defer cancel()
		_, err := b.Mark(ctx, backend.Key{}, 0)
		return err == nil
	})
}

// countedConn counts the messages that do not name one of anylock's tables or routines.
type countedConn struct {
	net.Conn
	others *atomic.Int32
}

func (c countedConn) Write(p []byte) (int, error) {
	if !bytes.Contains(p, []byte("anylock_")) {
		c.others.Add(1)
	}
	return c.Conn.Write(p)
}

func renewalIsOneRoundTrip(t *testing.T, db database) {
	exec(t, db.admin, db.schema...)
	link := faultnet.New()
	defer link.Close()
	var others atomic.Int32
	var noMoreDials atomic.Bool
	b := openBackend(t, db.url, func(ctx context.Context, network, addr string) (net.Conn, error) {
		if noMoreDials.Load() {
			return nil, errors.New("the first connection has to do")
		}
		conn, err := link.Dial(ctx, network, addr)
		return countedConn{conn, &others}, err
	})
	held := acquire(t, b, claim(1, backend.Exclusive, time.Hour))
	noMoreDials.Store(true)
	eventually(t, "there is one connection", func() bool { return link.Connections() == 1 })
	others.Store(0)
	time.Sleep(1200 * time.Millisecond) // after a second, pgx would ping
	renews(t, b, held)
	if n := others.Load(); n != 0 {
		t.Errorf("%d other messages were sent", n)
	}

	link.Delay(150 * time.Millisecond)
	ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	if _, err := b.Renew(ctx, held); err == nil {
		t.Fatal("a renewal beat the link")
	}
	renews(t, b, held) // on the same connection
}

// The releases cannot end, since their stripe is locked.
func releasesDoNotStarveRenewals(t *testing.T, db database) {
	b := openBackend(t, db.url, nil)
	acquire(t, b, claim(1, backend.Exclusive, time.Hour))
	other := claim(2, backend.Exclusive, time.Hour)
	other.Name = "b"
	held := acquire(t, b, other)
	tx, err := db.admin.BeginTx(t.Context(), nil)
	must(t, err)
	defer func() { _ = tx.Rollback() }()
	must(t, tx.QueryRow(fmt.Sprint("SELECT ticket FROM anylock_stripe WHERE stripe = ", stripeOfA, " FOR UPDATE")).Scan(new(int64)))

	var flood sync.WaitGroup
	defer flood.Wait()
	ctx, cancel := context.WithTimeout(t.Context(), generous)
	defer cancel()
	for i := range 2000 {
		flood.Go(func() { _, _ = b.Release(ctx, claim(10+i, backend.Exclusive, 0)) })
	}
	for range 4 {
		time.Sleep(200 * time.Millisecond)
		ctx, cancel := context.WithTimeout(ctx, 4*time.Second)
		_, err := b.Renew(ctx, held)
		cancel()
		must(t, err)
	}
}

func passwordIsRotated(t *testing.T, db database) {
	exec(t, db.admin, db.schema...)
	link, url := throughLink(t, db.newUser(t, db.grants...))
	user, file := parse(t, url).User.Username(), filepath.Join(t.TempDir(), "password")
	must(t, os.WriteFile(file, []byte(awkward), 0o600))
	l := take(t, open(t, withParams(t, strings.Replace(withUser(t, url, user, ""), ":@", "@", 1), "password_file", file)), "a")

	exec(t, db.admin, fmt.Sprintf(db.setPassword, user, "second"))
	for _, content := range []string{"second\n", ""} { // an empty file is being written
		must(t, os.WriteFile(file, []byte(content), 0o600))
		link.Cut()
		link.Heal()
		eventually(t, "the lease is renewed", func() bool {
			err := l.Renew(t.Context())
			if errors.Is(err, anylock.ErrDenied) {
				t.Fatal(err)
			}
			return err == nil
		})
	}
}

// oneConnectionEach has n clients take a name in turn, through one link.
func oneConnectionEach(t *testing.T, db database, n int) {
	exec(t, db.admin, db.schema...)
	url := db.newUser(t, db.grants...)
	link, url := throughLink(t, url)
	link.Delay(10 * time.Millisecond) // so that calls overlap
	first := take(t, open(t, url), "a", fourSeconds)
	var waiters sync.WaitGroup
	ctx, cancel := context.WithTimeout(t.Context(), 4*generous)
	defer cancel()
	defer waiters.Wait()
	for range n - 1 {
		c := open(t, url)
		must(t, c.Ping(t.Context()))
		waiters.Go(func() {
			if err := c.Do(ctx, "a", func(ctx context.Context, l anylock.Lease) error { return l.Renew(ctx) }, fourSeconds); err != nil {
				t.Error(err)
			}
		})
	}
	eventually(t, "all wait", func() bool {
		return count(t, db.admin, "SELECT count(*) FROM anylock_claim WHERE turn > 0") == n-1
	})
	isRenewed(t, first)
	// A starved machine can make a client test its connection with another, which it closes again.
	eventually(t, "each has one connection", func() bool { return link.Connections() == n })
	must(t, first.Unlock(t.Context()))
}
