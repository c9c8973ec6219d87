package trial

import (
	"context"
	_ "embed" // the script that expires a claim
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/internal/lab/worker"
	"github.com/anylock/anylock/internal/testenv/servers"
)

const lockKey = backend.DefaultNamespace + ":" + worker.Name

//go:embed expire.lua
var expireScript string

func dialRedis(n *servers.Node) *redis.Client { return redis.NewClient(&redis.Options{Addr: n.Addr}) }

// command runs one command on a connection of its own.
func command(ctx context.Context, n *servers.Node, args ...any) *redis.Cmd {
	client := dialRedis(n)
	defer client.Close()
	return client.Do(ctx, args...)
}

// awaitVotes returns a step that waits until the first count of the Redlock nodes
// have the lock key, and the others lack it.
func awaitVotes(nodes []*servers.Node, count int) func(context.Context) error {
	return func(ctx context.Context) error {
		for i, n := range nodes {
			if err := awaitLockKey(ctx, n, i < count); err != nil {
				return err
			}
		}
		return nil
	}
}

func awaitLockKey(ctx context.Context, n *servers.Node, want bool) error {
	return retry(ctx, func() error {
		has, err := command(ctx, n, "EXISTS", lockKey).Bool()
		if err == nil && has != want {
			return fmt.Errorf("%s has the lock key: %t", n, has)
		}
		return err
	})
}

func expireRedis(ctx context.Context, _ string, n *servers.Node) error {
	found, err := command(ctx, n, "EVAL", expireScript, 1, lockKey).Bool()
	if err == nil && !found {
		return errNoHolder
	}
	return err
}

func flushRedis(ctx context.Context, n *servers.Node) error {
	return command(ctx, n, "FLUSHALL").Err()
}

// evictLockKey makes the server a small cache, and fills it until the lock key is gone.
func evictLockKey(ctx context.Context, n *servers.Node) error {
	const (
		room      = 4 << 20
		valueSize = 50_000
		batch     = 10
	)
	client := dialRedis(n)
	defer client.Close()
	used, err := strconv.Atoi(client.InfoMap(ctx, "memory").Item("Memory", "used_memory"))
	if err != nil {
		return fmt.Errorf("read the memory in use: %w", err)
	}
	err = errors.Join(
		client.ConfigSet(ctx, "maxmemory-policy", "volatile-lru").Err(),
		client.ConfigSet(ctx, "maxmemory", strconv.Itoa(used+room)).Err())
	if err != nil {
		return err
	}

	for filled := 0; ; {
		pipe := client.Pipeline()
		for range batch {
			// The tag keeps it in the name's slot of a Cluster. SETRANGE makes a large value
			// with a small command, which spares the disk and the replicas.
			key := fmt.Sprintf("{%s}cache:%d", lockKey, filled)
			pipe.Set(ctx, key, "", time.Hour)
			pipe.SetRange(ctx, key, valueSize, "x")
			filled++
		}
		exists := pipe.Exists(ctx, lockKey)
		if _, err := pipe.Exec(ctx); err != nil {
			return err
		}
		if exists.Val() == 0 && client.InfoMap(ctx, "stats").Item("Stats", "evicted_keys") != "0" {
			return nil
		}
	}
}

// orderFailover has a sentinel replace the primary, which it first makes deaf to its demotion.
func orderFailover(ctx context.Context, primary, sentinel *servers.Node) error {
	if err := command(ctx, primary, "ACL", "SETUSER", "default", "-replicaof", "-slaveof").Err(); err != nil {
		return err
	}
	// Refused until the sentinel has heard from a replica.
	return retry(ctx, func() error { return command(ctx, sentinel, "SENTINEL", "FAILOVER", servers.MasterName).Err() })
}

// takeOver promotes a replica of a Cluster without waiting for it to catch up.
func takeOver(ctx context.Context, n *servers.Node) error {
	if err := command(ctx, n, "CLUSTER", "FAILOVER", "TAKEOVER").Err(); err != nil {
		return err
	}
	return awaitPrimary(ctx, n)
}

func awaitPrimary(ctx context.Context, n *servers.Node) error {
	return retry(ctx, func() error {
		role, err := command(ctx, n, "ROLE").Slice()
		if err == nil && role[0] != "master" {
			return fmt.Errorf("%s is not a primary", n)
		}
		return err
	})
}
