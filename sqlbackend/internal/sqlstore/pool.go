package sqlstore

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/backend/kit"
)

// Connections is the most that a backend uses at once. A third are for renewals alone.
const Connections = 6

func (s *store) newPool() *kit.Pool[*Conn] {
	reserve := (s.Size + 1) / 3
	_, remote := s.Engine.(Server)
	return kit.NewPool(kit.PoolConfig[*Conn]{Max: s.Size - reserve, Reserve: reserve, NoNetwork: !remote, Dial: s.dial, Close: s.hangUp})
}

func (s *store) dial(ctx context.Context) (c *Conn, err error) {
	err = retry(ctx, func() error {
		c, err = s.Engine.Dial(ctx)
		return s.explain(err)
	})
	if err != nil {
		return nil, err
	}
	c.rest()
	return c, nil
}

// hangUp gives a user's pool its connection back only at Close. Any other time, it may be dead.
func (s *store) hangUp(c *Conn) {
	if c.Borrowed() && !c.spoiled && s.tasks.Context().Err() != nil {
		c.Close()
	} else {
		c.Discard()
	}
}

// use runs f on a connection, and explains its error. If f did not run, that matches kit.ErrNotSent.
func (s *store) use(ctx context.Context, priority kit.Priority, f func(context.Context, *Conn) error) (failure error) {
	for alive := false; !alive; {
		err := s.pool.Use(ctx, priority, func(watched context.Context, c *Conn) bool {
			ctx, done := s.unlessRunning(ctx, watched, c)
			defer done()
			alive, failure = c.resume(ctx)
			if failure != nil {
				failure = fmt.Errorf("%w: %w", kit.ErrNotSent, s.explain(whySilent(ctx, failure)))
				return false // there was nothing to borrow, and another place may have a connection
			}
			if !alive {
				c.Spoil()
				return false
			}
			failure = s.explain(whySilent(ctx, f(ctx, c)))
			// The pool has replaced a connection that it took for dead, even if that has answered since.
			replaced := errors.Is(context.Cause(watched), kit.ErrSilent)
			if c.spoiled || replaced || !isAnswer(failure) {
				c.Spoil()
				return false
			}
			c.rest()
			return true
		})
		if err != nil {
			return err
		}
	}
	return failure
}

// isAnswer reports whether a call has left its connection fit for more. A read-only server's
// has not, since after a failover a new one may reach the new primary.
func isAnswer(err error) bool {
	return err == nil || errors.Is(err, ErrConflict) || errors.Is(err, ErrNoSchema) ||
		errors.Is(err, backend.ErrInvalid) || errors.Is(err, backend.ErrDenied)
}

func (s *store) explain(err error) error {
	if err == nil {
		return nil
	}
	return s.Engine.Explain(err)
}

// retry runs f until it meets no other transaction.
func retry(ctx context.Context, f func() error) error {
	for {
		err := f()
		if !errors.Is(err, ErrConflict) {
			return err
		}
		if !kit.Sleep(ctx, time.Millisecond+rand.N(4*time.Millisecond)) {
			return fmt.Errorf("%w: %w", ctx.Err(), err)
		}
	}
}
