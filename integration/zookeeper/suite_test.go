// Package zookeeper_test runs the ZooKeeper adapter against real servers.
package zookeeper_test

import (
	"context"
	"errors"
	"testing"

	"github.com/go-zookeeper/zk"

	"github.com/anylock/anylock/conformance"
	"github.com/anylock/anylock/internal/testenv"
	"github.com/anylock/anylock/internal/testenv/servers"
)

func TestZooKeeper(t *testing.T) { runSuite(t, servers.ZooKeeper, servers.Options{}) }

func runSuite(t *testing.T, start servers.Start, o servers.Options) {
	conformance.Run(t, func(t *testing.T) conformance.Store {
		d := testenv.Start(t, start, o)
		raw := driver(t, d, generous, o.User, o.Password)
		traces := func(_ context.Context, namespace string) ([]string, error) { return children(raw, "/"+namespace) }
		return conformance.Store{URL: d.URL, Freeze: d.Freeze, Thaw: d.Thaw, Restart: d.Restart, Traces: traces}
	})
}

func children(raw *zk.Conn, path string) ([]string, error) {
	if _, err := raw.Sync(path); err != nil {
		return nil, err
	}
	names, _, err := raw.Children(path)
	if errors.Is(err, zk.ErrNoNode) {
		return nil, nil
	}
	return names, err
}
