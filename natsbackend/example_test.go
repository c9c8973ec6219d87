package natsbackend_test

import (
	"context"
	"log"

	"github.com/nats-io/nats.go"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/natsbackend"
)

func ExampleNew() {
	nc, err := nats.Connect("nats://localhost:4222")
	if err != nil {
		log.Print(err)
		return
	}
	defer nc.Close()

	locks, err := anylock.New(natsbackend.New(nc, "locks"))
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
