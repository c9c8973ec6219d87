//go:build slow

package redis_test

import (
	"context"
	"fmt"
	"net"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/internal/testenv"
	"github.com/anylock/anylock/internal/testenv/locktest"
	"github.com/anylock/anylock/internal/testenv/servers"
	"github.com/anylock/anylock/redisbackend"
)

func TestClusterClientThatLacksPrimariesIsRefused(t *testing.T) {
	d := testenv.Start(t, servers.Cluster, servers.Options{})
	client := redis.NewClusterClient(&redis.ClusterOptions{ClusterSlots: func(context.Context) ([]redis.ClusterSlot, error) {
		return []redis.ClusterSlot{{Start: 0, End: 16383, Nodes: []redis.ClusterNode{{Addr: d.Nodes[0].Addr}}}}, nil
	}})
	defer client.Close()
	_, err := wrap(t, redisbackend.New(client)).TryLock(t.Context(), "x")
	wantErr(t, err, anylock.ErrInvalid, "ClusterSlots")
}

func TestSentinelMisfits(t *testing.T) {
	d := testenv.Start(t, servers.Sentinel, servers.Options{})
	routing := redis.NewFailoverClusterClient(&redis.FailoverOptions{MasterName: servers.MasterName, SentinelAddrs: []string{d.Sentinels[0].Addr}})
	defer routing.Close()
	_, err := wrap(t, redisbackend.New(routing)).TryLock(t.Context(), "x")
	wantErr(t, err, anylock.ErrInvalid, "redis+sentinel://")

	// Sentinels remember for ever each other that has once said hello.
	host, port, _ := net.SplitHostPort(d.Nodes[0].Addr)
	for i := 1; i <= 3; i++ {
		hello := fmt.Sprintf("127.0.0.1,%d,%040d,0,%s,%s,%s,0", i, i, servers.MasterName, host, port)
		for _, sentinel := range drivers(t, d.Sentinels) {
			check(t, sentinel.Publish(t.Context(), "__sentinel__:hello", hello).Err())
		}
	}
	_, err = locktest.Open(t, d.URL).TryLock(t.Context(), "x")
	wantErr(t, err, anylock.ErrUnavailable, "6 sentinels", "SENTINEL RESET")
}
