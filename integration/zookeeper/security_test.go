package zookeeper_test

import (
	"context"
	"net"
	"net/url"
	"slices"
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
