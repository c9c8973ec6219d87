package main

import (
	"context"
	"sync/atomic"

	"github.com/anylock/anylock"
	_ "github.com/anylock/anylock/etcdbackend"
	"github.com/anylock/anylock/internal/testenv/servers"
	_ "github.com/anylock/anylock/redisbackend"
	_ "github.com/anylock/anylock/sqlbackend/mysql"
	_ "github.com/anylock/anylock/sqlbackend/postgres"
	_ "github.com/anylock/anylock/sqlbackend/sqlite"
	_ "github.com/anylock/anylock/zkbackend"
)

// A client is one library's connection to a store.
type client struct {
	// lock waits for name, and returns what unlocks it.
	lock  func(ctx context.Context, name string) (unlock, error)
	close func()
	// writes, unless nil, counts those that the client has sent, failed ones too.
	writes *atomic.Int64
}

type unlock func(context.Context) error

type role int

const (
	ours role = iota
	peer
	// limit promises less than a lease, and shows how fast the store can go.
	limit
)

type library struct {
	name    string
	role    role
	connect func(context.Context, target) (client, error)
}

type store struct {
	name      string
	start     start
	loads     []load
	libraries []library
	// size counts what the store keeps for anylock. Without it, the store is not measured at scale.
	size func(context.Context, target) (int, error)
}

var (
	us      = library{"anylock", ours, connectAnylock}
	onRedis = []library{
		us, {"redsync", peer, connectRedsync}, {"redislock", peer, connectRedislock},
		{"rueidislock", peer, connectRueidis}, {"SET NX, DEL", limit, connectSetNX},
	}
	onRedlock = []library{us, {"redsync", peer, connectRedsync}}
)

var (
	durable  = servers.Options{}
	volatile = servers.Options{Volatile: true}
	allLoads = []load{solo, spread, far, hot}
)

var stores = []store{
	{"Redis, appendfsync always", deployed(servers.Redis, durable), allLoads, onRedis, redisSize},
	{"Redis, in memory", deployed(servers.Redis, volatile), []load{solo, spread}, onRedis, redisSize},
	{"Redlock, appendfsync always", deployed(servers.Redlock, durable), allLoads, onRedlock, redisSize},
	{"Redlock, in memory", deployed(servers.Redlock, volatile), []load{solo, spread}, onRedlock, redisSize},
	{"etcd", deployed(servers.Etcd, durable), allLoads, []library{us, {"concurrency.Mutex", peer, connectMutex}}, etcdSize},
	{"ZooKeeper", deployed(servers.ZooKeeper, durable), allLoads, []library{us, {"zk.Lock", peer, connectZKLock}}, zooKeeperSize},
	{"PostgreSQL", deployed(servers.Postgres, durable), allLoads, []library{
		us, {"lease row", peer, connectLeaseRow}, {"pg_advisory_lock", limit, connectAdvisory},
	}, postgresSize},
	{"MariaDB", deployed(servers.MariaDB, durable), allLoads, []library{us, {"lease row", peer, mariaDB.connect}}, mariaDB.size},
	{"SQLite", sqliteFile, []load{solo, spread, hot}, []library{us, {"lease row", peer, sqlite.connect}}, sqlite.size},
	{"Kubernetes", deployed(servers.Kubernetes, durable), []load{solo, spread}, []library{us, {"two writes", peer, connectBareKubernetes}}, nil},
	{"Kubernetes, hot", deployed(servers.Kubernetes, durable), []load{hot}, []library{countingOnKubernetes}, nil},
	{"NATS", deployed(servers.NATS, durable), []load{solo, spread}, []library{us, {"two writes", peer, connectBareNATS}}, nil},
	{"NATS, hot", deployed(servers.NATS, durable), []load{hot}, []library{countingOnTheWire("HPUB $KV.")}, nil},
	{"NATS cluster", deployed(servers.NATSCluster, durable), []load{solo, spread}, []library{us, {"two writes", peer, connectBareNATS}}, nil},
	{"NATS cluster, hot", deployed(servers.NATSCluster, durable), []load{hot}, []library{countingOnTheWire("HPUB $KV.")}, nil},
	{"S3", deployed(servers.S3, durable), []load{solo, spread}, []library{us, {"two writes", peer, connectBareS3}}, nil},
	{"S3, hot", deployed(servers.S3, durable), []load{hot}, []library{countingOnTheWire("PUT /")}, nil},
	{"Commands, on etcd", deployed(servers.Etcd, durable), []load{solo}, commands, nil},
}

func connectAnylock(ctx context.Context, t target) (client, error) {
	locks, err := anylock.Open(ctx, t.url)
	return clientOf(locks), err
}

func clientOf(locks *anylock.Client) client {
	return client{
		lock: func(ctx context.Context, name string) (unlock, error) {
			l, err := locks.Lock(ctx, name)
			if err != nil {
				return nil, err
			}
			return l.Unlock, nil
		},
		close: func() { _ = locks.Close() },
	}
}
