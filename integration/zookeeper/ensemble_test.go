//go:build slow

package zookeeper_test

import (
	"testing"

	"github.com/anylock/anylock/internal/locktest"
	"github.com/anylock/anylock/internal/servers"
)

// TestZooKeeperEnsemble has TLS, client certificates and a password too.
func TestZooKeeperEnsemble(t *testing.T) {
	runSuite(t, servers.ZooKeeperEnsemble, servers.Options{ClientCerts: true, User: "locker", Password: password})
}

func TestZooKeeperEnsembleFailover(t *testing.T) { locktest.Failover(t, servers.ZooKeeperEnsemble) }

// The sessions end long before the TTLs, and before the member stops answering.
func TestZooKeeperEnsembleMinority(t *testing.T) {
	locktest.Minority(t, servers.ZooKeeperEnsemble, "?ttl=1m&session_timeout=2s")
}

func TestZooKeeperEnsembleDataLost(t *testing.T) { dataLost(t, servers.ZooKeeperEnsemble) }
