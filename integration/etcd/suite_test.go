// Package etcd_test runs the etcd adapter against real servers.
package etcd_test

import (
	"context"
	"testing"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/anylock/anylock/conformance"
	"github.com/anylock/anylock/internal/testenv"
	"github.com/anylock/anylock/internal/testenv/servers"
)

func TestEtcd(t *testing.T) { runSuite(t, servers.Etcd, servers.Options{}) }

func runSuite(t *testing.T, start servers.Start, o servers.Options) {
	conformance.Run(t, func(t *testing.T) conformance.Store {
		d := testenv.Start(t, start, o)
		raw := driver(t, d, o.User, o.Password)
		return conformance.Store{
			URL: d.URL, Freeze: d.Freeze, Thaw: d.Thaw, Restart: d.Restart,
			Traces: func(ctx context.Context, namespace string) ([]string, error) { return keys(ctx, raw, namespace+"/") },
		}
	})
}

func keys(ctx context.Context, raw *clientv3.Client, prefix string) (keys []string, err error) {
	reply, err := raw.Get(ctx, prefix, clientv3.WithPrefix())
	if err != nil {
		return nil, err
	}
	for _, kv := range reply.Kvs {
		keys = append(keys, string(kv.Key))
	}
	return keys, nil
}
