package zookeeper_test

import (
	"crypto/tls"
	"io"
	"log"
	"net"
	"testing"
	"time"

	"github.com/go-zookeeper/zk"

	"github.com/anylock/anylock/internal/testenv/locktest"
	"github.com/anylock/anylock/internal/testenv/servers"
	_ "github.com/anylock/anylock/zkbackend"
)

const (
	generous = locktest.Generous
	password = locktest.Password
)

type outcome = locktest.Outcome

var (
	must        = locktest.Must
	wantError   = locktest.WantError
	eventually  = locktest.Eventually
	open        = locktest.Open
	openThrough = locktest.OpenThrough
	over        = locktest.Over
	openBackend = locktest.OpenBackend
	acquire     = locktest.Acquire
	release     = locktest.Release
	newClaim    = locktest.NewClaim
	lock        = locktest.Lock
	busy        = locktest.Busy
	inspect     = locktest.Inspect
	start       = locktest.Start
	queue       = locktest.Queue
	granted     = locktest.Granted
	waiting     = locktest.Waiting
	outlives    = locktest.Outlives
	works       = locktest.Works
	denied      = locktest.Denied
	nearTo      = locktest.NearTo
)

// driver returns a connection of the driver's own, once it has a session.
func driver(t *testing.T, d *servers.Deployment, timeout time.Duration, user, password string) *zk.Conn {
	t.Helper()
	var addrs []string
	for _, n := range d.Nodes {
		addrs = append(addrs, n.Addr)
	}
	conn, _, err := zk.Connect(addrs, timeout, zk.WithLogger(log.New(io.Discard, "", 0)),
		zk.WithDialer(func(network, addr string, timeout time.Duration) (net.Conn, error) {
			conn, err := net.DialTimeout(network, addr, timeout)
			if config := d.TLSConfig(); err == nil && config != nil {
				return tls.Client(conn, config), nil
			}
			return conn, err
		}))
	must(t, err)
	t.Cleanup(conn.Close)
	eventually(t, "the driver has a session", func() bool { return conn.State() == zk.StateHasSession })
	if user != "" {
		must(t, conn.AddAuth("digest", []byte(user+":"+password)))
	}
	return conn
}
