package zookeeper_test

import (
	"context"
	"errors"
	"net"
	"net/url"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/go-zookeeper/zk"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/internal/testenv"
	"github.com/anylock/anylock/internal/testenv/servers"
	"github.com/anylock/anylock/zkbackend"
)

const password = "p@ss/w%rd :x"

// works takes a name through a wait, a hand-off and a renewal, and sets a mark.
func works(t *testing.T, c *anylock.Client) {
	t.Helper()
	l := lock(t, c, "name")
	done := queue(t, c, "name")
	must(t, l.Unlock(t.Context()))
	l = granted(t, done)
	must(t, l.Renew(t.Context()))
	must(t, l.Unlock(t.Context()))
	_, err := c.Once(t.Context(), "job", time.Now(), func(context.Context, anylock.Lease) error { return nil })
	must(t, errors.Join(err, c.Forget(t.Context(), "job")))
}

func denied(t *testing.T, d *servers.Deployment, url string, mentions ...string) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), generous)
	defer cancel()
	_, err := open(t, url, anylock.WithDefaults(anylock.WithTTL(time.Hour))).Lock(ctx, "denied")
	wantError(t, err, anylock.ErrDenied, append(mentions, d.Nodes[0].Addr)...)
	if ctx.Err() != nil || strings.Contains(err.Error(), "p@ss") || strings.Contains(err.Error(), "p%40ss") {
		t.Fatalf("error %q came late or shows the password", err)
	}
}

func TestZooKeeperTLS(t *testing.T) {
	d := testenv.Start(t, servers.ZooKeeper, servers.Options{TLS: true})
	works(t, open(t, d.URL))
	denied(t, d, "zks://"+d.Nodes[0].Addr, "certificate")
	wantError(t, open(t, "zk://"+d.Nodes[0].Addr).Ping(t.Context()), anylock.ErrUnavailable, "TLS")
}

func TestZooKeeperClientCertificates(t *testing.T) {
	d := testenv.Start(t, servers.ZooKeeper, servers.Options{ClientCerts: true})
	works(t, open(t, d.URL))
	denied(t, d, "zks://"+d.Nodes[0].Addr+"?ca="+d.CAFile, "certificate")
}

func TestZooKeeperAuthentication(t *testing.T) {
	d := testenv.Start(t, servers.ZooKeeper, servers.Options{Password: password})
	admin, anonymous := driver(t, d, generous, "admin", password), driver(t, d, generous, "", "")
	as := func(user, password string) string {
		return "zk://" + url.UserPassword(user, password).String() + "@" + d.Nodes[0].Addr
	}
	const least = zk.PermCreate | zk.PermDelete | zk.PermRead
	_, err := admin.Create("/anylock", nil, zk.FlagPersistent, slices.Concat(
		zk.DigestACL(zk.PermAll, "admin", password),
		zk.DigestACL(least, "locker", password),
		zk.DigestACL(zk.PermRead, "reader", password)))
	must(t, err)

	t.Run("Denied", func(t *testing.T) {
		denied(t, d, as("locker", password+"!"), "password")
		denied(t, d, "zk://"+d.Nodes[0].Addr, "user name")
		denied(t, d, as("reader", password), "ACL")
		denied(t, d, as("locker", password)+"?namespace=other", "ACL")
		wantError(t, open(t, as("locker", password+"!")).Ping(t.Context()), anylock.ErrDenied)
		left, err := children(admin, "/anylock")
		must(t, err)
		if len(left) > 0 {
			t.Fatalf("refused clients left %q", left)
		}
	})
	t.Run("LeastPrivileges", func(t *testing.T) {
		c := open(t, as("locker", password))
		works(t, c)
		_, err := c.Check(t.Context())
		must(t, err)
	})
	t.Run("NodesAreTheUsers", func(t *testing.T) {
		c := open(t, as("locker", password))
		lock(t, c, "private")
		node := "/anylock/private/_c_" + inspect(t, c, "private")[0].ID + "-1-lock-0000000000"
		_, _, err := anonymous.Get(node)
		wantError(t, err, zk.ErrNoAuth)
		wantError(t, anonymous.Delete(node, -1), zk.ErrNoAuth)
	})
	t.Run("OpenACL", func(t *testing.T) {
		lock(t, open(t, as("locker", password)+"?acl=Open"), "public")
		busy(t, open(t, as("admin", password)+"?acl=open"), "public")
	})
	t.Run("ResetWhileSigningIn", func(t *testing.T) {
		link := newLink(t)
		var doomed atomic.Bool
		c := openThrough(t, as("locker", password), func(ctx context.Context, network, addr string) (net.Conn, error) {
			conn, err := link.Dial(ctx, network, addr)
			if err == nil && doomed.Swap(false) {
				conn = &brokenAfterHandshake{Conn: conn}
			}
			return conn, err
		})
		l := lock(t, c, "reset")
		doomed.Store(true)
		link.Strand()
		eventually(t, "the client has dialled again", func() bool { return !doomed.Load() })
		must(t, l.Renew(t.Context()))
	})
	t.Run("UsersConnection", func(t *testing.T) {
		const timeout = 4 * time.Second
		conn := driver(t, d, timeout, "locker", password)
		lock(t, over(t, zkbackend.New(conn, timeout, zk.AuthACL(zk.PermAll)...)), "own")
		busy(t, open(t, as("locker", password)), "own")
		_, err := children(anonymous, "/anylock/own")
		wantError(t, err, zk.ErrNoAuth)
	})
}

// brokenAfterHandshake fails every write but the first, as a socket does that has been reset.
type brokenAfterHandshake struct {
	net.Conn
	greeted atomic.Bool
}

func (c *brokenAfterHandshake) Write(p []byte) (int, error) {
	if c.greeted.Swap(true) {
		return 0, syscall.ECONNRESET
	}
	return c.Conn.Write(p)
}

func TestZooKeeperEnforcedAuthentication(t *testing.T) {
	d := testenv.Start(t, servers.ZooKeeper, servers.Options{
		Args: []string{"-Dzookeeper.enforce.auth.enabled=true", "-Dzookeeper.enforce.auth.schemes=digest"},
	})
	works(t, open(t, "zk://"+url.UserPassword("locker", password).String()+"@"+d.Nodes[0].Addr))
	denied(t, d, d.URL, "user name", "SASL")
}
