package sqlite_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/sqlbackend/sqlite"
)

func tempFile(t *testing.T) string { return filepath.Join(t.TempDir(), "locks.db") }

func urlOf(file string) string { return "sqlite://" + (&url.URL{Path: file}).EscapedPath() }

func open(t *testing.T, url string) *anylock.Client {
	t.Helper()
	c, err := anylock.Open(t.Context(), url)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = c.Close() })
	return c
}

func openDB(t *testing.T, dsn string) *sql.DB {
	t.Helper()
	db, err := sql.Open("sqlite", dsn)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = db.Close() })
	return db
}

func over(t *testing.T, db *sql.DB) *anylock.Client {
	t.Helper()
	c, err := anylock.New(sqlite.New(db))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = c.Close() })
	return c
}

func lock(t *testing.T, c *anylock.Client, opts ...anylock.Option) anylock.Lease {
	t.Helper()
	l, err := c.TryLock(t.Context(), "a", opts...)
	if err != nil {
		t.Fatal(err)
	}
	return l
}

func TestAwkwardPaths(t *testing.T) {
	for _, name := range []string{"my locks.db", "what?mode=ro.db", "100%41.db", "a#b&c.db", "lås.db"} {
		file := filepath.Join(t.TempDir(), name)
		lock(t, open(t, urlOf(file)))
		if _, err := os.Stat(file); err != nil {
			t.Error(err)
		}
	}
}

func TestUsualPragmasPassThrough(t *testing.T) {
	for _, pragma := range []string{"journal_mode(WAL)", "journal_mode=wal", "busy_timeout(5000)"} {
		lock(t, open(t, urlOf(tempFile(t))+"?_pragma="+pragma))
	}
}

func TestBadURLs(t *testing.T) {
	folder := t.TempDir()
	text := filepath.Join(folder, "notes.txt")
	if err := os.WriteFile(text, []byte(strings.Repeat("not a database\n", 99)), 0o600); err != nil {
		t.Fatal(err)
	}
	for url, want := range map[string]string{
		"sqlite://relative.db":             "absolute path",
		"sqlite://./data/relative.db":      "absolute path",
		"sqlite://":                        "needs a file",
		"sqlite:///:memory:":               "memory://",
		urlOf(folder):                      "is a folder",
		urlOf(folder + "/absent/locks.db"): "does not exist",
		urlOf(text):                        "not a database",
		urlOf(folder+"/a.db") + "?mode=ro": `unknown parameter "mode"`,

		urlOf(folder+"/a.db") + "?_pragma=no good":              "syntax error",
		urlOf(folder+"/a.db") + "?_pragma=Journal_Mode(delete)": "WAL",
		urlOf(folder+"/a.db") + "?vfs=unix-none":                "file locks",
	} {
		c, err := anylock.Open(t.Context(), url)
		if err == nil {
			_, err = c.TryLock(t.Context(), "a")
			_ = c.Close()
		}
		if !errors.Is(err, anylock.ErrInvalid) || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want ErrInvalid with %q", url, err, want)
		}
	}
}

func TestReadOnlyFileIsDenied(t *testing.T) {
	file := tempFile(t)
	if _, err := openDB(t, file).Exec(sqlite.Schema()); err != nil {
		t.Fatal(err)
	}
	_, err := over(t, openDB(t, "file:"+file+"?mode=ro")).TryLock(t.Context(), "a")
	if !errors.Is(err, anylock.ErrDenied) {
		t.Fatalf("got %v, want ErrDenied", err)
	}
}

func TestManyCreateTheFileAtOnce(t *testing.T) {
	for range 5 {
		url := urlOf(tempFile(t))
		var holders atomic.Int32
		var all sync.WaitGroup
		for range 8 {
			c := open(t, url)
			all.Go(func() {
				if _, err := c.TryLock(t.Context(), "a"); err == nil {
					holders.Add(1)
				} else if !errors.Is(err, anylock.ErrBusy) {
					t.Error(err)
				}
			})
		}
		all.Wait()
		if holders.Load() != 1 {
			t.Fatalf("%d holders, want 1", holders.Load())
		}
	}
}

