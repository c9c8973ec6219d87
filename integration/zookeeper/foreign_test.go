package zookeeper_test

import (
	"testing"
	"time"

	"github.com/go-zookeeper/zk"

	"github.com/anylock/anylock"
)

func (s server) lock(t *testing.T) {
	c, theirs := open(t, s.URL+"?namespace=locks/orders"), zk.NewLock(s.raw, "/locks/orders/42", everyone)
	must(t, theirs.Lock())
	busy(t, c, "42", anylock.Shared())
	done := queue(t, c, "42")
	must(t, theirs.Unlock())
	l := granted(t, done)

	taken := make(chan outcome, 1)
	go func() { taken <- outcome{Err: theirs.Lock()} }()
	eventually(t, "zk.Lock is in the queue", func() bool { return len(inspect(t, c, "42")) == 2 })
	must(t, l.Renew(t.Context()))
	waiting(t, taken)
	must(t, l.Unlock(t.Context()))
	granted(t, taken)
}

func (s server) foreignNodes(t *testing.T) {
	const id, parent = "0123456789abcdef0123456789abcdef", "/anylock/foreign"
	s.create(t, parent, "theirs", zk.FlagPersistent)
	s.create(t, parent+"/no-claim", "", zk.FlagPersistent)
	c := open(t, s.URL+"?ttl=2s")
	for _, prefix := range []string{"_c_" + id + "-lock-", "_c_" + id + "-__READ__", id + "__lock__"} {
		// Data like ours must not make it ours.
		theirs := s.create(t, parent+"/"+prefix, "anylock/1 1 ", zk.FlagEphemeralSequential)
		_, err := c.Lock(t.Context(), "foreign", anylock.Shared(), anylock.WithMaxWait(200*time.Millisecond))
		wantError(t, err, anylock.ErrBusy)
		wantError(t, c.ForceRelease(t.Context(), "foreign", id), anylock.ErrLost)
		if e := inspect(t, c, "foreign")[0]; !e.Foreign || !e.Held || e.ID != "" || e.Token != 0 {
			t.Fatalf("%s is listed as %+v", theirs, e)
		}
		eventually(t, "the refused claim is gone", func() bool { return len(inspect(t, c, "foreign")) == 1 })
		done := queue(t, c, "foreign")
		must(t, s.raw.Delete(theirs, -1))
		must(t, granted(t, done).Unlock(t.Context()))
	}
	must(t, s.raw.Delete(parent+"/no-claim", -1))
	must(t, c.Close())
	if data, _ := s.read(t, parent); data != "theirs" {
		t.Fatalf("their node now has %q", data)
	}
}

// foreignData has another program keep the data that it guards in the lock's own node.
func (s server) foreignData(t *testing.T) {
	const parent = "/anylock/balance"
	s.create(t, parent, "100", zk.FlagPersistent)
	c := open(t, s.URL)
	first := lock(t, c, "balance", anylock.Shared())
	written, err := s.raw.Set(parent, []byte("70"), -1)
	must(t, err)
	second := lock(t, c, "balance", anylock.Shared())
	busy(t, c, "balance")
	if data, stat := s.read(t, parent); data != "70" || stat.Version != written.Version {
		t.Fatalf("they wrote 70 as version %d, and the node has %s as version %d", written.Version, data, stat.Version)
	}
	if entries := inspect(t, c, "balance"); len(entries) != 2 || entries[0].Token != first.Token() || entries[1].Token != second.Token() {
		t.Fatalf("the tokens are %d and %d, and the queue is %+v", first.Token(), second.Token(), entries)
	}
}
