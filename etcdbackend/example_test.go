package etcdbackend_test

import (
	"context"
	"log"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/etcdbackend"
)

func ExampleNew() {
	etcd, err := clientv3.NewFromURL("localhost:2379")
	if err != nil {
		log.Print(err)
		return
	}
	defer etcd.Close()

	locks, err := anylock.New(etcdbackend.New(etcd))
	if err != nil {
		log.Print(err)
		return
	}
	defer locks.Close()

	err = locks.Do(context.Background(), "orders:42", func(_ context.Context, cn anylock.Lease) error {
		log.Print("holding token ", cn.Token())
		return nil
	})
	if err != nil {
		log.Print(err)
	}
}
