package kubebackend_test

import (
	"context"
	"log"

	"k8s.io/client-go/rest"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/kubebackend"
)

func ExampleNew() {
	config, err := rest.InClusterConfig()
	if err != nil {
		log.Print(err)
		return
	}
	locks, err := anylock.New(kubebackend.New(config, "shop"))
	if err != nil {
		log.Print(err)
		return
	}
	defer locks.Close()

	err = locks.Do(context.Background(), "orders-42", func(_ context.Context, l anylock.Lease) error {
		log.Print("holding token ", l.Token())
		return nil
	})
	if err != nil {
		log.Print(err)
	}
}
