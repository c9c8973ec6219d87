// Leader has two hosts stand for one post. The second takes over when the first
// steps down, as it would a TTL after the first had died.
package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"sync"

	"github.com/anylock/anylock"
	_ "github.com/anylock/anylock/membackend"
)

func main() {
	var hosts sync.WaitGroup
	elected := make(chan struct{})
	start := func(host string) (shutDown func()) {
		ctx, cancel := context.WithCancel(context.Background())
		hosts.Go(func() {
			if err := stand(ctx, host, elected); err != nil && !errors.Is(err, context.Canceled) {
				log.Fatal(err)
			}
		})
		return cancel
	}

	shutDownA := start("a")
	<-elected
	shutDownB := start("b")
	shutDownA()
	<-elected
	shutDownB()
	hosts.Wait()
}

// stand is what each host runs.
func stand(ctx context.Context, host string, elected chan<- struct{}) error {
	locks, err := anylock.Open(ctx, "memory://cluster")
	if err != nil {
		return err
	}
	defer locks.Close()

	return locks.Lead(ctx, "scheduler", func(ctx context.Context, _ anylock.Lease) error {
		fmt.Println(host, "leads")
		elected <- struct{}{}
		<-ctx.Done() // at shutdown, or when the lease is lost
		fmt.Println(host, "steps down")
		return nil
	})
}
