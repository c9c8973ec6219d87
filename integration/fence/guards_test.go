//go:build unix

// Package fence_test tests the guards and the row lock on real servers.
package fence_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"path/filepath"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/go-sql-driver/mysql"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	_ "github.com/jackc/pgx/v5/stdlib"
	"github.com/redis/go-redis/v9"

	"github.com/anylock/anylock"
	_ "github.com/anylock/anylock/all"
	"github.com/anylock/anylock/fence"
	"github.com/anylock/anylock/fence/httpfence"
	"github.com/anylock/anylock/fence/pgxfence"
	"github.com/anylock/anylock/fence/redisfence"
	"github.com/anylock/anylock/fence/sqlfence"
	"github.com/anylock/anylock/internal/testenv"
	"github.com/anylock/anylock/internal/testenv/servers"
)

// generous is what a slow machine is allowed for anything that should be quick.
const generous = time.Minute

// A counter is a guard with a number behind it for each resource, at first 0. It
// reads the number and writes what change makes of it.
type counter func(ctx context.Context, resource string, token anylock.Token, change func(int) int) error

func (c counter) add(ctx context.Context, resource string, token anylock.Token, n int) error {
	return c(ctx, resource, token, func(old int) int { return old + n })
}

func (c counter) has(t *testing.T, resource string, token anylock.Token, n int) {
	t.Helper()
	must(t, c(t.Context(), resource, token, func(got int) int {
		if got != n {
			t.Errorf("%.20q is %d, want %d", resource, got, n)
		}
		return got
	}))
}

// places says where the guarded data is.
type places struct{ Postgres, MySQL, SQLite, Redis, Cluster, HTTP string }

func startPlaces(t *testing.T, startMySQL servers.Start) places {
	p := places{
		Postgres: testenv.Start(t, servers.Postgres, servers.Options{Args: []string{"--wal_level=logical"}}).URL,
		MySQL:    testenv.Start(t, startMySQL, servers.Options{}).URL,
		SQLite:   filepath.Join(t.TempDir(), "data.db"),
		Redis:    testenv.Start(t, servers.Redis, servers.Options{}).URL,
		Cluster:  testenv.Start(t, servers.Cluster, servers.Options{}).Nodes[0].Addr,
		HTTP:     serveCounters(t),
	}
	for guard, db := range p.databases(t) {
		_, err := db.ExecContext(t.Context(), "CREATE TABLE counter (id varchar(1024), n int)")
		must(t, err)
		var creators sync.WaitGroup
		for range 8 {
			creators.Go(func() { want(t, guard.CreateTable(t.Context(), db), nil) })
		}
		creators.Wait()
	}
	return p
}

func mysqlConfig(t *testing.T, address string) *mysql.Config {
	u, err := url.Parse(address)
	must(t, err)
	cfg := mysql.NewConfig()
	cfg.Net, cfg.Addr, cfg.DBName, cfg.User = "tcp", u.Host, u.Path[1:], u.User.Username()
	cfg.Passwd, _ = u.User.Password()
	return cfg
}

func (p places) databases(t *testing.T) map[sqlfence.Dialect]*sql.DB {
	return map[sqlfence.Dialect]*sql.DB{
		sqlfence.Postgres: openDB(t, "pgx", p.Postgres),
		sqlfence.MySQL:    openDB(t, "mysql", mysqlConfig(t, p.MySQL).FormatDSN()),
		sqlfence.SQLite:   openDB(t, "sqlite", p.SQLite+"?_pragma=busy_timeout(60000)"),
	}
}

func openDB(t *testing.T, driver, dsn string) *sql.DB {
	db, err := sql.Open(driver, dsn)
	must(t, err)
	t.Cleanup(func() { _ = db.Close() })
	return db
}

func (p places) pool(t *testing.T) *pgxpool.Pool {
	pool, err := pgxpool.New(t.Context(), p.Postgres)
	must(t, err)
	t.Cleanup(pool.Close)
	return pool
}

func (p places) redis(t *testing.T) *redis.Client {
	o, err := redis.ParseURL(p.Redis)
	must(t, err)
	o.ReadTimeout, o.PoolTimeout, o.PoolSize = generous, generous, 2
	rdb := redis.NewClient(o)
	t.Cleanup(func() { _ = rdb.Close() })
	return rdb
}

func (p places) cluster(t *testing.T) *redis.ClusterClient {
	rdb := redis.NewClusterClient(&redis.ClusterOptions{Addrs: []string{p.Cluster}, ReadTimeout: generous})
	t.Cleanup(func() { _ = rdb.Close() })
	return rdb
}

