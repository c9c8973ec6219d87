package main

import (
	"context"
	"io"
	"log"

	"github.com/go-zookeeper/zk"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/internal/testenv/servers"
)

func dialZooKeeper(d *servers.Deployment) (*zk.Conn, error) {
	conn, _, err := zk.Connect([]string{d.Nodes[0].Addr}, backend.DefaultTTL, zk.WithLogger(log.New(io.Discard, "", 0)))
	return conn, err
}

func connectZKLock(_ context.Context, d *servers.Deployment) (client, error) {
	conn, err := dialZooKeeper(d)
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

func zooKeeperSize(_ context.Context, d *servers.Deployment) (int, error) {
	conn, err := dialZooKeeper(d)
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
