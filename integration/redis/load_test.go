//go:build slow && !race

package redis_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/backend/kit"
	"github.com/anylock/anylock/internal/testenv"
	"github.com/anylock/anylock/internal/testenv/locktest"
	"github.com/anylock/anylock/internal/testenv/servers"
)

// Package load has one server and Redlock, from a URL.
func TestTenThousandLeasesFarAway(t *testing.T) {
	for _, name := range []string{"Sentinel", "Cluster"} {
		t.Run(name, func(t *testing.T) {
			link := newLink(t)
			c := wrap(t, overOwnClient(t, testenv.Start(t, deployments[name], servers.Options{Volatile: true}), link))
			leases := make([]anylock.Lease, 10_000)
			check(t, kit.Each(len(leases), func(i int) (err error) {
				leases[i], err = c.Lock(t.Context(), fmt.Sprint(i))
				return err
			}))
			link.Delay(50 * time.Millisecond)
			locktest.Outlives(t, backend.DefaultTTL, leases...)
		})
	}
}
