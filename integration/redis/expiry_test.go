package redis_test

import (
	"testing"
	"time"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/internal/testenv"
	"github.com/anylock/anylock/internal/testenv/locktest"
	"github.com/anylock/anylock/internal/testenv/servers"
)

// Before 7.2, Redis deletes a key whose new expiry has passed while the script was running.
func TestRenewalThatOutlastsItsTTLSparesOtherClaims(t *testing.T) {
	d := testenv.Start(t, servers.Redis, servers.Options{Volatile: true})
	b, node := openBackend(t, d.URL, nil), driver(t, d.Nodes[0])
	tickets := locktest.Fill(t, 3, "name", 2, b)
	holder, waiter := tickets[0], tickets[2]

	// The script takes longer to drop these expired waiters than the live one has left.
	const crowd = `
		for id = 1, 50000 do
			redis.call('ZADD', KEYS[1], 1, id)
			redis.call('ZADD', KEYS[2], 1, id)
		end
		return 0`
	keys := []string{keyLike(t, node, "*}waiters:name"), keyLike(t, node, "*}expiries:name")}
	check(t, node.Eval(t.Context(), crowd, keys).Err())
	check(t, node.Do(t.Context(), "zadd", keys[1], time.Now().Add(50*time.Millisecond).UnixMilli(), waiter.ID).Err())
	waiter.TTL = time.Millisecond
	_, _ = b.Renew(t.Context(), waiter) // it may have run out already

	_, err := b.Renew(t.Context(), holder)
	check(t, err)
}

// Redis 7.2.0 to 7.2.4 pass Lua's 900000000 to a command as 9e+8.
func TestRoundTTL(t *testing.T) {
	b := openBackend(t, testenv.Start(t, servers.Redis, servers.Options{Volatile: true}).URL, nil)
	for name, limit := range map[string]int{"exclusive": backend.Exclusive, "shared": backend.Shared} {
		c := locktest.NewClaim(name, 250*time.Hour)
		c.Limit = limit
		_, err := b.Renew(t.Context(), locktest.Acquire(t, b, c))
		check(t, err)
	}
}
