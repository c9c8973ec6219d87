package etcd_test

import (
	"context"
	"errors"
	"net/url"
	"testing"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/etcdbackend"
	"github.com/anylock/anylock/internal/testenv"
	"github.com/anylock/anylock/internal/testenv/servers"
)

func TestEtcdTLS(t *testing.T) {
	d := testenv.Start(t, servers.Etcd, servers.Options{TLS: true})
	works(t, open(t, d.URL))
	denied(t, d, "etcds://"+d.Nodes[0].Addr, "certificate")
	wantError(t, open(t, "etcd://"+d.Nodes[0].Addr).Ping(t.Context()), anylock.ErrUnavailable, "TLS")
}

func TestEtcdClientCertificates(t *testing.T) {
	d := testenv.Start(t, servers.Etcd, servers.Options{ClientCerts: true})
	works(t, open(t, d.URL))
	works(t, over(t, etcdbackend.New(driver(t, d, "", ""))))
	denied(t, d, "etcds://"+d.Nodes[0].Addr+"?ca="+d.CAFile, "certificate")
}

func TestEtcdAuthentication(t *testing.T) {
	d := testenv.Start(t, servers.Etcd, servers.Options{Password: password})
	root := driver(t, d, "root", password)
	as := func(user, password string) string {
		return "etcd://" + url.UserPassword(user, password).String() + "@" + d.Nodes[0].Addr
	}
	for user, permission := range map[string]clientv3.PermissionType{
		"locker": clientv3.PermissionType(clientv3.PermReadWrite),
		"reader": clientv3.PermissionType(clientv3.PermRead),
	} {
		_, addRole := root.RoleAdd(t.Context(), user)
		_, permit := root.RoleGrantPermission(t.Context(), user, "anylock/", clientv3.GetPrefixRangeEnd("anylock/"), permission)
		_, addUser := root.UserAdd(t.Context(), user, password)
		_, grant := root.UserGrantRole(t.Context(), user, user)
		must(t, errors.Join(addRole, permit, addUser, grant))
	}

	t.Run("LeastPrivileges", func(t *testing.T) {
		c := open(t, as("locker", password))
		works(t, c)
		_, err := c.Check(t.Context())
		must(t, err)
	})
	t.Run("UsersClient", func(t *testing.T) { works(t, over(t, etcdbackend.New(driver(t, d, "locker", password)))) })
	t.Run("Denied", func(t *testing.T) {
		denied(t, d, as("locker", password+"!"), "password")
		denied(t, d, "etcd://"+d.Nodes[0].Addr, "user name")
		denied(t, d, as("reader", password), "readwrite")
		denied(t, d, as("locker", password)+"?namespace=other", "readwrite")
		left, err := keys(t.Context(), root, "")
		must(t, err)
		if len(left) > 0 {
			t.Fatalf("refused clients left %q", left)
		}
	})
	t.Run("TokenInvalidated", func(t *testing.T) {
		c := open(t, as("locker", password))
		l := lock(t, c, "kept")
		done := queue(t, c, "kept")
		_, err := root.UserChangePassword(t.Context(), "locker", password)
		must(t, err)
		must(t, l.Renew(t.Context()))
		must(t, l.Unlock(t.Context()))
		granted(t, done)
	})
	t.Run("DeniedWithAMemberDown", func(t *testing.T) {
		dial, _ := nearTo(d.Nodes[0])
		c := openThrough(t, as("locker", password+"!")+",down.invalid", dial)
		wantError(t, c.Ping(t.Context()), anylock.ErrDenied, "password")
	})
	t.Run("OpenDoesNotWait", func(t *testing.T) {
		dial, connect := nearTo(&servers.Node{})
		c := openThrough(t, as("locker", password), dial)
		connect()
		must(t, c.Ping(t.Context()))
	})
}

// TestEtcdWatchOutlivesToken has a user's client, whose streams keep the token that
// they were opened with. Turning authentication on spoils it at once, as expiry would.
func TestEtcdWatchOutlivesToken(t *testing.T) {
	d := testenv.Start(t, servers.Etcd, servers.Options{})
	root := driver(t, d, "root", password)
	holder, b := openBackend(t, "etcd://"+url.UserPassword("root", password).String()+"@"+d.Nodes[0].Addr), etcdbackend.New(root)
	defer b.Close()
	waitBehind := func(name string) (held, waiter backend.Ticket) {
		held, waiter = acquire(t, holder, newClaim(name, time.Hour)), acquire(t, b, newClaim(name, time.Hour))
		ctx, cancel := context.WithTimeout(t.Context(), 200*time.Millisecond)
		defer cancel()
		b.Wait(ctx, waiter)
		return held, waiter
	}
	waitBehind("standby") // Its watch keeps the stream open.

	_, addRole := root.RoleAdd(t.Context(), "root")
	_, addUser := root.UserAdd(t.Context(), "root", password)
	_, grant := root.UserGrantRole(t.Context(), "root", "root")
	_, enable := root.AuthEnable(t.Context())
	must(t, errors.Join(addRole, addUser, grant, enable))

	held, waiter := waitBehind("later")
	release(t, holder, held.Claim)
	admitted(t, b, waiter)
}
