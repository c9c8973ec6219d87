//go:build slow

package command

import (
	"testing"

	_ "github.com/anylock/anylock/all"
	"github.com/anylock/anylock/internal/testenv"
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
