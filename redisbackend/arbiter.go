package redisbackend

import (
	"context"
	"math"
	"slices"

	"github.com/redis/go-redis/v9"

	"github.com/anylock/anylock/backend/kit"
)

// arbiter is a server that ballots ask for its view, a T. Those that wait for a connection
// share one query. On a slow link, the newest would otherwise wait a round trip for each of the others.
type arbiter[T any] struct {
	server *server
	lane   *kit.Lane[struct{}, T]
}

func newArbiter[T any](s *server, view func(context.Context, *redis.Client) (T, error)) *arbiter[T] {
	a := &arbiter[T]{server: s}
	a.lane = kit.NewLane(kit.LaneConfig[struct{}, T]{
		Max: math.MaxInt, Linger: callLinger,
		Ready: func(ctx context.Context) (context.Context, error) { return s.pool.Hold(ctx, kit.PriorityNormal) },
		Send: func(ctx context.Context, ballots []struct{}) ([]T, error) {
			answer, err := roundTripOrTwo(ctx, s, view)
			if err != nil {
				return nil, err
			}
			return slices.Repeat([]T{answer}, len(ballots)), nil
		},
	})
	return a
}

// ask returns the answer to a query that was sent after the call.
func (a *arbiter[T]) ask(ctx context.Context) (T, error) { return a.lane.Do(ctx, struct{}{}) }

// close closes the server too.
func (a *arbiter[T]) close() {
	a.server.close()
	a.lane.Close()
}
