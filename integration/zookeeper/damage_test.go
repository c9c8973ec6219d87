package zookeeper_test

import (
	"testing"
	"time"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/internal/testenv"
	"github.com/anylock/anylock/internal/testenv/servers"
)

// TestZooKeeperDataLost shows what is lost with the data: exclusion of a holder that is out
// of reach, and the order of a new client's tokens. Clients that knew the data say so.
func TestZooKeeperDataLost(t *testing.T) { dataLost(t, servers.ZooKeeper) }

func dataLost(t *testing.T, start servers.Start) {
	d := testenv.Start(t, start, servers.Options{})
	link := newLink(t)
	c, brief := openThrough(t, d.URL+"?ttl=10m&session_timeout=1m", link.Dial), openThrough(t, d.URL+"?session_timeout=2s", link.Dial)
	for range 100 {
		must(t, lock(t, brief, "name").Unlock(t.Context()))
	}
	// A lasting claim is not bound by its session, so no renewal is due for minutes.
	old := lock(t, c, "name", anylock.WithMinHold(time.Second))
	link.Cut()
	wipe(t, d)

	next := lock(t, open(t, d.URL), "name")
	if old.Err() != nil || next.Token() > old.Token() {
		t.Fatalf("the old lease has error %v and token %d, the new one token %d", old.Err(), old.Token(), next.Token())
	}
	// This takes as long as its session lasts, so it comes back as a client that has seen nothing.
	wantError(t, brief.Ping(t.Context()), anylock.ErrUnavailable)
	link.Heal()
	_, err := brief.Lock(t.Context(), "another")
	wantError(t, err, anylock.ErrInvalid, "gone back from zxid", "raise epoch")

	eventually(t, "the holder is told, long before its renewal", func() bool { return old.Err() != nil })
	wantError(t, c.Ping(t.Context()), anylock.ErrInvalid, "raise epoch")
	if raised := lock(t, open(t, d.URL+"?epoch=1"), "another"); raised.Token() <= old.Token() {
		t.Fatalf("a raised epoch gives token %d after %d", raised.Token(), old.Token())
	}
}

func wipe(t *testing.T, d *servers.Deployment) {
	t.Helper()
	must(t, d.Kill())
	for _, n := range d.Nodes {
		must(t, n.Wipe())
	}
	must(t, d.Start(t.Context()))
}
