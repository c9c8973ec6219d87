package main

import (
	"context"
	"io"
	"log"

	"github.com/go-zookeeper/zk"

	"github.com/anylock/anylock/backend"
)

func dialZooKeeper(t target) (*zk.Conn, error) {
	conn, _, err := zk.Connect([]string{t.addrs[0]}, backend.DefaultTTL, zk.WithLogger(log.New(io.Discard, "", 0)))
	return conn, err
}

func connectZKLock(_ context.Context, t target) (client, error) {
	conn, err := dialZooKeeper(t)
	if err != nil {
		return client{}, err
	}
	return client{
		lock: func(_ context.Context, name string) (unlock, error) {
			l := zk.NewLock(conn, "/locks/"+name, zk.WorldACL(zk.PermAll))
			return func(context.Context) error { return l.Unlock() }, l.Lock()
		},
		close: conn.Close,
	}, nil
}

func zooKeeperSize(_ context.Context, t target) (int, error) {
	conn, err := dialZooKeeper(t)
	if err != nil {
		return 0, err
	}
	defer conn.Close()
	_, stat, err := conn.Exists("/anylock")
	if err != nil {
		return 0, err
	}
	return int(stat.NumChildren), nil
}
