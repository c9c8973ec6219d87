//go:build unix

package fence_test

import (
	"context"
	"database/sql"
	"net/url"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/anylock/anylock/fence/pgxfence"
	"github.com/anylock/anylock/fence/sqlfence"
	"github.com/anylock/anylock/internal/faultnet"
)

// testSilentLink has the database fall silent just before a guard commits, and
// then ends the context.
func testSilentLink(t *testing.T, p places) {
	guards := map[string]struct {
		url string
		do  func(ctx context.Context, t *testing.T, url string, work func() error) error
	}{
		"PostgreSQL": {p.Postgres, func(ctx context.Context, t *testing.T, url string, work func() error) error {
			return sqlfence.Postgres.Do(ctx, openDB(t, "pgx", url), t.Name(), 1, func(*sql.Tx) error { return work() })
		}},
		"pgx": {p.Postgres, func(ctx context.Context, t *testing.T, url string, work func() error) error {
			return pgxfence.Do(ctx, places{Postgres: url}.pool(t), t.Name(), 1, func(pgx.Tx) error { return work() })
		}},
		"MariaDB": {p.MariaDB, func(ctx context.Context, t *testing.T, url string, work func() error) error {
			cfg := mysqlConfig(t, url)
			cfg.ReadTimeout = 5 * time.Second // the driver's Commit minds no context
			return sqlfence.MySQL.Do(ctx, openDB(t, "mysql", cfg.FormatDSN()), t.Name(), 1, func(*sql.Tx) error { return work() })
		}},
	}
	for name, guard := range guards {
		t.Run(name, func(t *testing.T) {
			link := faultnet.New()
			defer link.Close()
			u, err := url.Parse(guard.url)
			must(t, err)
			u.Host, err = link.Listen(u.Host)
			must(t, err)

			ctx, cancel := context.WithCancel(t.Context())
			defer cancel()
			done := make(chan error, 1)
			go func() {
				done <- guard.do(ctx, t, u.String(), func() error { link.HoldReplies(); return nil })
			}()
			for deadline := time.Now().Add(generous); !link.Held(); time.Sleep(time.Millisecond) {
				if time.Now().After(deadline) {
					t.Fatal("the guard did not commit")
				}
			}
			cancel()
			select {
			case err := <-done:
				if err == nil {
					t.Error("Do reported a commit that it never heard of")
				}
			case <-time.After(generous):
				t.Error("Do did not return")
			}
		})
	}
}
