//go:build slow

package redis_test

import (
	"testing"

	"github.com/anylock/anylock/internal/testenv/servers"
)

func TestSentinel(t *testing.T) { runSuite(t, servers.Sentinel, "") }

func TestSentinelReplicas(t *testing.T) { runSuite(t, servers.Sentinel, "replicas=1") }

func TestCluster(t *testing.T) { runSuite(t, servers.Cluster, "") }

func TestClusterReplicas(t *testing.T) { runSuite(t, servers.ClusterWithReplicas, "replicas=1") }

func TestRedlock(t *testing.T) { runSuite(t, servers.Redlock, "") }
