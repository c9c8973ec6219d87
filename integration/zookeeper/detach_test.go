package zookeeper_test

import (
	"strings"
	"testing"

	"github.com/go-zookeeper/zk"

	"github.com/anylock/anylock"
)

// Whoever watches the holder's node must not see it go.
func (s server) detachKeepsZkLockOut(t *testing.T) {
	c, theirs := open(t, s.URL), zk.NewLock(s.raw, "/anylock/swapped", everyone)
	l := lock(t, c, "swapped")
	_, _, events, err := s.raw.GetW(s.onlyClaim(t, "swapped"))
	must(t, err)
	taken := make(chan outcome, 1)
	go func() { taken <- outcome{Err: theirs.Lock()} }()
	eventually(t, "zk.Lock is in the queue", func() bool { return len(inspect(t, c, "swapped")) == 2 })

	h, err := c.Detach(t.Context(), l)
	must(t, err)
	must(t, c.Close())
	if e := <-events; e.Type != zk.EventNodeDataChanged {
		t.Fatalf("a watcher saw %v", e.Type)
	}
	l, err = open(t, s.URL).Resume(t.Context(), h)
	must(t, err)
	waiting(t, taken)
	must(t, l.Unlock(t.Context()))
	granted(t, taken)
}

// A client that saw a version of the old node deletes that version when its TTL is over.
func (s server) detachRaisesTheVersion(t *testing.T) {
	c := open(t, s.URL+"?ttl=10m&session_timeout=10m")
	for name, within := range map[string]bool{"a" + strings.Repeat("/", 511): true, "b" + strings.Repeat("/", 511): false} {
		l := lock(t, c, name)
		path := s.onlyClaim(t, strings.ReplaceAll(name, "/", "%2F"))
		renewals := 900_000 / (len(path) + 40) // the limit
		if within {
			renewals -= 5 // which leaves room for the timer's
		} else {
			renewals++
		}
		for range renewals {
			must(t, l.Renew(t.Context()))
		}

		_, err := c.Detach(t.Context(), l)
		if !within {
			wantError(t, err, anylock.ErrInvalid, "renewals")
			must(t, l.Renew(t.Context()))
			must(t, l.Unlock(t.Context()))
			continue
		}
		must(t, err)
		if _, stat := s.read(t, path); int(stat.Version) <= renewals || stat.EphemeralOwner != 0 {
			t.Fatalf("after %d renewals the node is %+v", renewals, stat)
		}
	}
}

func (s server) onlyClaim(t *testing.T, segment string) (path string) {
	t.Helper()
	children, _, err := s.raw.Children("/anylock/" + segment)
	if err != nil || len(children) != 1 {
		t.Fatalf("the claims are %q, with the error %v", children, err)
	}
	return "/anylock/" + segment + "/" + children[0]
}
