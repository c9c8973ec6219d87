package main

import (
	"context"

	"github.com/anylock/anylock"
	_ "github.com/anylock/anylock/etcdbackend"
	"github.com/anylock/anylock/internal/testenv/servers"
	_ "github.com/anylock/anylock/redisbackend"
	_ "github.com/anylock/anylock/sqlbackend/postgres"
	_ "github.com/anylock/anylock/zkbackend"
)

// A client is one library's connection to a store.
type client struct {
	// lock waits for name, and returns what unlocks it.
	lock  func(ctx context.Context, name string) (unlock, error)
	close func()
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
	connect func(context.Context, *servers.Deployment) (client, error)
}

type store struct {
	name      string
	start     servers.Start
	volatile  bool
	libraries []library
	// size counts what the store keeps for anylock.
	size func(context.Context, *servers.Deployment) (int, error)
}

var (
	us      = library{"anylock", ours, connectAnylock}
	onRedis = []library{
		us, {"redsync", peer, connectRedsync}, {"redislock", peer, connectRedislock},
		{"rueidislock", peer, connectRueidis}, {"SET NX, DEL", limit, connectSetNX},
	}
	onRedlock = []library{us, {"redsync", peer, connectRedsync}}
)

var stores = []store{
	{"Redis, appendfsync always", servers.Redis, false, onRedis, redisSize},
	{"Redis, in memory", servers.Redis, true, onRedis, redisSize},
	{"Redlock, appendfsync always", servers.Redlock, false, onRedlock, redisSize},
	{"Redlock, in memory", servers.Redlock, true, onRedlock, redisSize},
	{"etcd", servers.Etcd, false, []library{us, {"concurrency.Mutex", peer, connectMutex}}, etcdSize},
	{"ZooKeeper", servers.ZooKeeper, false, []library{us, {"zk.Lock", peer, connectZKLock}}, zooKeeperSize},
	{"PostgreSQL", servers.Postgres, false, []library{
		us, {"lease row", peer, connectLeaseRow}, {"pg_advisory_lock", limit, connectAdvisory},
	}, postgresSize},
}

func connectAnylock(ctx context.Context, d *servers.Deployment) (client, error) {
	locks, err := anylock.Open(ctx, d.URL)
	if err != nil {
		return client{}, err
	}
	return client{
		lock: func(ctx context.Context, name string) (unlock, error) {
			l, err := locks.Lock(ctx, name)
			if err != nil {
				return nil, err
			}
			return l.Unlock, nil
		},
		close: func() { _ = locks.Close() },
	}, nil
}
