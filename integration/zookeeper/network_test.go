package zookeeper_test

import (
	"fmt"
	"io"
	"log"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/go-zookeeper/zk"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/backend/kit"
	"github.com/anylock/anylock/internal/testenv"
	"github.com/anylock/anylock/internal/testenv/faultnet"
	"github.com/anylock/anylock/internal/testenv/locktest"
	"github.com/anylock/anylock/internal/testenv/servers"
	"github.com/anylock/anylock/zkbackend"
)

func TestZooKeeperBadNetwork(t *testing.T) {
	d := testenv.Start(t, servers.ZooKeeper, servers.Options{Password: password})
	locktest.Network{
		URL: d.URL, HurryDelay: 35 * time.Millisecond,
		UsersDriver: func(t *testing.T, link *faultnet.Link) backend.Backend { return overUsersDriver(t, d, link) },
	}.Run(t)
}

func TestZooKeeperUnsentLeavesNothing(t *testing.T) {
	locktest.UnsentLeavesNothing(t, testenv.Start(t, servers.ZooKeeper, servers.Options{}).URL)
}

func TestZooKeeperCertificatesRotate(t *testing.T) {
	locktest.CertificatesRotate(t, servers.ZooKeeper, "zks")
}

func overUsersDriver(t *testing.T, d *servers.Deployment, link *faultnet.Link) backend.Backend {
	const timeout = 4 * locktest.ShortTTL
	addr, err := link.Listen(d.Nodes[0].Addr)
	must(t, err)
	conn, _, err := zk.Connect([]string{addr}, timeout, zk.WithLogger(log.New(io.Discard, "", 0)))
	must(t, err)
	t.Cleanup(conn.Close)
	must(t, conn.AddAuth("digest", []byte("admin:"+password)))
	return zkbackend.New(conn, timeout)
}

func TestZooKeeperPasswordRotates(t *testing.T) {
	d, link := testenv.Start(t, servers.ZooKeeper, servers.Options{}), newLink(t)
	admin := driver(t, d, generous, "admin", password)
	allow := func(password string) []zk.ACL {
		return append(zk.DigestACL(zk.PermAll, "admin", password), zk.DigestACL(zk.PermAll, "locker", password)...)
	}
	_, err := admin.Create("/anylock", nil, zk.FlagPersistent, allow(password))
	must(t, err)
	file := filepath.Join(t.TempDir(), "password")
	must(t, os.WriteFile(file, []byte(password), 0o600))
	url := "zk://locker@" + d.Nodes[0].Addr + "?password_file=" + file
	c, undisturbed := openThrough(t, url, link.Dial), open(t, url)
	l := lock(t, c, "kept")
	must(t, undisturbed.Ping(t.Context()))

	must(t, os.WriteFile(file, []byte("rotated"), 0o600))
	_, err = admin.SetACL("/anylock", allow("rotated"), -1)
	must(t, err)
	link.Cut()
	link.Heal()
	must(t, l.Renew(t.Context())) // Its node has only the old password.
	lock(t, c, "later")
	busy(t, open(t, url), "later")
	must(t, l.Unlock(t.Context()))
	eventually(t, "a client that never dialled has the new password", func() bool { return undisturbed.Ping(t.Context()) == nil })
}

func TestZooKeeperReadingMarksWritesNothing(t *testing.T) {
	d := testenv.Start(t, servers.ZooKeeper, servers.Options{})
	raw := driver(t, d, generous, "", "")
	for _, b := range []backend.Backend{openBackend(t, d.URL), zkbackend.New(raw, generous)} {
		var zxids [2]int64
		for i := range zxids {
			for _, n := range []int64{3, 0} {
				_, err := b.Mark(t.Context(), backend.Key{Namespace: backend.DefaultNamespace}, n)
				must(t, err)
			}
			stat, err := raw.Set("/", nil, -1)
			must(t, err)
			zxids[i] = stat.Mzxid
		}
		must(t, b.Close())
		if writes := zxids[1] - zxids[0] - 1; writes > 0 {
			t.Errorf("reading the epoch made %d writes", writes)
		}
	}
}

// TestZooKeeperTidiesInBatches counts the transactions that delete the nodes of idle names.
func TestZooKeeperTidiesInBatches(t *testing.T) {
	const names = 300
	d := testenv.Start(t, servers.ZooKeeper, servers.Options{Args: []string{"-Dznode.container.checkIntervalMs=600000"}})
	b, raw := openBackend(t, d.URL), driver(t, d, generous, "", "")
	claims := make([]backend.Claim, names)
	must(t, kit.Each(names, func(i int) error {
		claims[i] = newClaim(fmt.Sprint(i), time.Minute)
		_, err := b.Acquire(t.Context(), claims[i])
		return err
	}))
	must(t, kit.Each(names, func(i int) error {
		_, err := b.Release(t.Context(), claims[i])
		return err
	}))
	before, err := raw.Set("/", nil, -1)
	must(t, err)
	var after *zk.Stat
	eventually(t, "the names' nodes are gone", func() bool {
		_, after, err = raw.Get("/anylock")
		must(t, err)
		return after.NumChildren == 0
	})
	if writes := after.Pzxid - before.Mzxid; writes > names/5 {
		t.Fatalf("%d names took %d transactions", names, writes)
	}
}
