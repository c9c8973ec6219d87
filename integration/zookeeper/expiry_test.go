package zookeeper_test

import (
	"context"
	"errors"
	"net"
	"testing"
	"time"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/backend"
)

// tryUntilFree calls TryLock from one new client after another, as `anylock run -n`
// would, and returns when one got the name.
func tryUntilFree(t *testing.T, url, name string) (at time.Time) {
	t.Helper()
	eventually(t, "a new client gets "+name, func() bool {
		c := open(t, url)
		defer c.Close()
		_, err := c.TryLock(t.Context(), name)
		at = time.Now()
		if !errors.Is(err, anylock.ErrBusy) {
			must(t, err)
		}
		return err == nil
	})
	return at
}

func backendThrough(t *testing.T, url string, dial func(context.Context, string, string) (net.Conn, error)) backend.Backend {
	t.Helper()
	u, err := backend.ParseURL(url)
	must(t, err)
	u.Dial = dial
	b, err := backend.Open(u)
	must(t, err)
	t.Cleanup(func() { _ = b.Close() })
	return b
}

func lasting(name string, ttl time.Duration) backend.Claim {
	c := newClaim(name, ttl)
	c.Lasting = true
	return c
}

// The session lasts for longer than the test waits.
func (s server) tryLockAfterDeath(t *testing.T) {
	link := newLink(t)
	dead := backendThrough(t, s.URL+"?session_timeout=1m", link.Dial)
	holder := acquire(t, dead, newClaim("killed", 4*time.Second))
	for range 20 {
		acquire(t, dead, newClaim("killed", time.Second))
	}
	link.Cut()
	if freed := tryUntilFree(t, s.URL, "killed"); freed.Before(holder.Until) {
		t.Fatalf("the name was free %v early", holder.Until.Sub(freed))
	}
}

// Nobody looks at the name until the hold is over, and then one try has to do.
func (s server) minHoldEndsOnTime(t *testing.T) {
	const hold = 5 * time.Second
	url := s.URL + "?namespace=on-time&ttl=1s"
	c := open(t, url)
	must(t, lock(t, c, "job", anylock.WithMinHold(hold)).Unlock(t.Context()))
	must(t, c.Close())
	early := open(t, url)
	busy(t, early, "job")
	end := inspect(t, early, "job")[0].Expires
	must(t, early.Close())

	time.Sleep(time.Until(end) + 10*time.Millisecond)
	late := open(t, url)
	_, err := late.TryLock(t.Context(), "job")
	must(t, errors.Join(err, late.Close()))
	if left := s.children(t, "/on-time"); len(left) > 0 {
		t.Fatalf("the hold left %q", left)
	}
}

func (s server) minHoldIsSwept(t *testing.T) {
	url := s.URL + "?namespace=swept&ttl=1s"
	c := open(t, url)
	lock(t, c, "never again", anylock.WithMinHold(3*time.Second))
	must(t, c.Close())
	if left := s.children(t, "/swept/never again"); len(left) != 1 {
		t.Fatalf("the hold's queue is %q", left)
	}
	eventually(t, "short-lived clients of another name have swept it", func() bool {
		other := open(t, url)
		lock(t, other, "other")
		must(t, other.Close())
		return len(s.children(t, "/swept")) == 0
	})

	c = open(t, url)
	lock(t, c, "nor this", anylock.WithMinHold(3*time.Second))
	must(t, c.Close())
	must(t, lock(t, open(t, url), "other").Unlock(t.Context()))
	eventually(t, "a client that stays has swept it", func() bool { return len(s.children(t, "/swept")) == 0 })
}

func (s server) minHoldOutlastsSession(t *testing.T) {
	link := newLink(t)
	b := backendThrough(t, s.URL+"?session_timeout=2s", link.Dial)
	ticket := acquire(t, b, lasting("outlasts", time.Hour))
	acquire(t, b, newClaim("in that session", time.Hour))
	link.Cut()
	eventually(t, "the session has expired", func() bool { return len(s.children(t, "/anylock/in that session")) == 0 })
	busy(t, open(t, s.URL), "outlasts")
	link.Heal()
	eventually(t, "the claim is renewed in a new session", func() bool {
		_, err := b.Renew(t.Context(), ticket)
		return err == nil
	})
	release(t, b, ticket.Claim)
	lock(t, open(t, s.URL), "outlasts")
}

func (s server) lastingWaiterDies(t *testing.T) {
	link := newLink(t)
	dead, c := openThrough(t, s.URL+"?ttl=2s", link.Dial), open(t, s.URL)
	l := lock(t, c, "waiter")
	start(t, dead, "waiter", anylock.WithMinHold(time.Hour))
	eventually(t, "it waits", func() bool { return len(inspect(t, c, "waiter")) == 2 })
	link.Cut()
	must(t, l.Unlock(t.Context()))
	tryUntilFree(t, s.URL, "waiter")
}
