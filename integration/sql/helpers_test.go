// Package sql_test tests the PostgreSQL and MySQL adapters on real servers.
package sql_test

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"net/url"
	"strings"
	"testing"

	driver "github.com/go-sql-driver/mysql"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/conformance"
	"github.com/anylock/anylock/internal/testenv"
	"github.com/anylock/anylock/internal/testenv/locktest"
	"github.com/anylock/anylock/internal/testenv/servers"
	_ "github.com/anylock/anylock/sqlbackend/mysql"
	_ "github.com/anylock/anylock/sqlbackend/postgres"
)

const generous = locktest.Generous

var (
	must       = locktest.Must
	acquire    = locktest.Acquire
	eventually = locktest.Eventually
	open       = locktest.Open
	over       = locktest.Over
)

// suite runs the conformance suite on a deployment, with params added to its URL.
func suite(t *testing.T, start servers.Start, o servers.Options, params ...string) {
	conformance.Run(t, func(t *testing.T) conformance.Store {
		d := testenv.Start(t, start, o)
		db := connect(t, withParams(t, cmp.Or(d.DirectURL, d.URL), "bytea_output", "hex")) // the only one that pgx reads
		return conformance.Store{
			URL: withParams(t, d.URL, params...), Freeze: d.Freeze, Thaw: d.Thaw, Restart: d.Restart,
			Forget: func(ctx context.Context) error { return forget(ctx, db) },
			Traces: func(ctx context.Context, namespace string) ([]string, error) { return traces(ctx, db, namespace) },
		}
	})
}

// forget empties the tables. The claims go last, since clients put back their marks
// once the marker among them is gone.
func forget(ctx context.Context, db *sql.DB) error {
	for _, table := range []string{"anylock_mark", "anylock_stripe", "anylock_claim"} {
		if _, err := db.ExecContext(ctx, "TRUNCATE TABLE "+table); err != nil {
			return err
		}
	}
	return nil
}

func traces(ctx context.Context, db *sql.DB, namespace string) (found []string, err error) {
	rows, err := db.QueryContext(ctx, "SELECT queue FROM anylock_claim UNION ALL SELECT queue FROM anylock_mark")
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	for rows.Next() {
		var queue string
		if err := rows.Scan(&queue); err != nil {
			return nil, err
		}
		if strings.HasPrefix(queue, namespace+":") {
			found = append(found, queue)
		}
	}
	return found, rows.Err()
}

// connect opens a URL without TLS with the store's own driver.
func connect(t *testing.T, rawURL string) *sql.DB {
	t.Helper()
	if parse(t, rawURL).Scheme == "mysql" {
		return openDB(t, "mysql", mysqlConfig(t, rawURL).FormatDSN())
	}
	return openDB(t, "pgx", withParams(t, rawURL, "default_query_exec_mode", "exec"))
}

func mysqlConfig(t *testing.T, rawURL string) *driver.Config {
	u, cfg := parse(t, rawURL), driver.NewConfig()
	cfg.Net, cfg.Addr, cfg.DBName, cfg.User = "tcp", u.Host, u.Path[1:], u.User.Username()
	cfg.Passwd, _ = u.User.Password()
	cfg.Params = map[string]string{"autocommit": "1"}
	return cfg
}

func openDB(t *testing.T, driverName, dsn string) *sql.DB {
	t.Helper()
	db, err := sql.Open(driverName, dsn)
	must(t, err)
	t.Cleanup(func() { _ = db.Close() })
	return db
}

func parse(t testing.TB, rawURL string) *url.URL {
	t.Helper()
	u, err := url.Parse(rawURL)
	if err != nil {
		t.Fatal(err)
	}
	return u
}

