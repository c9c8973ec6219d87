package sql_test

import (
	"context"
	"crypto/rand"
	"fmt"
	"path/filepath"
	"testing"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/backend/kit"
	"github.com/anylock/anylock/internal/testenv"
	"github.com/anylock/anylock/internal/testenv/servers"
	_ "github.com/anylock/anylock/sqlbackend/sqlite"
)

func BenchmarkPostgres(b *testing.B) { benchmarkUncontended(b, servers.Postgres) }
func BenchmarkMariaDB(b *testing.B)  { benchmarkUncontended(b, servers.MariaDB) }

// benchmarkUncontended locks and unlocks one name.
func benchmarkUncontended(b *testing.B, start servers.Start) {
	c, err := anylock.Open(b.Context(), testenv.Start(b, start, servers.Options{}).URL)
	if err != nil {
		b.Fatal(err)
	}
	defer c.Close()
	for b.Loop() {
		if err := c.Do(b.Context(), "a", func(context.Context, anylock.Lease) error { return nil }); err != nil {
			b.Fatal(err)
		}
	}
}

// BenchmarkSemaphore takes and releases the last permit of a semaphore.
func BenchmarkSemaphore(b *testing.B) {
	for store, start := range map[string]servers.Start{"Postgres": servers.Postgres, "MariaDB": servers.MariaDB, "SQLite": nil} {
		b.Run(store, func(b *testing.B) {
			url := "sqlite://" + filepath.Join(b.TempDir(), "locks.db")
			if start != nil {
				// With a quarantine, the other holders would renew every few seconds.
				url = withParams(b, testenv.Start(b, start, servers.Options{}).URL, "quarantine", "off")
			}
			c, err := anylock.Open(b.Context(), url)
			if err != nil {
				b.Fatal(err)
			}
			defer c.Close()
			for _, permits := range []int{100, 1000, 10_000} {
				b.Run(fmt.Sprint(permits), func(b *testing.B) { benchmarkLastPermit(b, c, permits) })
			}
		})
	}
}

func benchmarkLastPermit(b *testing.B, c *anylock.Client, permits int) {
	name := rand.Text()
	err := kit.Each(permits-1, func(int) error {
		_, err := c.Lock(b.Context(), name, anylock.Permits(permits), long)
		return err
	})
	for err == nil && b.Loop() {
		err = c.Do(b.Context(), name, func(context.Context, anylock.Lease) error { return nil }, anylock.Permits(permits))
	}
	if err != nil {
		b.Fatal(err)
	}
}
