// Package migrations_test runs goose and golang-migrate under their lockers. They migrate
// an SQLite file, for which neither has a lock between processes.
package migrations_test

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"testing"

	"modernc.org/sqlite"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/internal/testenv"
	"github.com/anylock/anylock/internal/testenv/locktest"
	"github.com/anylock/anylock/internal/testenv/servers"
	_ "github.com/anylock/anylock/redisbackend"
	_ "github.com/anylock/anylock/sqlbackend/postgres"
)

var steps = []string{
	"CREATE TABLE steps (n int)",
	"INSERT INTO steps VALUES (2)",
	"INSERT INTO steps VALUES (3)",
	"INSERT INTO steps VALUES (4)",
}

func TestMain(m *testing.M) {
	if len(os.Args) == 5 && os.Args[1] == "deploy" {
		if err := deploy(tools[os.Args[2]], os.Args[3], os.Args[4]); err != nil {
			fmt.Println(err)
			os.Exit(1)
		}
		return
	}
	m.Run()
}

// deploy is one of the processes that migrate at once.
func deploy(up tool, storeURL, file string) error {
	ctx := context.Background()
	// The lockers must not take the client's default mode.
	locks, err := anylock.Open(ctx, storeURL, anylock.WithDefaults(anylock.Shared()))
	if err != nil {
		return err
	}
	defer locks.Close()
	db, err := openFile(file)
	if err != nil {
		return err
	}
	defer db.Close()
	return up(ctx, locks, db, steps)
}

func openFile(file string) (*sql.DB, error) {
	return sql.Open("sqlite", file+"?_pragma=busy_timeout(60000)&_pragma=synchronous(off)")
}

func newDatabase(t *testing.T) (db *sql.DB, file string) {
	file = filepath.Join(t.TempDir(), "shop.db")
	db, err := openFile(file)
	locktest.Must(t, err)
	t.Cleanup(func() { _ = db.Close() })
	return db, file
}

func wantSteps(t *testing.T, db *sql.DB, want string) {
	t.Helper()
	var got string
	locktest.Must(t, db.QueryRowContext(t.Context(), "SELECT coalesce(group_concat(n), '') FROM steps").Scan(&got))
	if got != want {
		t.Errorf("the steps that ran are %s, want %s", got, want)
	}
}

func TestProcessesMigrateOnce(t *testing.T) {
	const processes = 4
	for store, start := range map[string]servers.Start{"Redis": servers.Redis, "Postgres": servers.Postgres} {
		t.Run(store, func(t *testing.T) {
			t.Parallel()
			d := testenv.Start(t, start, servers.Options{})
			locks := locktest.Open(t, d.URL)
			for toolName := range tools {
				t.Run(toolName, func(t *testing.T) {
					db, file := newDatabase(t)
					gate := locktest.Lock(t, locks, name, anylock.Shared()) // only an exclusive claim waits for it
					var running sync.WaitGroup
					t.Cleanup(running.Wait)
					for range processes {
						running.Go(func() {
							process := exec.CommandContext(t.Context(), os.Args[0], "deploy", toolName, d.URL, file)
							if out, err := process.CombinedOutput(); err != nil {
								t.Errorf("%v: %s", err, out)
							}
						})
					}
					locktest.Eventually(t, "every process waits", func() bool { return len(locktest.Inspect(t, locks, name)) == 1+processes })
					locktest.Must(t, gate.Unlock(t.Context()))
					running.Wait()

					wantSteps(t, db, "2,3,4")
					if left := locktest.Inspect(t, locks, name); len(left) > 0 {
						t.Errorf("claims are left: %v", left)
					}
				})
			}
		})
	}
}

func TestFailureLeavesNoClaim(t *testing.T) {
	locks := locktest.Open(t, testenv.Start(t, servers.Redis, servers.Options{}).URL)
	for toolName, up := range tools {
		t.Run(toolName, func(t *testing.T) {
			db, _ := newDatabase(t)
			rival := locktest.Lock(t, locks, name)
			locktest.WantError(t, up(t.Context(), locks, db, steps, anylock.WithMaxWait(0)), anylock.ErrBusy)
			locktest.Must(t, rival.Unlock(t.Context()))

			if err := up(t.Context(), locks, db, []string{"NOT SQL"}); err == nil {
				t.Error("a migration that failed gave no error")
			}
			if left := locktest.Inspect(t, locks, name); len(left) > 0 {
				t.Errorf("a migration that failed left claims: %v", left)
			}
		})
	}
}

// midway is what the SQL function of that name does.
var midway func()

func init() {
	sqlite.MustRegisterScalarFunction("midway", 0, func(*sqlite.FunctionContext, []driver.Value) (driver.Value, error) {
		midway()
		return int64(2), nil
	})
}

// spy keeps the last lease that it granted.
type spy struct {
	anylock.Locker
	lease anylock.Lease
}

func (s *spy) Lock(ctx context.Context, name string, opts ...anylock.Option) (_ anylock.Lease, err error) {
	s.lease, err = s.Locker.Lock(ctx, name, opts...)
	return s.lease, err
}

func TestLossStopsLaterMigrations(t *testing.T) {
	client := locktest.Open(t, testenv.Start(t, servers.Redis, servers.Options{}).URL)
	for toolName, up := range tools {
		t.Run(toolName, func(t *testing.T) {
			db, _ := newDatabase(t)
			locks := &spy{Locker: client}
			midway = func() {
				claim := locktest.Inspect(t, client, name)[0]
				locktest.Must(t, client.ForceRelease(t.Context(), name, claim.ID))
				locktest.WantError(t, locks.lease.Renew(t.Context()), anylock.ErrLost)
				if toolName == "goose" {
					<-(*gooseContext.Load()).Done()
				}
			}
			statements := []string{steps[0], "INSERT INTO steps VALUES (midway())", steps[2], steps[3]}
			locktest.WantError(t, up(t.Context(), locks, db, statements), anylock.ErrLost)
			// A step that goose committed now could run in the next holder too. The other tool has marked it dirty.
			wantSteps(t, db, map[string]string{"goose": "", "migrate": "2"}[toolName])
			midway = func() {}

			// The next deploy goes on from there, with no repair.
			locktest.Must(t, up(t.Context(), client, db, statements))
			wantSteps(t, db, "2,3,4")
		})
	}
}
