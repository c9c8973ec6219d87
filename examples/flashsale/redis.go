package main

import (
	"context"
	_ "embed"
	"errors"
	"fmt"
	"time"

	"github.com/redis/go-redis/v9"
)

//go:embed take.lua
var takeSource string

var take = redis.NewScript(takeSource)

// redisShop keeps its stock in a key. Without a URL it has no client.
type redisShop struct{ rdb *redis.Client }

// watch writes only if nobody has since its read, and otherwise starts over.
func (s redisShop) watch(ctx context.Context, item string) (bought bool, err error) {
	for {
		err = s.rdb.Watch(ctx, func(tx *redis.Tx) error {
			remaining, err := tx.Get(ctx, item).Int()
			if err != nil || remaining <= 0 {
				return err
			}
			_, err = tx.TxPipelined(ctx, func(multi redis.Pipeliner) error {
				return multi.Set(ctx, item, remaining-1, redis.KeepTTL).Err()
			})
			bought = err == nil
			return err
		}, item)
		if !errors.Is(err, redis.TxFailedErr) {
			return bought, err
		}
	}
}

// script needs no lock, since Redis runs one script at a time.
func (s redisShop) script(ctx context.Context, item string) (bool, error) {
	return take.Run(ctx, s.rdb, []string{item}).Bool()
}

func (s redisShop) stock(ctx context.Context, item string) (remove func() error, err error) {
	return func() error { return s.rdb.Del(ctx, item).Err() }, s.rdb.Set(ctx, item, items, time.Hour).Err()
}

func openRedisShop(ctx context.Context, url string) (redisShop, error) {
	if url == "" {
		return redisShop{}, nil
	}
	o, err := redis.ParseURL(url)
	if err != nil {
		// The driver's error can quote the password.
		return redisShop{}, errors.New("-redis takes a URL such as redis://localhost:6379/0")
	}
	// A resent script could take a second item.
	o.PoolSize, o.PoolTimeout, o.MaxRetries = 16, time.Minute, -1
	rdb := redis.NewClient(o)
	if err := rdb.Ping(ctx).Err(); err != nil {
		return redisShop{}, errors.Join(fmt.Errorf("reach Redis: %w", err), rdb.Close())
	}
	return redisShop{rdb}, nil
}

func (s redisShop) close() {
	if s.rdb != nil {
		_ = s.rdb.Close()
	}
}
