// Package redis_test runs the Redis adapter against real servers.
package redis_test

import (
	"context"
	"errors"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/anylock/anylock/conformance"
	"github.com/anylock/anylock/internal/testenv"
	"github.com/anylock/anylock/internal/testenv/servers"
)

func TestRedis(t *testing.T) { runSuite(t, servers.Redis, "") }

// runSuite runs the conformance suite on a deployment, with params added to its URL.
func runSuite(t *testing.T, start servers.Start, params string) {
	conformance.Run(t, func(t *testing.T) conformance.Store {
		d := testenv.Start(t, start, servers.Options{})
		nodes := drivers(t, d.Nodes)
		return conformance.Store{
			URL: with(d.URL, params), Freeze: d.Freeze, Thaw: d.Thaw, Traces: traces(t, d),
			// These servers sync every write, so only the cases on forgetting need to wait.
			Restart: func(ctx context.Context) error { return errors.Join(d.Restart(ctx), d.Age(ctx)) },
			Forget: func(ctx context.Context) error {
				for _, node := range nodes {
					if err := node.FlushAll(ctx).Err(); err != nil && !redis.IsReadOnlyError(err) {
						return err
					}
				}
				return nil
			},
		}
	})
}
