package redisbackend

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/anylock/anylock/backend/kit"
)

const (
	// depth is how many batches a lane may have in flight. A server has connections for that.
	depth = 3
	// callLinger is how long a call goes on after its caller has left. To end it costs its
	// connection, and on a slow link a new one takes several round trips.
	callLinger = 15 * time.Second
	// reconnectAfter is how old a connection must be for a refusal to end it.
	reconnectAfter = 250 * time.Millisecond
)

// server is the connections to one address.
type server struct {
	addr string
	opts *redis.Options
	pool *kit.Pool[*conn]
	// life ends at close.
	life context.Context
	end  context.CancelFunc
}

// newServer connects as opts say, once it is used. A connection is ready when the server has
// answered greeting, a command that the manual has its user allow.
func newServer(addr string, opts *redis.Options, greeting string) *server {
	s := &server{addr: addr, opts: opts}
	s.life, s.end = context.WithCancel(context.Background())
	s.pool = kit.NewPool(kit.PoolConfig[*conn]{
		Max: min(cmp.Or(max(opts.PoolSize, 0), 2*depth), 2*depth), Reserve: depth,
		Dial: func(ctx context.Context) (*conn, error) {
			c, err := s.dial(ctx)
			if err != nil {
				return nil, err
			}
			return c, c.greet(ctx, redis.NewCmd(ctx, greeting))
		},
		Close: (*conn).close,
	})
	return s
}

// dial returns a connection outside the pool.
func (s *server) dial(ctx context.Context) (*conn, error) { return dial(ctx, s.life, s.opts) }

// connect returns once the pool has a connection to spare.
func (s *server) connect(ctx context.Context) error {
	ctx, giveBack := context.WithCancel(ctx)
	defer giveBack()
	_, err := s.pool.Hold(ctx, kit.PriorityNormal)
	return err
}

// use lends a connection to f, which makes one round trip and returns its error.
func (s *server) use(ctx context.Context, priority kit.Priority, f func(context.Context, *redis.Client) error) (err error) {
	for range 2 {
		unsent := s.pool.Use(ctx, priority, func(ctx context.Context, c *conn) (fit bool) {
			fit, err = c.run(ctx, f)
			// A new connection may lead to the new primary.
			reconnect := mayBeDemoted(err) && time.Since(c.dialed) > reconnectAfter
			return fit && !reconnect
		})
		if unsent != nil || !errors.Is(err, errHungUp) {
			return cmp.Or(unsent, err)
		}
	}
	return kit.NotSent(err)
}

// query makes a round trip that is safe to repeat. It returns when ctx ends, and f goes on
// for callLinger if it has begun.
func query[T any](ctx context.Context, s *server, f func(context.Context, *redis.Client) (T, error)) (T, error) {
	return lingering(ctx, func(call context.Context) (result T, _ error) {
		// ctx ends only the wait for a connection. To end the call would cost that connection.
		held, err := s.pool.Hold(ctx, kit.PriorityNormal)
		if err != nil {
			return result, err
		}
		use, cancel := context.WithCancel(context.WithoutCancel(held))
		defer cancel()
		defer context.AfterFunc(call, cancel)()
		return roundTripOrTwo(use, s, f)
	})
}

// roundTripOrTwo calls f with a connection, and with another if the first has fallen silent.
func roundTripOrTwo[T any](ctx context.Context, s *server, f func(context.Context, *redis.Client) (T, error)) (result T, err error) {
	for range 2 {
		err = s.use(ctx, kit.PriorityNormal, func(ctx context.Context, client *redis.Client) (err error) {
			result, err = f(ctx, client)
			return err
		})
		if !errors.Is(err, kit.ErrSilent) {
			break
		}
	}
	return result, err
}

// lingering returns when ctx ends, but lets f go on for callLinger.
func lingering[T any](ctx context.Context, f func(context.Context) (T, error)) (T, error) {
	call, cancel := context.WithCancel(context.Background())
	var result T
	done := make(chan error, 1)
	go func() {
		defer cancel()
		var err error
		result, err = f(call)
		done <- err
	}()
	select {
	case err := <-done:
		return result, err
	case <-ctx.Done():
		time.AfterFunc(callLinger, cancel)
		var none T
		return none, ctx.Err()
	}
}

// close fails the calls that are under way too.
func (s *server) close() {
	s.end()
	s.pool.Close()
}
