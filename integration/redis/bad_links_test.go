//go:build slow

package redis_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/internal/testenv/locktest"
	"github.com/anylock/anylock/internal/testenv/servers"
)

func TestForgottenConnectionsCostNothing(t *testing.T) {
	onEveryKind(t, func(t *testing.T, _ *servers.Deployment, open opener) {
		const ttl = 4 * time.Second
		b, link := open(t)
		c := wrap(t, b, anylock.WithNamespace(t.Name()))
		held := lock(t, c, "held", anylock.WithTTL(ttl))
		first := lock(t, c, "awaited", long)
		waiter := lockBehind(t, c, "awaited", long)
		queued(t, c, "awaited", 2)
		time.Sleep(300 * time.Millisecond) // for the subscription
		link.Forget()
		check(t, first.Unlock(t.Context()))
		await(t, waiter)

		link.Forget()
		l, err := c.TryLock(t.Context(), "tried")
		check(t, err)
		link.Forget()
		check(t, l.Unlock(t.Context()))
		link.Forget()
		locktest.Outlives(t, ttl, held)
	})
}

// Each takes longer than a timeout of the driver's would allow.
func TestAnswersTakeAFifthOfALongTTL(t *testing.T) {
	onEveryKind(t, func(t *testing.T, d *servers.Deployment, open opener) {
		t.Parallel()
		ttl := backend.DefaultTTL
		if len(d.Sentinels) > 0 && strings.HasSuffix(t.Name(), "OwnClient") {
			ttl /= 2 // it takes three round trips to ask who the primary is, within each quarantine
		}
		leases := make([]anylock.Lease, 1)
		if hasArbiters := len(d.Sentinels) > 0 || strings.Contains(d.URL, "+cluster:"); hasArbiters && ttl == backend.DefaultTTL {
			leases = make([]anylock.Lease, 12) // in only some does an inquiry begin just as another ends
		}
		for i := range leases {
			b, link := open(t)
			leases[i] = lock(t, wrap(t, b), fmt.Sprint(t.Name(), i), anylock.WithTTL(ttl))
			link.Delay(ttl / 10)
			defer link.Delay(0)
		}
		for end := time.Now().Add(2 * ttl); time.Now().Before(end); time.Sleep(100 * time.Millisecond) {
			for _, l := range leases {
				check(t, l.Err())
			}
		}
	})
}
