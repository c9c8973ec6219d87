package main

import (
	"context"
	"errors"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/client/v3/concurrency"
	"go.uber.org/zap"
)

func dialEtcd(t target) (*clientv3.Client, error) {
	return clientv3.New(clientv3.Config{Endpoints: []string{t.addrs[0]}, Logger: zap.NewNop()})
}

func connectMutex(_ context.Context, t target) (client, error) {
	etcd, err := dialEtcd(t)
	if err != nil {
		return client{}, err
	}
	session, err := concurrency.NewSession(etcd)
	if err != nil {
		return client{}, errors.Join(err, etcd.Close())
	}
	return client{
		lock: func(ctx context.Context, name string) (unlock, error) {
			m := concurrency.NewMutex(session, name)
			return m.Unlock, m.Lock(ctx)
		},
		close: func() { _, _ = session.Close(), etcd.Close() },
	}, nil
}

func etcdSize(ctx context.Context, t target) (int, error) {
	etcd, err := dialEtcd(t)
	if err != nil {
		return 0, err
	}
	defer etcd.Close()
	keys, err := etcd.Get(ctx, "", clientv3.WithPrefix(), clientv3.WithCountOnly())
	if err != nil {
		return 0, err
	}
	leases, err := etcd.Leases(ctx)
	if err != nil {
		return 0, err
	}
	return int(keys.Count) + len(leases.Leases), nil
}
