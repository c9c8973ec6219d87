package zookeeper_test

import (
	"context"
	"strings"
	"testing"
	"time"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/internal/testenv"
	"github.com/anylock/anylock/internal/testenv/faultnet"
	"github.com/anylock/anylock/internal/testenv/servers"
)

func newLink(t *testing.T) *faultnet.Link {
	link := faultnet.New()
	t.Cleanup(link.Close)
	return link
}

func succeeds(t *testing.T, l anylock.Lease, done <-chan outcome) {
	t.Helper()
	if next := granted(t, done); l.Context().Err() == nil || next.Token() <= l.Token() {
		t.Fatalf("a rival holds with token %d, and the lease with %d is valid for %v more", next.Token(), l.Token(), time.Until(l.ValidUntil()))
	}
}

// deadClaimsEvicted is over long before the session is, or the TTLs one after another.
func (s server) deadClaimsEvicted(t *testing.T) {
	const waiters = 30
	link := newLink(t)
	dead, rival := openThrough(t, s.URL+"?ttl=3s&session_timeout=1m", link.Dial), open(t, s.URL)
	l := lock(t, dead, "dead")
	for range waiters {
		start(t, dead, "dead")
	}
	eventually(t, "all are waiting", func() bool { return len(inspect(t, rival, "dead")) == 1+waiters })
	done := queue(t, rival, "dead")
	outlives(t, 6*time.Second, l)
	waiting(t, done)
	link.Cut()
	succeeds(t, l, done)
}

func (s server) releaseOutlastsCall(t *testing.T) {
	link := newLink(t)
	u, err := backend.ParseURL(s.URL + "?session_timeout=1m")
	must(t, err)
	u.Dial = link.Dial
	b, err := backend.Open(u)
	must(t, err)
	defer b.Close()

	c := acquire(t, b, newClaim("released", time.Hour)).Claim
	link.Cut()
	ctx, cancel := context.WithTimeout(t.Context(), 300*time.Millisecond)
	defer cancel()
	if _, err := b.Release(ctx, c); err == nil {
		t.Fatal("Release succeeded with the link cut")
	}
	link.Heal()
	eventually(t, "the node is gone", func() bool { return len(s.children(t, "/anylock/released")) == 0 })
}

func (s server) sessionExpires(t *testing.T) {
	link := newLink(t)
	c, rival := openThrough(t, s.URL+"?ttl=1h&session_timeout=3s", link.Dial), open(t, s.URL)
	l := lock(t, c, "expired")
	done := queue(t, rival, "expired")
	outlives(t, 6*time.Second, l)
	link.Blackhole()
	succeeds(t, l, done)
	link.Heal()
	lock(t, c, "in a new session")
}

func TestZooKeeperClampedSession(t *testing.T) {
	d := testenv.Start(t, servers.ZooKeeper, servers.Options{Args: []string{"maxSessionTimeout=3000"}})
	link := newLink(t)
	c, rival := openThrough(t, d.URL+"?ttl=1m", link.Dial), open(t, d.URL+"?session_timeout=3s")
	warnings, err := c.Check(t.Context())
	must(t, err)
	if len(warnings) != 1 || !strings.Contains(warnings[0].Problem, "from 2m0s to 3s") {
		t.Fatalf("the warnings are %+v", warnings)
	}
	warnings, err = rival.Check(t.Context())
	must(t, err)
	if len(warnings) > 0 {
		t.Fatalf("a session that was granted in full has the warnings %+v", warnings)
	}
	l := lock(t, c, "name")
	link.Blackhole()
	succeeds(t, l, start(t, rival, "name"))
}