// withParams sets keys to values, and removes those whose value is empty.
func withParams(t testing.TB, rawURL string, pairs ...string) string {
	u := parse(t, rawURL)
	query := u.Query()
	for i := 0; i < len(pairs); i += 2 {
		query.Set(pairs[i], pairs[i+1])
		if pairs[i+1] == "" {
			query.Del(pairs[i])
		}
	}
	u.RawQuery = strings.ReplaceAll(query.Encode(), "+", "%20")
	return u.String()
}

func withUser(t *testing.T, rawURL, user, password string) string {
	u := parse(t, rawURL)
	u.User = url.UserPassword(user, password)
	return u.String()
}

func withDatabase(t *testing.T, rawURL, database string) string {
	u := parse(t, rawURL)
	u.Path = "/" + database
	return u.String()
}

func exec(t *testing.T, db *sql.DB, statements ...string) {
	t.Helper()
	for _, statement := range statements {
		if _, err := db.ExecContext(t.Context(), statement); err != nil {
			t.Fatalf("%.80s: %v", statement, err)
		}
	}
}

func count(t *testing.T, db *sql.DB, query string) (n int) {
	t.Helper()
	must(t, db.QueryRowContext(t.Context(), query).Scan(&n))
	return n
}

func take(t *testing.T, c *anylock.Client, name string, opts ...anylock.Option) anylock.Lease {
	t.Helper()
	l, err := c.TryLock(t.Context(), name, opts...)
	must(t, err)
	return l
}

// refused checks that TryLock fails with an error that matches want, has each of
// the words and shows no password.
func refused(t *testing.T, c *anylock.Client, name string, want error, words ...string) {
	t.Helper()
	_, err := c.TryLock(t.Context(), name)
	if !errors.Is(err, want) {
		t.Fatalf("got %v, want %q", err, want)
	}
	for _, word := range words {
		if !strings.Contains(err.Error(), word) {
			t.Errorf("%q does not say %q", err, word)
		}
	}
	if strings.Contains(err.Error(), "s3cret") {
		t.Errorf("%q shows the password", err)
	}
}

// queue starts a Lock, waits until it is the second claim on name, and returns
// a function that waits for its lease.
func queue(t *testing.T, c *anylock.Client, name string) (granted func() anylock.Lease) {
	t.Helper()
	var l anylock.Lease
	done := make(chan error, 1)
	go func() {
		var err error
		l, err = c.Lock(t.Context(), name, anylock.WithMaxWait(2*generous))
		done <- err
	}()
	eventually(t, "the waiter is in line", func() bool {
		entries, _ := c.Inspect(t.Context(), name)
		return len(entries) == 2
	})
	return func() anylock.Lease {
		t.Helper()
		must(t, <-done)
		return l
	}
}

// handOff passes a name from one client to another.
func handOff(t *testing.T, from, to *anylock.Client) {
	t.Helper()
	first := take(t, from, "hand-off")
	refused(t, to, "hand-off", anylock.ErrBusy)
	granted := queue(t, to, "hand-off")
	must(t, first.Renew(t.Context()))
	must(t, first.Unlock(t.Context()))
	second := granted()
	rises(t, first, second)
	must(t, second.Unlock(t.Context()))
}

func rises(t *testing.T, first, second anylock.Lease) {
	t.Helper()
	if second.Token() <= first.Token() {
		t.Errorf("token %d came after %d", second.Token(), first.Token())
	}
}

// warns waits until Check gives one warning for each of the words, and no other.
func warns(t *testing.T, c *anylock.Client, words ...string) {
	t.Helper()
	var warnings []anylock.Warning
	var err error
	defer func() {
		if t.Failed() {
			t.Log("Check gave", warnings, err)
		}
	}()
	eventually(t, "Check warns of exactly: "+strings.Join(words, ", "), func() bool {
		warnings, err = c.Check(t.Context())
		ok := err == nil && len(warnings) == len(words)
		for i := 0; ok && i < len(words); i++ {
			ok = strings.Contains(warnings[i].Problem, words[i]) && warnings[i].Fix != ""
		}
		return ok
	})
}