func TestNewerFormatIsRefused(t *testing.T) {
	file := tempFile(t)
	c := open(t, urlOf(file))
	lock(t, c)
	if _, err := openDB(t, file+"?_busy_timeout=9000").Exec("UPDATE anylock_format SET version = 2"); err != nil {
		t.Fatal(err)
	}
	_, lockErr := c.TryLock(t.Context(), "b")
	_, listErr := c.Inspect(t.Context(), "a")
	for _, err := range []error{lockErr, listErr} {
		if !errors.Is(err, anylock.ErrInvalid) || !strings.Contains(err.Error(), "upgrade") {
			t.Errorf("got %v, want ErrInvalid that says to upgrade", err)
		}
	}
}

func TestUsersHandleIsLeftAsItWas(t *testing.T) {
	file := tempFile(t)
	db := openDB(t, file+"?_busy_timeout=1234")
	db.SetMaxOpenConns(1)
	c := over(t, db)
	lock(t, c)
	if _, err := open(t, urlOf(file)).TryLock(t.Context(), "a"); !errors.Is(err, anylock.ErrBusy) {
		t.Errorf("a rival got %v, want ErrBusy", err)
	}
	if err := c.Close(); err != nil {
		t.Fatal(err)
	}
	var timeout int
	if err := db.QueryRow("PRAGMA busy_timeout").Scan(&timeout); err != nil || timeout != 1234 {
		t.Errorf("busy_timeout is %d (%v), want 1234", timeout, err)
	}
}

func TestWritersDoNotStarveARenewal(t *testing.T) {
	url := urlOf(tempFile(t))
	const ttl = 1500 * time.Millisecond
	lease := lock(t, open(t, url), anylock.WithTTL(ttl))

	ctx, cancel := context.WithTimeout(t.Context(), 3*ttl)
	defer cancel()
	var cycles atomic.Int32
	var flood sync.WaitGroup
	for i := range 3 {
		c := open(t, url)
		for j := range 32 {
			flood.Go(func() {
				for ctx.Err() == nil {
					if c.Do(ctx, fmt.Sprint(i, "-", j), func(context.Context, anylock.Lease) error { return nil }) == nil {
						cycles.Add(1)
					}
				}
			})
		}
	}
	flood.Wait()
	if err := lease.Err(); err != nil || cycles.Load() == 0 {
		t.Fatalf("after %d cycles by others, the lease has %v", cycles.Load(), err)
	}
}

// Deleting the file costs exclusion, but not the order of tokens.
func TestSQLiteDataLost(t *testing.T) {
	file := tempFile(t)
	first := lock(t, open(t, urlOf(file)))
	for _, suffix := range []string{"", "-wal", "-shm"} {
		if err := os.Remove(file + suffix); err != nil {
			t.Fatal(err)
		}
	}
	second := lock(t, open(t, urlOf(file)))
	if first.Err() != nil || second.Token() <= first.Token() {
		t.Fatalf("want two holders with rising tokens; got %d (%v), then %d", first.Token(), first.Err(), second.Token())
	}
}

func TestCheck(t *testing.T) {
	memory := openDB(t, "file:check?mode=memory&cache=shared")
	if _, err := memory.Exec(sqlite.Schema()); err != nil {
		t.Fatal(err)
	}
	for want, c := range map[string]*anylock.Client{
		"":             open(t, urlOf(tempFile(t))),
		"synchronous":  over(t, openDB(t, tempFile(t)+"?_journal_mode=wal&_synchronous=normal")),
		"journal_mode": over(t, openDB(t, tempFile(t))),
		"in memory":    over(t, memory),
	} {
		warnings, err := c.Check(t.Context())
		if err != nil || len(warnings) != min(len(want), 1) || !strings.Contains(fmt.Sprint(warnings), want) {
			t.Errorf("want only a warning about %q; got %v, %v", want, warnings, err)
		}
	}
}

func TestWaiterLimit(t *testing.T) {
	file := tempFile(t)
	c, db := open(t, urlOf(file)), openDB(t, file+"?_busy_timeout=9000")
	lock(t, c, anylock.WithTTL(time.Hour))
	for _, step := range []struct {
		statement string
		want      error
	}{
		{`WITH RECURSIVE numbers (n) AS (VALUES (1) UNION ALL SELECT n + 1 FROM numbers WHERE n < 100000)
		  INSERT INTO anylock_claim SELECT n, CAST('anylock:a' AS BLOB), n, 1, n, x'', 0, 9e15 FROM numbers`, anylock.ErrInvalid},
		{`DELETE FROM anylock_claim WHERE id = '50'`, anylock.ErrBusy},
	} {
		if _, err := db.Exec(step.statement); err != nil {
			t.Fatal(err)
		}
		if _, err := c.Lock(t.Context(), "a", anylock.WithMaxWait(2*time.Second)); !errors.Is(err, step.want) {
			t.Fatalf("got %v, want %q", err, step.want)
		}
	}
}

