package etcd_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/etcdbackend"
	"github.com/anylock/anylock/internal/testenv"
	"github.com/anylock/anylock/internal/testenv/faultnet"
	"github.com/anylock/anylock/internal/testenv/servers"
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

func TestEtcdBadNetwork(t *testing.T) {
	d := testenv.Start(t, servers.Etcd, servers.Options{Password: password})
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
	link.Delay(75 * time.Millisecond)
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

// TestEtcdUnsentLeavesNothing has a backend with no connection. Neither it nor the core has anything to clean up.
func TestEtcdUnsentLeavesNothing(t *testing.T) {
	d, link := testenv.Start(t, servers.Etcd, servers.Options{}), faultnet.New()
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

// TestEtcdCertificatesRotate starts with a file of authorities that lacks the server's.
func TestEtcdCertificatesRotate(t *testing.T) {
	d := testenv.Start(t, servers.Etcd, servers.Options{ClientCerts: true})
	ca, cert, key := filepath.Join(t.TempDir(), "ca"), filepath.Join(t.TempDir(), "cert"), filepath.Join(t.TempDir(), "key")
	install := func(files map[string]string) {
		for to, from := range files {
			data, err := os.ReadFile(from)
			must(t, err)
			must(t, os.WriteFile(to, data, 0o600))
		}
	}
	install(map[string]string{ca: d.CertFile, cert: d.CertFile, key: d.KeyFile})
	c := open(t, fmt.Sprintf("etcds://%s?ca=%s&cert=%s&key=%s", d.Nodes[0].Addr, ca, cert, key))
	wantError(t, c.Ping(t.Context()), anylock.ErrDenied, "certificate")
	install(map[string]string{ca: d.CAFile})
	eventually(t, "the new authority is trusted", func() bool { return c.Ping(t.Context()) == nil })
}

// byUsersClient has a password, so it signs in for each stream that it opens.
func byUsersClient(t *testing.T, d *servers.Deployment, link *faultnet.Link) *anylock.Client {
	addr, err := link.Listen(d.Nodes[0].Addr)
	must(t, err)
	raw, err := clientv3.New(clientv3.Config{Endpoints: []string{addr}, Username: "root", Password: password, DialTimeout: generous, Logger: zap.NewNop()})
	must(t, err)
	t.Cleanup(func() { _ = raw.Close() })
	return over(t, etcdbackend.New(raw), anylock.WithDefaults(anylock.WithTTL(shortTTL)))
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
