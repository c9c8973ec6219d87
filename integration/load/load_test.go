//go:build slow && !race

// Package load has the tests at full size, which need the machine to themselves: see make test-load.
package load

import (
	"fmt"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/anylock/anylock"
	_ "github.com/anylock/anylock/all"
	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/internal/testenv"
	"github.com/anylock/anylock/internal/testenv/faultnet"
	"github.com/anylock/anylock/internal/testenv/locktest"
	"github.com/anylock/anylock/internal/testenv/servers"
)

func TestTenThousandLeasesFarAway(t *testing.T) {
	for store, start := range map[string]servers.Start{
		"Redis": servers.Redis, "Redlock": servers.Redlock, "etcd": servers.Etcd,
		"ZooKeeper": servers.ZooKeeper, "PostgreSQL": servers.Postgres, "MariaDB": servers.MariaDB,
	} {
		t.Run(store, func(t *testing.T) {
			d, link := testenv.Start(t, start, servers.Options{}), faultnet.New()
			t.Cleanup(link.Close)
			c := locktest.OpenThrough(t, d.URL, link.Dial)
			link.Delay(50 * time.Millisecond)

			leases := make([]anylock.Lease, 10_000)
			var calls errgroup.Group
			for i := range leases {
				calls.Go(func() (err error) {
					leases[i], err = c.Lock(t.Context(), fmt.Sprint(i))
					return err
				})
			}
			locktest.Must(t, calls.Wait())
			locktest.Outlives(t, backend.DefaultTTL, leases...)
			for _, l := range leases {
				locktest.Must(t, l.Err())
			}
		})
	}
}