// The statements are those of a client that knows of no tally.
func TestTallyFollowsEveryChange(t *testing.T) {
	const holder = "INSERT INTO anylock_claim VALUES (hex(randomblob(16)), CAST('anylock:a' AS BLOB), 0, 5, 1, x'', 0, 9e15);"
	const untallied = `DROP TABLE anylock_claim; CREATE TABLE anylock_claim (
		id TEXT PRIMARY KEY, queue BLOB, turn INTEGER, capacity INTEGER, ticket INTEGER, owner BLOB, since INTEGER, expires INTEGER);`
	file := tempFile(t)
	c, db := open(t, urlOf(file)), openDB(t, file+"?_busy_timeout=9000")
	lock(t, c, anylock.Permits(5))
	for _, step := range []struct {
		statements string
		room       int
	}{
		{holder, 3},
		{"DELETE FROM anylock_claim WHERE ticket = 1", 1},
		{"UPDATE anylock_claim SET expires = 0 WHERE id = (SELECT min(id) FROM anylock_claim)", 1},
		{sqlite.Schema(), 0},
		{untallied + holder + holder, 3},
	} {
		if _, err := db.Exec(step.statements); err != nil {
			t.Fatal(err)
		}
		for range step.room {
			lock(t, c, anylock.Permits(5))
		}
		if _, err := c.TryLock(t.Context(), "a", anylock.Permits(5)); !errors.Is(err, anylock.ErrBusy) {
			t.Fatalf("after %.60q and %d more holders, got %v, want ErrBusy", step.statements, step.room, err)
		}
	}
}

func TestFullHandleCostsNoLease(t *testing.T) {
	db := openDB(t, tempFile(t)+"?_journal_mode=wal")
	db.SetMaxOpenConns(3)
	l := lock(t, over(t, db), anylock.WithTTL(2*time.Second))
	ctx, cancel := context.WithTimeout(t.Context(), 2500*time.Millisecond)
	defer cancel()
	var app sync.WaitGroup
	for range 6 {
		app.Go(func() {
			if conn, err := db.Conn(ctx); err == nil {
				<-ctx.Done()
				_ = conn.Close()
			}
		})
	}
	app.Wait()
	if err := l.Err(); err != nil {
		t.Fatal(err)
	}
}

func TestMoveBetweenNamespacesOfOneFile(t *testing.T) {
	url := urlOf(tempFile(t))
	from, to := url+"?namespace=old", url+"?namespace=new&epoch=1"
	lock(t, open(t, from+" -> "+to))
	for _, side := range []string{from, to} {
		if _, err := open(t, side).TryLock(t.Context(), "a"); !errors.Is(err, anylock.ErrBusy) {
			t.Errorf("%s: got %v, want ErrBusy", side, err)
		}
	}
}

// Each connection to ":memory:" is a database of its own, with holders of its own.
func TestMemoryHandleIsRefused(t *testing.T) {
	db := openDB(t, ":memory:")
	c := over(t, db)
	_, first := c.TryLock(t.Context(), "a")
	busy, err := db.Conn(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	defer busy.Close()
	_, second := c.TryLock(t.Context(), "a")
	if !errors.Is(first, anylock.ErrInvalid) || !errors.Is(second, anylock.ErrInvalid) || !strings.Contains(first.Error(), "memory://") {
		t.Errorf("got %v and then %v, want ErrInvalid that names memory://", first, second)
	}
}

// A name is a label of metrics, so it must be the same after a restart.
func TestHandlesAreNumbered(t *testing.T) {
	nameOf := func(db *sql.DB) string {
		b := sqlite.New(db)
		defer b.Close()
		return b.Info().Store
	}
	first, second := openDB(t, tempFile(t)), openDB(t, tempFile(t))
	var n int
	if _, err := fmt.Sscanf(nameOf(first), "sqlite://#%d", &n); err != nil {
		t.Fatalf("%s: %v", nameOf(first), err)
	}
	if got, want := nameOf(second)+" "+nameOf(first), fmt.Sprintf("sqlite://#%d sqlite://#%d", n+1, n); got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}
