//go:build unix

package fence_test

import (
	"context"
	"errors"
	"fmt"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/fence"
	"github.com/anylock/anylock/fence/redisfence"
)

// beforeMulti is a hook that acts in the last moment before a transaction is sent.
type beforeMulti func()

func (beforeMulti) DialHook(next redis.DialHook) redis.DialHook          { return next }
func (beforeMulti) ProcessHook(next redis.ProcessHook) redis.ProcessHook { return next }
func (act beforeMulti) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(ctx context.Context, commands []redis.Cmder) error {
		if commands[0].Name() == "multi" {
			act()
		}
		return next(ctx, commands)
	}
}

func testRedis(t *testing.T, p places) {
	ctx, rdb, cluster := t.Context(), p.redis(t), p.cluster(t)
	c := redisCounter(rdb)

	t.Run("SuccessorAfterTheCheck", func(t *testing.T) {
		slow := p.redis(t)
		slow.AddHook(beforeMulti(func() { c.has(t, t.Name(), 2, 0) }))
		want(t, redisCounter(slow).add(ctx, t.Name(), 1, 100), fence.ErrStale)
		c.has(t, t.Name(), 2, 0)
	})

	// A new connection watches nothing, so the driver must not send the writes again.
	t.Run("ConnectionLostAfterTheCheck", func(t *testing.T) {
		slow := p.redis(t)
		slow.AddHook(beforeMulti(func() {
			must(t, rdb.ClientKillByFilter(ctx, "TYPE", "normal").Err())
			c.has(t, t.Name(), 2, 0)
		}))
		if redisCounter(slow).add(ctx, t.Name(), 1, 100) == nil {
			t.Error("the write was accepted")
		}
		c.has(t, t.Name(), 2, 0)
	})

	t.Run("OwnTokenAfterTheCheck", func(t *testing.T) {
		slow := p.redis(t)
		slow.AddHook(beforeMulti(func() { c.has(t, t.Name(), 1, 0) }))
		want(t, redisCounter(slow).add(ctx, t.Name(), 1, 1), nil)
	})

	t.Run("SuccessorDuringARead", func(t *testing.T) {
		want(t, redisfence.Do(ctx, rdb, t.Name(), 1, func(redis.Cmdable) error { return c.add(ctx, t.Name(), 2, 1) }), fence.ErrStale)
	})

	t.Run("Results", func(t *testing.T) {
		var sum *redis.IntCmd
		must(t, redisfence.Do(ctx, rdb, t.Name(), 1, func(write redis.Cmdable) error {
			write.LPop(ctx, "no such list")
			sum = write.IncrBy(ctx, t.Name(), 7)
			return nil
		}))
		if sum.Val() != 7 {
			t.Errorf("got %v", sum)
		}
		err := redisfence.Do(ctx, rdb, t.Name(), 1, func(write redis.Cmdable) error {
			write.LPop(ctx, "no such list")
			write.LPop(ctx, t.Name())
			return nil
		})
		if !redis.HasErrorPrefix(err, "WRONGTYPE") {
			t.Errorf("got the error %v, want WRONGTYPE", err)
		}
		failure := errors.New("the function failed")
		want(t, redisfence.Do(ctx, rdb, t.Name(), 1, func(write redis.Cmdable) error {
			write.Incr(ctx, t.Name())
			return failure
		}), failure)
		c.has(t, t.Name(), 1, 7)
	})

	// Code that takes a redis.Cmdable often starts a pipeline on it.
	t.Run("PipelineCannotPassTheGuard", func(t *testing.T) {
		key := t.Name()
		incr := func(p redis.Pipeliner) error { return p.Incr(ctx, key).Err() }
		for name, send := range map[string]func(redis.Cmdable) ([]redis.Cmder, error){
			"Pipelined":   func(w redis.Cmdable) ([]redis.Cmder, error) { return w.Pipelined(ctx, incr) },
			"TxPipelined": func(w redis.Cmdable) ([]redis.Cmder, error) { return w.TxPipelined(ctx, incr) },
			"Pipeline":    func(w redis.Cmdable) ([]redis.Cmder, error) { w.Incr(ctx, key); return w.Pipeline().Exec(ctx) },
			"TxPipeline":  func(w redis.Cmdable) ([]redis.Cmder, error) { w.Incr(ctx, key); return w.TxPipeline().Exec(ctx) },
		} {
			must(t, redisfence.Forget(ctx, rdb, key))
			err := redisfence.Do(ctx, rdb, key, 1, func(write redis.Cmdable) error {
				must(t, c.add(ctx, key, 2, 0))
				_, err := send(write)
				return err
			})
			if n, _ := rdb.GetDel(ctx, key).Int(); n != 0 || !errors.Is(err, anylock.ErrInvalid) {
				t.Errorf("%s: the stale holder added %d and got %v; want 0 and ErrInvalid", name, n, err)
			}
		}
	})

	t.Run("StoredFormatAndForget", func(t *testing.T) {
		for key, stored := range map[string]string{"stock:42": "anylock-fence:{stock:42}", "{42}:stock": "anylock-fence::{42}:stock"} {
			must(t, c.add(ctx, key, 34, 1))
			if got := rdb.Get(ctx, stored); got.Val() != "34" {
				t.Errorf("got %v", got)
			}
			must(t, redisfence.Forget(ctx, rdb, key))
			want(t, c.add(ctx, key, 33, 1), nil)
		}
	})

	t.Run("ClusterSlots", func(t *testing.T) {
		set := func(key, other string) error {
			return redisfence.Do(ctx, cluster, key, 1, func(write redis.Cmdable) error {
				write.Set(ctx, other, 1, 0)
				return nil
			})
		}
		want(t, set("order", "{order}:lines"), nil)
		refused := map[string]string{"no}tag": "no}tag"}
		for i := range 10 { // some on the fence's node, and some not
			refused[fmt.Sprint("order", i)] = fmt.Sprint("elsewhere", i)
		}
		for key, other := range refused {
			if err := set(key, other); err == nil || errors.Is(err, fence.ErrStale) || cluster.Exists(ctx, other).Val() != 0 {
				t.Errorf("a write to %q, outside the slot of the fence of %q, gave %v", other, key, err)
			}
		}
	})
}
