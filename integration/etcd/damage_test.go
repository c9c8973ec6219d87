package etcd_test

import (
	"testing"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/internal/harness"
	"github.com/anylock/anylock/internal/servers"
)

func TestEtcdAlarm(t *testing.T) {
	d := harness.Start(t, servers.Etcd, servers.Options{})
	c, raw := open(t, d.URL), driver(t, d, "", "")
	warnings, err := c.Check(t.Context())
	if must(t, err); len(warnings) > 0 {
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

// TestEtcdDataLost shows what is lost with the data: exclusion, and the order of tokens.
func TestEtcdDataLost(t *testing.T) { dataLost(t, servers.Etcd) }

func dataLost(t *testing.T, start servers.Start) {
	d := harness.Start(t, start, servers.Options{})
	c := open(t, d.URL+"?ttl=10m")
	must(t, lock(t, c, "name").Unlock(t.Context()))
	old := lock(t, c, "name")
	must(t, d.Kill())
	for _, n := range d.Nodes {
		must(t, n.Wipe())
	}
	must(t, d.Start(t.Context()))

	next := lock(t, open(t, d.URL), "name")
	if old.Err() != nil || next.Token() > old.Token() {
		t.Fatalf("the old lease has error %v and token %d, the new one token %d", old.Err(), old.Token(), next.Token())
	}
	wantError(t, old.Renew(t.Context()), anylock.ErrLost)
	lock(t, c, "another")
}
