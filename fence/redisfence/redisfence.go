// Package redisfence guards writes to Redis, on one node, behind Sentinel or on
// Cluster. Package fence has the rules for all guards.
//
// A fence is a key with no expiry, in the same hash slot as the key that it
// guards. It is as durable as the data is, provided that the eviction policy is
// not one of allkeys-*.
//
// However silent the link, a call returns within a second of its context's end.
package redisfence

import (
	"context"
	_ "embed"
	"errors"
	"fmt"
	"strings"

	"github.com/redis/go-redis/v9"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/fence/internal/detach"
	"github.com/anylock/anylock/fence/internal/rule"
)

//go:embed raise.lua
var raiseSource string

var raiseScript = redis.NewScript(raiseSource)

// errChanged covers a fence that was forgotten or moved, as well as raised. Each
// leaves it unknown whether another holder wrote.
var errChanged = fmt.Errorf("%w: the fence changed before the write", rule.ErrStale)

// Do raises the fence of key, calls fn, and applies the commands that fn queued
// on write, all together, if no higher token has come by then. Otherwise it
// applies none and returns fence.ErrStale. If fn fails, Do applies none and
// returns its error. A key is 1 to 512 arbitrary bytes.
//
// In fn, read from the primary through rdb, and write only through write, whose
// commands have their results once Do has returned. They may touch other keys too,
// which on Cluster must share key's hash slot. As in any MULTI, a command that
// fails while it runs does not undo the others. A pipeline started on write adds
// to the same queue, and its Exec sends nothing and returns anylock.ErrInvalid.
//
// If Do returns ctx's error, the commands may have been applied or may be yet. The
// driver may still have them, so do not read their results.
func Do(ctx context.Context, rdb redis.UniversalClient, key string, token anylock.Token, fn func(write redis.Cmdable) error) error {
	if err := detach.Run(ctx, func() error { return raise(ctx, rdb, key, token) }); err != nil {
		return rule.Failed(key, err)
	}
	// No connection is held while fn runs, since its reads would wait for ever once
	// such connections filled the pool.
	write := queue{rdb.TxPipeline()}
	if err := fn(write); err != nil {
		return err
	}
	err := detach.Run(ctx, func() error { return apply(ctx, rdb, fenceKey(key), token, write.Cmds()) })
	return rule.Failed(key, err)
}

// Forget deletes the fence of a key that is gone for good: any token passes
// afterwards.
func Forget(ctx context.Context, rdb redis.UniversalClient, key string) error {
	err := detach.Run(ctx, func() error { return rdb.Del(ctx, fenceKey(key)).Err() })
	return rule.Failed(key, err)
}

func raise(ctx context.Context, rdb redis.UniversalClient, key string, token anylock.Token) error {
	if err := rule.Valid(key, token); err != nil {
		return err
	}
	highest, err := raiseScript.Run(ctx, rdb, []string{fenceKey(key)}, token.String()).Int64()
	if err != nil {
		return err
	}
	return rule.Admit(token, anylock.Token(highest))
}

// apply runs commands if the fence still stands at token.
func apply(ctx context.Context, rdb redis.UniversalClient, fence string, token anylock.Token, commands []redis.Cmder) error {
	err := rdb.Watch(ctx, func(tx *redis.Tx) error {
		switch highest, err := tx.Get(ctx, fence).Result(); {
		case err != nil && !errors.Is(err, redis.Nil):
			return err
		case highest != token.String():
			return errChanged
		case len(commands) == 0:
			return nil
		case ctx.Err() != nil: // Do may have returned
			return ctx.Err()
		}
		_, err := tx.TxPipelined(ctx, func(multi redis.Pipeliner) error {
			// Naming the fence makes Cluster refuse keys of any other slot.
			multi.Exists(ctx, fence)
			return multi.BatchProcess(ctx, commands...)
		})
		if errors.Is(err, redis.Nil) {
			return firstFailure(commands)
		}
		return err
	}, fence)
	if errors.Is(err, redis.TxFailedErr) {
		return errChanged
	}
	return err
}

// firstFailure passes over empty replies, such as LPOP's from an empty list.
func firstFailure(commands []redis.Cmder) error {
	for _, c := range commands {
		if err := c.Err(); err != nil && !errors.Is(err, redis.Nil) {
			return err
		}
	}
	return nil
}

// fenceKey is a key in the same slot as key, and distinct for each. A key with
// a closing brace cannot be made a hash tag, so it has to bring its own.
func fenceKey(key string) string {
	if strings.Contains(key, "}") {
		return "anylock-fence::" + key
	}
	return "anylock-fence:{" + key + "}"
}
