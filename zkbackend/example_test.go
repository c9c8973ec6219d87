package zkbackend_test

import (
	"context"
	"log"
	"time"

	"github.com/go-zookeeper/zk"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/zkbackend"
)

func ExampleNew() {
	// A server with the default settings grants any timeout from 4 to 40 s as it is.
	const sessionTimeout = 30 * time.Second
	conn, _, err := zk.Connect([]string{"localhost:2181"}, sessionTimeout)
	if err != nil {
		log.Print(err)
		return
	}
	defer conn.Close()

	locks, err := anylock.New(zkbackend.New(conn, sessionTimeout))
	if err != nil {
		log.Print(err)
		return
	}
	defer locks.Close()

	err = locks.Do(context.Background(), "orders:42", func(_ context.Context, l anylock.Lease) error {
		log.Print("holding token ", l.Token())
		return nil
	})
	if err != nil {
		log.Print(err)
	}
}
