package redisbackend_test

import (
	"context"
	"log"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/redisbackend"
)

func ExampleNew() {
	client := redis.NewFailoverClient(&redis.FailoverOptions{
		MasterName:    "orders",
		SentinelAddrs: []string{"sentinel1:26379", "sentinel2:26379", "sentinel3:26379"},
	})
	defer client.Close()

	locks, err := anylock.New(redisbackend.New(client, redisbackend.WithReplicas(1)))
	if err != nil {
		log.Print(err)
		return
	}
	defer locks.Close()

	err = locks.Do(context.Background(), "orders:42", func(_ context.Context, l anylock.Lease) error {
		log.Printf("holding with token %v", l.Token())
		return nil
	})
	if err != nil {
		log.Print(err)
	}
}

func ExampleNewRedlock() {
	var nodes []*redis.Client
	for _, addr := range []string{"redis1:6379", "redis2:6379", "redis3:6379"} {
		nodes = append(nodes, redis.NewClient(&redis.Options{Addr: addr}))
	}
	locks, err := anylock.New(redisbackend.NewRedlock(nodes, redisbackend.WithMaxTTL(30*time.Second)))
	if err != nil {
		log.Print(err)
		return
	}
	defer locks.Close()
}
