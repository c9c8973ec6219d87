package etcd_test

import (
	"strings"
	"testing"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/backend/kit"
	"github.com/anylock/anylock/internal/testenv"
	"github.com/anylock/anylock/internal/testenv/faultnet"
	"github.com/anylock/anylock/internal/testenv/servers"
)

func TestEtcdAlarm(t *testing.T) {
	d := testenv.Start(t, servers.Etcd, servers.Options{})
	c, raw := open(t, d.URL), driver(t, d, "", "")
	warnings, err := c.Check(t.Context())
	must(t, err)
	if len(warnings) > 0 {
		t.Fatalf("a sound server has the warnings %+v", warnings)
	}
	member, err := raw.Status(t.Context(), d.Nodes[0].Addr)
	must(t, err)
	_, err = pb.NewMaintenanceClient(raw.ActiveConnection()).Alarm(t.Context(),
		&pb.AlarmRequest{Action: pb.AlarmRequest_ACTIVATE, MemberID: member.Header.MemberId, Alarm: pb.AlarmType_NOSPACE})
	must(t, err)
	_, err = open(t, d.URL).Check(t.Context())
	wantError(t, err, anylock.ErrUnavailable, "NOSPACE", "defragment")
}

func TestEtcdNeverCompacted(t *testing.T) {
	d := testenv.Start(t, servers.Etcd, servers.Options{})
	c, raw := open(t, d.URL), driver(t, d, "", "")
	const revisions = 20_000
	must(t, kit.Each(revisions, func(int) error {
		_, err := raw.Put(t.Context(), "key", "")
		return err
	}))
	warnings, err := c.Check(t.Context())
	must(t, err)
	if len(warnings) != 1 || !strings.Contains(warnings[0].Fix, "--auto-compaction-retention") {
		t.Fatalf("the warnings are %+v", warnings)
	}
	_, err = raw.Compact(t.Context(), revisions/10)
	must(t, err)
	warnings, err = c.Check(t.Context())
	must(t, err)
	if len(warnings) > 0 {
		t.Fatalf("a server that compacts has the warnings %+v", warnings)
	}
}

// TestEtcdDataLost shows what is lost with the data: exclusion of a holder that is out of
// reach, and the order of a new client's tokens. Clients that knew the data say so.
func TestEtcdDataLost(t *testing.T) { dataLost(t, servers.Etcd) }

func dataLost(t *testing.T, start servers.Start) {
	d := testenv.Start(t, start, servers.Options{})
	link := faultnet.New()
	defer link.Close()
	c, idle := openThrough(t, d.URL+"?ttl=10m", link.Dial), open(t, d.URL)
	for range 10 {
		must(t, lock(t, idle, "name").Unlock(t.Context()))
	}
	old := lock(t, c, "name")
	link.Cut()
	must(t, d.Kill())
	for _, n := range d.Nodes {
		must(t, n.Wipe())
	}
	must(t, d.Start(t.Context()))

	fresh := open(t, d.URL)
	next := lock(t, fresh, "name")
	if old.Err() != nil || next.Token() > old.Token() {
		t.Fatalf("the old lease has error %v and token %d, the new one token %d", old.Err(), old.Token(), next.Token())
	}
	_, err := idle.Lock(t.Context(), "another")
	wantError(t, err, anylock.ErrInvalid, "gone back from revision", "raise epoch")
	eventually(t, "the refused claim is gone", func() bool { return len(inspect(t, fresh, "another")) == 0 })

	link.Heal()
	eventually(t, "the holder is told, long before its renewal", func() bool { return old.Err() != nil })
	wantError(t, c.Ping(t.Context()), anylock.ErrInvalid, "raise epoch")
	if raised := lock(t, open(t, d.URL+"?epoch=1"), "another"); raised.Token() <= old.Token() {
		t.Fatalf("a raised epoch gives token %d after %d", raised.Token(), old.Token())
	}
}