// counters returns one for each guard that other processes can reach.
func (p places) counters(t *testing.T) map[string]counter {
	dbs := p.databases(t)
	return map[string]counter{
		"PostgreSQL": sqlCounter(sqlfence.Postgres, dbs[sqlfence.Postgres]),
		"MySQL":      sqlCounter(sqlfence.MySQL, dbs[sqlfence.MySQL]),
		"SQLite":     sqlCounter(sqlfence.SQLite, dbs[sqlfence.SQLite]),
		"pgx":        pgxCounter(p.pool(t)),
		"Redis":      redisCounter(p.redis(t)),
		"Cluster":    redisCounter(p.cluster(t)),
		"HTTP":       httpCounter(p.HTTP),
	}
}

func memoryCounter() counter {
	var guard fence.Guard
	var numbers sync.Map
	return func(ctx context.Context, resource string, token anylock.Token, change func(int) int) error {
		return guard.Do(ctx, resource, token, func() error {
			old, _ := numbers.LoadOrStore(resource, 0)
			numbers.Store(resource, change(old.(int)))
			return nil
		})
	}
}

// The SQL counters append rows, and take the greatest for the number. So they
// lock nothing themselves, and only the guard can keep an increment from being lost.
func readSQL(resource string) string {
	return fmt.Sprintf("SELECT coalesce(max(n), 0) FROM counter WHERE id = '%x'", resource)
}

func writeSQL(resource string, n int) string {
	return fmt.Sprintf("INSERT INTO counter VALUES ('%x', %d)", resource, n)
}

func sqlCounter(guard sqlfence.Dialect, db *sql.DB) counter {
	return func(ctx context.Context, resource string, token anylock.Token, change func(int) int) error {
		return guard.Do(ctx, db, resource, token, func(tx *sql.Tx) (err error) {
			var n int
			if err = tx.QueryRowContext(ctx, readSQL(resource)).Scan(&n); err == nil {
				_, err = tx.ExecContext(ctx, writeSQL(resource, change(n)))
			}
			return err
		})
	}
}

func pgxCounter(pool *pgxpool.Pool) counter {
	return func(ctx context.Context, resource string, token anylock.Token, change func(int) int) error {
		return pgxfence.Do(ctx, pool, resource, token, func(tx pgx.Tx) (err error) {
			var n int
			if err = tx.QueryRow(ctx, readSQL(resource)).Scan(&n); err == nil {
				_, err = tx.Exec(ctx, writeSQL(resource, change(n)))
			}
			return err
		})
	}
}

func redisCounter(rdb redis.UniversalClient) counter {
	return func(ctx context.Context, key string, token anylock.Token, change func(int) int) error {
		return redisfence.Do(ctx, rdb, key, token, func(write redis.Cmdable) error {
			n, err := rdb.Get(ctx, key).Int()
			if err != nil && !errors.Is(err, redis.Nil) {
				return err
			}
			write.Set(ctx, key, change(n), 0)
			return nil
		})
	}
}

func serveCounters(t *testing.T) string {
	var numbers sync.Map
	resource := func(r *http.Request) string { return r.FormValue("id") }
	server := httptest.NewServer(httpfence.Middleware(new(fence.Guard), resource)(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if n := r.FormValue("set"); n != "" {
			numbers.Store(resource(r), n)
		}
		n, _ := numbers.LoadOrStore(resource(r), "0")
		fmt.Fprint(w, n)
	})))
	t.Cleanup(server.Close)
	return server.URL
}

// httpCounter reads in one request and writes in another.
func httpCounter(address string) counter {
	return func(_ context.Context, resource string, token anylock.Token, change func(int) int) error {
		post := func(set string) (int, error) {
			response, err := httpfence.Client(nil, token).PostForm(address, url.Values{"id": {resource}, "set": {set}})
			if err != nil {
				return 0, err
			}
			defer response.Body.Close()
			body, err := io.ReadAll(response.Body)
			if response.StatusCode == http.StatusBadRequest {
				return 0, anylock.ErrInvalid
			}
			n, bad := strconv.Atoi(string(body))
			return n, errors.Join(err, bad)
		}
		n, err := post("")
		if err == nil {
			_, err = post(strconv.Itoa(change(n)))
		}
		return err
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func want(t *testing.T, got, kind error) {
	t.Helper()
	if !errors.Is(got, kind) {
		t.Errorf("got the error %v, want %v", got, kind)
	}
}
