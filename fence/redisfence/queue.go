package redisfence

import (
	"context"
	"fmt"

	"github.com/redis/go-redis/v9"

	"github.com/anylock/anylock"
)

var errExec = fmt.Errorf("redisfence: %w pipeline: queue commands on write itself, and Do will send them", anylock.ErrInvalid)

// queue is a pipeline that only collects. Every redis.Cmdable can start a pipeline
// and run it, which on a plain one would send the commands past the guard.
type queue struct{ redis.Pipeliner }

func (q queue) Pipeline() redis.Pipeliner   { return q }
func (q queue) TxPipeline() redis.Pipeliner { return q }

func (queue) Exec(context.Context) ([]redis.Cmder, error) { return nil, errExec }

func (q queue) Pipelined(ctx context.Context, fn func(redis.Pipeliner) error) ([]redis.Cmder, error) {
	if err := fn(q); err != nil {
		return nil, err
	}
	return q.Exec(ctx)
}

func (q queue) TxPipelined(ctx context.Context, fn func(redis.Pipeliner) error) ([]redis.Cmder, error) {
	return q.Pipelined(ctx, fn)
}
