package etcd_test

import (
	"os"
	"path/filepath"
	"testing"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/etcdbackend"
	"github.com/anylock/anylock/internal/testenv"
	"github.com/anylock/anylock/internal/testenv/faultnet"
	"github.com/anylock/anylock/internal/testenv/locktest"
	"github.com/anylock/anylock/internal/testenv/servers"
)

func TestEtcdBadNetwork(t *testing.T) {
	d := testenv.Start(t, servers.Etcd, servers.Options{Password: password})
	locktest.Network{
		URL: d.URL, HurryDelay: 75 * time.Millisecond,
		UsersDriver: func(t *testing.T, link *faultnet.Link) backend.Backend { return overUsersDriver(t, d, link) },
	}.Run(t)
}

func TestEtcdUnsentLeavesNothing(t *testing.T) {
	locktest.UnsentLeavesNothing(t, testenv.Start(t, servers.Etcd, servers.Options{}).URL)
}

func TestEtcdCertificatesRotate(t *testing.T) { locktest.CertificatesRotate(t, servers.Etcd, "etcds") }

// overUsersDriver has a password, so it signs in for each stream that it opens.
func overUsersDriver(t *testing.T, d *servers.Deployment, link *faultnet.Link) backend.Backend {
	addr, err := link.Listen(d.Nodes[0].Addr)
	must(t, err)
	raw, err := clientv3.New(clientv3.Config{Endpoints: []string{addr}, Username: "root", Password: password, DialTimeout: generous, Logger: zap.NewNop()})
	must(t, err)
	t.Cleanup(func() { _ = raw.Close() })
	return etcdbackend.New(raw)
}

func TestEtcdPasswordRotates(t *testing.T) {
	d := testenv.Start(t, servers.Etcd, servers.Options{User: "locker", Password: password})
	file := filepath.Join(t.TempDir(), "password")
	must(t, os.WriteFile(file, []byte(password), 0o600))
	c := open(t, "etcd://locker@"+d.Nodes[0].Addr+"?password_file="+file)
	l := lock(t, c, "kept")

	_, err := driver(t, d, "root", password).UserChangePassword(t.Context(), "locker", "rotated")
	must(t, err)
	must(t, os.WriteFile(file, []byte("rotated"), 0o600))
	must(t, l.Renew(t.Context()))
	works(t, c)
}

func TestEtcdReadingMarksWritesNothing(t *testing.T) {
	d := testenv.Start(t, servers.Etcd, servers.Options{})
	b, raw := openBackend(t, d.URL), driver(t, d, "", "")
	epoch := backend.Key{Namespace: backend.DefaultNamespace}
	var logged [2]uint64
	for i := range logged {
		for _, n := range []int64{3, 0} {
			_, err := b.Mark(t.Context(), epoch, n)
			must(t, err)
		}
		status, err := raw.Status(t.Context(), d.Nodes[0].Addr)
		must(t, err)
		logged[i] = status.RaftIndex
	}
	if logged[1] != logged[0] {
		t.Fatalf("reading the epoch took the log from %d to %d", logged[0], logged[1])
	}
}
