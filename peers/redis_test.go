//go:build linux

package peers

import (
	"context"
	"crypto/rand"
	_ "embed"
	"errors"
	"os/exec"
	"testing"
	"time"

	"github.com/bsm/redislock"
	"github.com/go-redsync/redsync/v4"
	redsyncredis "github.com/go-redsync/redsync/v4/redis"
	"github.com/go-redsync/redsync/v4/redis/goredis/v9"
	"github.com/redis/go-redis/v9"
)

// expiry outlasts a case, so a key that goes was removed.
const expiry = 2 * patience

//go:embed testdata/release.lua
var releaseScript string

func dialRedis(t testing.TB, addr string) *redis.Client {
	client := redis.NewClient(&redis.Options{Addr: addr, ReadTimeout: time.Minute})
	t.Cleanup(func() { client.Close() })
	return client
}

// released fails an unlock that did not find its own entry.
func released(ok bool, err error) error {
	if err == nil && !ok {
		return errors.New("its entry was gone")
	}
	return err
}

func redsyncMutex(t testing.TB, addrs []string, key string) peer {
	var pools []redsyncredis.Pool
	for _, addr := range addrs {
		pools = append(pools, goredis.NewPool(dialRedis(t, addr)))
	}
	m := redsync.New(pools...).NewMutex(key, redsync.WithExpiry(expiry))
	return peer{
		lock: func(ctx context.Context) error {
			err := m.TryLockContext(ctx)
			if _, ok := errors.AsType[*redsync.ErrTaken](err); ok {
				return errRefused
			}
			return err
		},
		unlock: func(ctx context.Context) error { return released(m.UnlockContext(ctx)) },
	}
}

func redislockLock(t testing.TB, addrs []string, key string) peer {
	client := redislock.New(dialRedis(t, addrs[0]))
	var held *redislock.Lock
	return peer{
		lock: func(ctx context.Context) (err error) {
			if held, err = client.Obtain(ctx, key, expiry, nil); errors.Is(err, redislock.ErrNotObtained) {
				return errRefused
			}
			return err
		},
		unlock: func(ctx context.Context) error { return held.Release(ctx) },
	}
}

func redisPy(t testing.TB, addrs []string, key string) peer {
	return converse(t, python, "testdata/redis_lock.py", addrs[0], key)
}

func setNX(t testing.TB, addrs []string, key string) peer {
	client, value := dialRedis(t, addrs[0]), rand.Text()
	return peer{
		lock: func(ctx context.Context) error {
			err := client.Do(ctx, "SET", key, value, "NX", "PX", expiry.Milliseconds()).Err()
			if errors.Is(err, redis.Nil) {
				return errRefused
			}
			return err
		},
		unlock: func(ctx context.Context) error {
			return released(client.Eval(ctx, releaseScript, []string{key}, value).Bool())
		},
	}
}

func redisson(t testing.TB, addrs []string, key string) peer {
	jars := t.TempDir()
	fetch := exec.CommandContext(t.Context(), "mvn", "--quiet", "--batch-mode", "--file", "testdata/redisson",
		"org.apache.maven.plugins:maven-dependency-plugin:3.8.1:copy-dependencies", "-DoutputDirectory="+jars, "-DmarkersDirectory="+jars)
	if output, err := fetch.CombinedOutput(); err != nil {
		t.Fatalf("%v (%s)\n%s", err, installHint, output)
	}
	return converse(t, "java", "-XX:TieredStopAtLevel=1", "-Dslf4j.internal.verbosity=ERROR",
		"-cp", jars+"/*", "testdata/redisson/RedissonLock.java", addrs[0], key)
}
