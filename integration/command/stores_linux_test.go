//go:build slow

package command

import (
	"testing"

	_ "github.com/anylock/anylock/all"
	"github.com/anylock/anylock/internal/testenv"
	"github.com/anylock/anylock/internal/testenv/cmdtest"
	"github.com/anylock/anylock/internal/testenv/servers"
)

func TestSQLite(t *testing.T) { testStore(t, "") }

func TestEtcd(t *testing.T) { testStore(t, testenv.Start(t, servers.Etcd, servers.Options{}).URL) }

func TestZooKeeper(t *testing.T) {
	testStore(t, testenv.Start(t, servers.ZooKeeper, servers.Options{}).URL)
}

func TestPostgres(t *testing.T) {
	testStore(t, testenv.Start(t, servers.Postgres, servers.Options{}).URL)
}

func TestKubernetes(t *testing.T) {
	testStore(t, testenv.Start(t, servers.Kubernetes, servers.Options{}).URL)
}

func TestNATS(t *testing.T) { testStore(t, testenv.Start(t, servers.NATS, servers.Options{}).URL) }

func TestS3(t *testing.T) { testStore(t, testenv.Start(t, servers.S3, servers.Options{}).URL) }

// The server grants no session as long as the TTL that this grace needs.
func TestGraceThatZooKeeperCutsIsWarnedOf(t *testing.T) {
	u := cmdtest.NewUser(t, testenv.Start(t, servers.ZooKeeper, servers.Options{}).URL)
	u.Sees(&u.Run(0, "run", "--grace", "8h", "a", "true").Stderr, "warning: ")
	if said := u.Run(0, "run", "--grace", "1", "a", "true").Stderr.String(); said != "" {
		t.Errorf("it said %q", said)
	}
}
