//go:build slow && !race

package load

import (
	"fmt"
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/backend/kit"
	"github.com/anylock/anylock/internal/testenv"
	"github.com/anylock/anylock/internal/testenv/locktest"
	"github.com/anylock/anylock/internal/testenv/servers"
)

func TestPostgresTableShrinksAfterAFlood(t *testing.T) {
	d := testenv.Start(t, servers.Postgres, servers.Options{Args: []string{"--autovacuum=off"}})
	c := locktest.Open(t, d.URL)
	admin, err := pgx.Connect(t.Context(), d.URL)
	locktest.Must(t, err)
	defer admin.Close(t.Context())
	size := func() (bytes int) {
		locktest.Must(t, admin.QueryRow(t.Context(), "SELECT pg_relation_size('anylock_claim')").Scan(&bytes))
		return bytes
	}

	leases := make([]anylock.Lease, 50_000)
	locktest.Must(t, kit.Each(len(leases), func(i int) (err error) {
		leases[i], err = c.Lock(t.Context(), fmt.Sprint(i))
		return err
	}))
	full := size()
	locktest.Must(t, kit.Each(len(leases), func(i int) error { return leases[i].Unlock(t.Context()) }))
	locktest.Eventually(t, "the table has shrunk", func() bool { return size() < full/10 })
}
