//go:build slow

package servers_test

import (
	"fmt"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/anylock/anylock/internal/testenv"
	"github.com/anylock/anylock/internal/testenv/servers"
)

var topologies = map[string]kind{
	"Redlock":             {servers.Redlock, bumpRedis},
	"Sentinel":            {servers.Sentinel, bumpRedis},
	"Cluster":             {servers.Cluster, bumpRedis},
	"ClusterWithReplicas": {servers.ClusterWithReplicas, bumpRedis},
	"EtcdCluster":         {servers.EtcdCluster, bumpEtcd},
	"ZooKeeperEnsemble":   {servers.ZooKeeperEnsemble, bumpZooKeeper},
}

func TestTopologyFaults(t *testing.T) {
	t.Parallel()
	each(t, topologies, func(t *testing.T, k kind) { testFaults(t, k, testenv.Start(t, k.start, strict)) })
}

func leader(t *testing.T, d *servers.Deployment) *servers.Node {
	t.Helper()
	n, err := d.Leader(within(t, patience))
	must(t, err)
	return n
}

func TestIsolatedLeaderIsReplaced(t *testing.T) {
	t.Parallel()
	kinds := map[string]kind{"etcd": topologies["EtcdCluster"], "ZooKeeper": topologies["ZooKeeperEnsemble"]}
	each(t, kinds, func(t *testing.T, k kind) {
		d := testenv.Start(t, k.start, servers.Options{})
		l := loginTo(d)
		for range 2 { // the second time over links that were made again
			old := leader(t, d)
			must(t, old.Isolate())
			next := leader(t, d)
			if next == old {
				t.Fatalf("%s still leads", old)
			}
			before := k.recovers(t, l.only(next))
			k.refuses(t, l.only(old), "on the isolated node")
			must(t, old.Rejoin())
			if after := k.recovers(t, l.only(old)); after <= before {
				t.Errorf("the counter went from %d to %d on the node that rejoined", before, after)
			}
		}
	})
}

func TestSentinelLosesWhatAnIsolatedPrimaryTook(t *testing.T) {
	t.Parallel()
	k := topologies["Sentinel"]
	d := testenv.Start(t, k.start, servers.Options{})
	old := leader(t, d)
	must(t, old.Isolate())
	k.serves(t, loginTo(d))
	must(t, old.Kill())
	if next := leader(t, d); next == old {
		t.Fatalf("%s still leads", old)
	}
	if count := k.recovers(t, loginTo(d)); count != 1 {
		t.Errorf("the counter is %d: the first write reached a replica", count)
	}

	must(t, old.Rejoin())
	must(t, d.Start(within(t, patience)))
	awaitReplicas(t, leader(t, d), 2)
}

func TestIsolatedClusterReplicaStaysCutOff(t *testing.T) {
	t.Parallel()
	d := testenv.Start(t, servers.ClusterWithReplicas, servers.Options{})
	primary, replica := d.Nodes[0], d.Nodes[3]
	awaitReplicas(t, primary, 1)
	must(t, replica.Isolate())
	awaitReplicas(t, primary, 0)
	must(t, replica.Kill())
	must(t, replica.Start(within(t, patience)))
	client := redis.NewClient(&redis.Options{Addr: primary.Addr})
	defer client.Close()
	if got, err := client.Wait(t.Context(), 1, 2*silence).Result(); got != 0 || err != nil {
		t.Fatalf("WAIT gave %d, %v after the isolated replica restarted", got, err)
	}
	must(t, replica.Rejoin())
	awaitReplicas(t, primary, 1)
}

func awaitReplicas(t *testing.T, primary *servers.Node, want int64) {
	t.Helper()
	client := redis.NewClient(&redis.Options{Addr: primary.Addr})
	defer client.Close()
	eventually(t, func() error {
		got, err := client.Wait(t.Context(), 0, silence).Result()
		if err == nil && got != want {
			err = fmt.Errorf("%s has %d replicas, want %d", primary, got, want)
		}
		return err
	})
}

func TestFaults(t *testing.T) {
	t.Parallel()
	each(t, singles, func(t *testing.T, k kind) {
		d := testenv.Start(t, k.start, servers.Options{})
		testFaults(t, k, d)

		must(t, d.Kill())
		must(t, d.Nodes[0].Wipe())
		must(t, d.Start(within(t, patience)))
		if count := k.serves(t, loginTo(d)); count != 1 {
			t.Errorf("the counter is %d after a wipe and one write", count)
		}
	})
}
