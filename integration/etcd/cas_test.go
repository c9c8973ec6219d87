//go:build slow

package etcd_test

import (
	"context"
	"testing"

	"github.com/anylock/anylock/conformance"
	_ "github.com/anylock/anylock/examples/etcdcas"
	"github.com/anylock/anylock/internal/testenv"
	"github.com/anylock/anylock/internal/testenv/servers"
)

// TestCompareAndSwap runs casbackend on a real store, through the manual's example driver.
func TestCompareAndSwap(t *testing.T) {
	conformance.Run(t, func(t *testing.T) conformance.Store {
		d := testenv.Start(t, servers.Etcd, servers.Options{})
		raw := driver(t, d, "", "")
		return conformance.Store{
			URL: "etcdcas://" + d.Nodes[0].Addr, Freeze: d.Freeze, Thaw: d.Thaw, Restart: d.Restart,
			Traces: func(ctx context.Context, namespace string) ([]string, error) { return keys(ctx, raw, namespace+"/") },
		}
	})
}
