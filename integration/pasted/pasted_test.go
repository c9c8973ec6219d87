// Package pasted_test checks on real servers that each way to write a store reaches the same locks.
package pasted_test

import (
	"net"
	"net/url"
	"path/filepath"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/redis/go-redis/v9"

	"github.com/anylock/anylock"
	_ "github.com/anylock/anylock/all"
	"github.com/anylock/anylock/internal/testenv"
	"github.com/anylock/anylock/internal/testenv/locktest"
	"github.com/anylock/anylock/internal/testenv/servers"
)

const password = "s3cret @/%?#:&+"

// excluded holds a name through storeURL, and expects each form to find it busy at addr.
func excluded(t *testing.T, storeURL, addr string, forms ...string) {
	t.Helper()
	host, port, err := net.SplitHostPort(addr)
	locktest.Must(t, err)
	fill := strings.NewReplacer("HOST", host, "PORT", port, "RAW", password, "ESCAPED", strings.ReplaceAll(url.QueryEscape(password), "+", "%20"))
	lease := locktest.Lock(t, locktest.Open(t, storeURL), "a")
	for _, form := range forms {
		t.Log(form)
		locktest.Busy(t, locktest.Open(t, fill.Replace(form)), "a")
	}
	locktest.Must(t, lease.Unlock(t.Context()))
}

func TestPostgres(t *testing.T) {
	t.Parallel()
	d := testenv.Start(t, servers.PgBouncer, servers.Options{User: "app", Password: password})
	excluded(t, d.DirectURL, d.Nodes[0].Addr,
		"host=HOST port=PORT user=app password='RAW' dbname=postgres",
		"postgresql+psycopg2://app:ESCAPED@HOST:PORT/postgres?keepalives=1",
		"postgres://app:ESCAPED@HOST:PORT/postgres?schema=public",
		"jdbc:postgresql://HOST:PORT/postgres?user=app&password=ESCAPED",
		`URL="host=HOST port=PORT user=app password='RAW' dbname=postgres -> memory://pasted?epoch=1"`,
	)

	conn, err := pgx.Connect(t.Context(), d.DirectURL)
	locktest.Must(t, err)
	defer conn.Close(t.Context())
	_, err = conn.Exec(t.Context(), `CREATE SCHEMA "Locks"`)
	locktest.Must(t, err)
	locktest.Lock(t, locktest.Open(t, d.URL), "a") // the same name, in another schema
	excluded(t, d.URL+"&schema=Locks&pgbouncer=true", d.Nodes[0].Addr,
		d.DirectURL+"&search_path=%22Locks%22",
		d.DirectURL+"&schema=Locks",
		"jdbc:postgresql://HOST:PORT/postgres?user=app&password=ESCAPED&currentSchema=%22Locks%22",
	)
	_, err = locktest.Open(t, d.URL+"&schema=absent").TryLock(t.Context(), "b")
	locktest.WantError(t, err, anylock.ErrInvalid, "schema")
}

func TestMySQL(t *testing.T) {
	t.Parallel()
	d := testenv.Start(t, servers.MariaDB, servers.Options{User: "app", Password: password})
	excluded(t, d.URL, d.Nodes[0].Addr,
		"app:RAW@tcp(HOST:PORT)/anylock?parseTime=true",
		"mysql://app:ESCAPED@tcp(HOST:PORT)/anylock",
		"mysql+pymysql://app:ESCAPED@HOST:PORT/anylock?charset=utf8mb4",
		"jdbc:mysql://HOST:PORT/anylock?user=app&password=ESCAPED&serverTimezone=UTC",
	)
	// This server has no TLS.
	err := locktest.Open(t, d.URL+"?ssl-mode=REQUIRED").Ping(t.Context())
	locktest.WantError(t, err, anylock.ErrInvalid, "TLS")
}

func TestRedis(t *testing.T) {
	t.Parallel()
	d := testenv.Start(t, servers.Redis, servers.Options{Password: password})
	excluded(t, d.URL, d.Nodes[0].Addr,
		"REDIS_URL=\"redis://:ESCAPED@HOST:PORT\"\r\n",
		"redis://HOST:PORT?password=ESCAPED",
		"HOST:PORT,password=RAW,abortConnect=False",
	)
}

func TestRedisSocket(t *testing.T) {
	t.Parallel()
	d := testenv.Start(t, servers.Redis, servers.Options{Args: []string{"--unixsocket", "redis.sock"}})
	admin := redis.NewClient(&redis.Options{Addr: d.Nodes[0].Addr})
	defer admin.Close()
	config, err := admin.ConfigGet(t.Context(), "dir").Result()
	locktest.Must(t, err)
	socket := filepath.Join(config["dir"], "redis.sock")

	overTCP, overSocket := locktest.Open(t, d.URL), locktest.Open(t, "unix://"+socket)
	lease := locktest.Lock(t, overTCP, "a")
	waiter := locktest.Queue(t, overSocket, "a")
	locktest.Must(t, lease.Unlock(t.Context()))
	locktest.Granted(t, waiter)
	locktest.Busy(t, overTCP, "a")
	locktest.Lock(t, locktest.Open(t, "unix://"+socket+"?db=1&quarantine=off"), "a")
}
