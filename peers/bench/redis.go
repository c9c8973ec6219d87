package main

import (
	"context"
	"math"
	"time"

	"github.com/bsm/redislock"
	"github.com/go-redsync/redsync/v4"
	redsyncredis "github.com/go-redsync/redsync/v4/redis"
	"github.com/go-redsync/redsync/v4/redis/goredis/v9"
	"github.com/redis/go-redis/v9"
	"github.com/redis/rueidis"
	"github.com/redis/rueidis/rueidislock"

	"github.com/anylock/anylock/backend"
)

// dialRedis returns a client with a connection for each goroutine of the widest load.
func dialRedis(addr string) *redis.Client {
	return redis.NewClient(&redis.Options{Addr: addr, PoolSize: spreadWidth})
}

func connectRedsync(_ context.Context, t target) (client, error) {
	var nodes []*redis.Client
	var pools []redsyncredis.Pool
	for _, addr := range t.addrs {
		node := dialRedis(addr)
		nodes, pools = append(nodes, node), append(pools, goredis.NewPool(node))
	}
	rs := redsync.New(pools...)
	return client{
		lock: func(ctx context.Context, name string) (unlock, error) {
			m := rs.NewMutex(name, redsync.WithExpiry(backend.DefaultTTL), redsync.WithTries(math.MaxInt))
			return func(ctx context.Context) error {
				_, err := m.UnlockContext(ctx)
				return err
			}, m.LockContext(ctx)
		},
		close: func() {
			for _, node := range nodes {
				_ = node.Close()
			}
		},
	}, nil
}

func connectRedislock(_ context.Context, t target) (client, error) {
	node := dialRedis(t.addrs[0])
	locks, opts := redislock.New(node), &redislock.Options{RetryStrategy: redislock.LinearBackoff(poll)}
	return client{
		lock: func(ctx context.Context, name string) (unlock, error) {
			l, err := locks.Obtain(ctx, name, backend.DefaultTTL, opts)
			return l.Release, err
		},
		close: func() { _ = node.Close() },
	}, nil
}

func connectRueidis(_ context.Context, t target) (client, error) {
	locks, err := rueidislock.NewLocker(rueidislock.LockerOption{
		ClientOption: rueidis.ClientOption{InitAddress: []string{t.addrs[0]}},
		KeyValidity:  backend.DefaultTTL, KeyMajority: 1, NoLoopTracking: true,
	})
	if err != nil {
		return client{}, err
	}
	return client{
		lock: func(ctx context.Context, name string) (unlock, error) {
			_, release, err := locks.WithContext(ctx, name)
			return func(context.Context) error {
				release()
				return nil
			}, err
		},
		close: locks.Close,
	}, nil
}

func connectSetNX(_ context.Context, t target) (client, error) {
	node := dialRedis(t.addrs[0])
	return client{
		lock: func(ctx context.Context, name string) (unlock, error) {
			err := polling(func() (bool, error) { return node.SetNX(ctx, name, "held", backend.DefaultTTL).Result() })
			return func(ctx context.Context) error { return node.Del(ctx, name).Err() }, err
		},
		close: func() { _ = node.Close() },
	}, nil
}

// poll is how often a library that has no queue tries again.
const poll = 10 * time.Millisecond

func polling(try func() (bool, error)) error {
	for {
		if ok, err := try(); ok || err != nil {
			return err
		}
		time.Sleep(poll)
	}
}

func redisSize(ctx context.Context, t target) (int, error) {
	node := dialRedis(t.addrs[0])
	defer node.Close()
	keys, err := node.DBSize(ctx).Result()
	return int(keys), err
}
