package etcd_test

import (
	"testing"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"

	_ "github.com/anylock/anylock/etcdbackend"
	"github.com/anylock/anylock/internal/testenv/locktest"
	"github.com/anylock/anylock/internal/testenv/servers"
)

const (
	generous = locktest.Generous
	password = locktest.Password
)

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
	admitted    = locktest.Admitted
	newClaim    = locktest.NewClaim
	lock        = locktest.Lock
	busy        = locktest.Busy
	inspect     = locktest.Inspect
	queue       = locktest.Queue
	granted     = locktest.Granted
	waiting     = locktest.Waiting
	outlives    = locktest.Outlives
	works       = locktest.Works
	denied      = locktest.Denied
	nearTo      = locktest.NearTo
	leader      = locktest.Leader
)

// driver returns etcd's own client.
func driver(t *testing.T, d *servers.Deployment, user, password string) *clientv3.Client {
	t.Helper()
	config := clientv3.Config{TLS: d.TLSConfig(), Username: user, Password: password, DialTimeout: generous, Logger: zap.NewNop()}
	for _, n := range d.Nodes {
		config.Endpoints = append(config.Endpoints, n.Addr)
	}
	raw, err := clientv3.New(config)
	must(t, err)
	t.Cleanup(func() { _ = raw.Close() })
	return raw
}
