package redisfence_test

import (
	"context"
	"log"

	"github.com/redis/go-redis/v9"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/fence/redisfence"
)

func ExampleDo() {
	var (
		locks *anylock.Client // of any store
		rdb   *redis.Client
	)
	err := locks.Do(context.Background(), "stock:42", func(ctx context.Context, l anylock.Lease) error {
		return redisfence.Do(ctx, rdb, "stock:42", l.Token(), func(write redis.Cmdable) error {
			left, err := rdb.Get(ctx, "stock:42").Int()
			if err == nil && left > 0 {
				write.Set(ctx, "stock:42", left-1, 0)
			}
			return err
		})
	})
	if err != nil {
		log.Print(err)
	}
}
