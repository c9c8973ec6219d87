package zookeeper_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/go-zookeeper/zk"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/backend/kit"
	"github.com/anylock/anylock/internal/testenv"
	"github.com/anylock/anylock/internal/testenv/faultnet"
	"github.com/anylock/anylock/internal/testenv/servers"
	"github.com/anylock/anylock/zkbackend"
)

const shortTTL = 4 * time.Second

// eachWay runs a case with a client from a URL, and with one over the user's own.
func eachWay(t *testing.T, d *servers.Deployment, run func(t *testing.T, c *anylock.Client, link *faultnet.Link)) {
	t.Helper()
	for way, connect := range map[string]func(*testing.T, *servers.Deployment, *faultnet.Link) *anylock.Client{"URL": byURL, "UsersClient": byUsersClient} {
		t.Run(way, func(t *testing.T) {
			t.Parallel()
			link := faultnet.New()
			t.Cleanup(link.Close)
			run(t, connect(t, d, link), link)
		})
	}
}

func byURL(t *testing.T, d *servers.Deployment, link *faultnet.Link) *anylock.Client {
	return openThrough(t, d.URL+"?ttl="+shortTTL.String(), link.Dial)
}

func TestZooKeeperBadNetwork(t *testing.T) {
	d := testenv.Start(t, servers.ZooKeeper, servers.Options{Password: password})
	for name, run := range map[string]func(*testing.T, *anylock.Client, *faultnet.Link){
		"Forgotten":    forgotten,
		"SuddenlySlow": suddenlySlow,
		"InAHurry":     inAHurry,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			eachWay(t, d, run)
		})
	}
}

func forgotten(t *testing.T, c *anylock.Client, link *faultnet.Link) {
	kept := lock(t, c, t.Name(), anylock.WithTTL(2*shortTTL))
	link.Forget()
	l, err := c.TryLock(t.Context(), t.Name()+" too")
	must(t, err)
	outlives(t, 0, kept)
	link.Forget()
	must(t, l.Unlock(t.Context()))
	outlives(t, 0, kept)
	link.Forget()
	outlives(t, 0, kept)
}

// suddenlySlow makes every answer take a fifth of the lease's time. A link that works is not to be cut.
func suddenlySlow(t *testing.T, c *anylock.Client, link *faultnet.Link) {
	l := lock(t, c, t.Name())
	link.Delay(time.Until(l.ValidUntil()) / 10)
	outlives(t, 3*shortTTL, l)
}

// inAHurry has calls that end long before a connection can be made.
func inAHurry(t *testing.T, c *anylock.Client, link *faultnet.Link) {
	link.Delay(35 * time.Millisecond)
	link.Cut()
	link.Heal()
	calls := 0
	eventually(t, "a call is granted", func() bool {
		ctx, cancel := context.WithTimeout(t.Context(), 250*time.Millisecond)
		defer cancel()
		calls++
		_, err := c.TryLock(ctx, fmt.Sprint(t.Name(), calls))
		return err == nil
	})
}

// TestZooKeeperUnsentLeavesNothing has a backend with no connection. Neither it nor the core has anything to clean up.
func TestZooKeeperUnsentLeavesNothing(t *testing.T) {
	d, link := testenv.Start(t, servers.ZooKeeper, servers.Options{}), faultnet.New()
	defer link.Close()
	u, err := backend.ParseURL(d.URL)
	must(t, err)
	u.Dial = link.Dial
	b, err := backend.Open(u)
	must(t, err)
	defer b.Close()
	release(t, b, acquire(t, b, newClaim("name", time.Minute)).Claim)

	link.Cut()
	var refused int
	eventually(t, "ten claims are known not to have been sent", func() bool {
		ctx, cancel := context.WithTimeout(t.Context(), 20*time.Millisecond)
		defer cancel()
		c := newClaim("name", time.Minute)
		if _, err := b.Acquire(ctx, c); errors.Is(err, backend.ErrNoClaim) {
			refused++
		} else {
			_, _ = b.Release(ctx, c)
		}
		return refused == 10
	})
	link.Heal()
	lock(t, open(t, d.URL), "name")
	admitted(t, b, acquire(t, b, newClaim("another", time.Minute)))
}

// TestZooKeeperCertificatesRotate starts with a file of authorities that lacks the server's.
func TestZooKeeperCertificatesRotate(t *testing.T) {
	d := testenv.Start(t, servers.ZooKeeper, servers.Options{ClientCerts: true})
	ca, cert, key := filepath.Join(t.TempDir(), "ca"), filepath.Join(t.TempDir(), "cert"), filepath.Join(t.TempDir(), "key")
	install := func(files map[string]string) {
		for to, from := range files {
			data, err := os.ReadFile(from)
			must(t, err)
			must(t, os.WriteFile(to, data, 0o600))
		}
	}
	install(map[string]string{ca: d.CertFile, cert: d.CertFile, key: d.KeyFile})
	c := open(t, fmt.Sprintf("zks://%s?ca=%s&cert=%s&key=%s", d.Nodes[0].Addr, ca, cert, key))
	wantError(t, c.Ping(t.Context()), anylock.ErrDenied, "certificate")
	install(map[string]string{ca: d.CAFile})
	eventually(t, "the new authority is trusted", func() bool { return c.Ping(t.Context()) == nil })
}

func byUsersClient(t *testing.T, d *servers.Deployment, link *faultnet.Link) *anylock.Client {
	const timeout = 4 * shortTTL
	addr, err := link.Listen(d.Nodes[0].Addr)
	must(t, err)
	conn, _, err := zk.Connect([]string{addr}, timeout, zk.WithLogger(log.New(io.Discard, "", 0)))
	must(t, err)
	t.Cleanup(conn.Close)
	must(t, conn.AddAuth("digest", []byte("admin:"+password)))
	return over(t, zkbackend.New(conn, timeout), anylock.WithDefaults(anylock.WithTTL(shortTTL)))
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
