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
	"github.com/anylock/anylock/internal/testenv/faultnet"
)

// testSilentLink has the database fall silent just before a guard commits, and
// then ends the context.
func testSilentLink(t *testing.T, p places) {
	t.Run("PostgreSQL", func(t *testing.T) {
		link, address := linkTo(t, p.Postgres)
		db := openDB(t, "pgx", address)
		commitInSilence(t, link, func(ctx context.Context, work func() error) error {
			return sqlfence.Postgres.Do(ctx, db, t.Name(), 1, func(*sql.Tx) error { return work() })
		})
	})
	t.Run("pgx", func(t *testing.T) {
		link, address := linkTo(t, p.Postgres)
		pool := places{Postgres: address}.pool(t)
		commitInSilence(t, link, func(ctx context.Context, work func() error) error {
			return pgxfence.Do(ctx, pool, t.Name(), 1, func(pgx.Tx) error { return work() })
		})
	})
	t.Run("MariaDB", func(t *testing.T) {
		link, address := linkTo(t, p.MariaDB)
		cfg := mysqlConfig(t, address)
		cfg.ReadTimeout = 10 * time.Second // the driver's Commit minds no context
		db := openDB(t, "mysql", cfg.FormatDSN())
		commitInSilence(t, link, func(ctx context.Context, work func() error) error {
			return sqlfence.MySQL.Do(ctx, db, t.Name(), 1, func(*sql.Tx) error { return work() })
		})
	})
}

// linkTo returns a link, and the URL that leads through it to a database.
func linkTo(t *testing.T, database string) (*faultnet.Link, string) {
	link := faultnet.New()
	t.Cleanup(link.Close)
	u, err := url.Parse(database)
	must(t, err)
	u.Host, err = link.Listen(u.Host)
	must(t, err)
	return link, u.String()
}

func commitInSilence(t *testing.T, link *faultnet.Link, do func(ctx context.Context, work func() error) error) {
	defer link.Cut() // or closing the pool would wait for the server
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	done := make(chan error, 1)
	go func() { done <- do(ctx, func() error { link.HoldReplies(); return nil }) }()
	for deadline := time.Now().Add(generous); !link.Held(); time.Sleep(time.Millisecond) {
		if len(done) > 0 {
			t.Fatalf("Do returned %v before it committed", <-done)
		}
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
}
