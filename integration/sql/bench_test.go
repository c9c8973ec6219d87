package sql_test

import (
	"context"
	"testing"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/internal/testenv"
	"github.com/anylock/anylock/internal/testenv/servers"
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
