package sqlstore

import (
	"context"
	"errors"
	"time"

	"github.com/anylock/anylock/backend/kit"
)

const (
	// askAgain is the pause between two questions about a call that the server is working on.
	askAgain = 200 * time.Millisecond
	// replyGrace lets the reply arrive to a call that the server has just finished.
	replyGrace = 50 * time.Millisecond
)

// unlessRunning returns the context for a call on c, which the pool watches. The pool takes
// a call for lost if a new connection answers first. But a database also does that while a
// statement waits for a lock, a disk or a standby, and to send it again would only add to the wait.
func (s *store) unlessRunning(ctx, watched context.Context, c *Conn) (_ context.Context, done func()) {
	server, ok := s.Engine.(Server)
	if !ok {
		return ctx, func() {} // a file cannot fall silent
	}
	session := c.ID
	call, end := context.WithCancelCause(ctx)
	stop := context.AfterFunc(watched, func() {
		if errors.Is(context.Cause(watched), kit.ErrSilent) {
			s.awaitServer(call, server, session)
			end(kit.ErrSilent)
		}
	})
	return call, func() {
		stop()
		end(nil)
	}
}

// awaitServer returns once the server is not working on a call. The pool has opened a connection
// for each such call, so there is a limit to them.
func (s *store) awaitServer(call context.Context, server Server, session int64) {
	defer s.overdue.Add(-1)
	if s.overdue.Add(1) > int32(s.Size) {
		return
	}
	for s.isRunning(server, session) && kit.Sleep(call, askAgain) {
	}
	kit.Sleep(call, replyGrace)
}

func (s *store) isRunning(server Server, session int64) (running bool) {
	ctx, cancel := context.WithTimeout(s.tasks.Context(), linger)
	defer cancel()
	err := s.use(ctx, kit.PriorityUrgent, func(ctx context.Context, c *Conn) (err error) {
		running, err = server.Running(ctx, c, session)
		return err
	})
	return err == nil && running
}

// whySilent puts the pool's reason for ending a call in place of the driver's error.
func whySilent(ctx context.Context, err error) error {
	if err != nil && errors.Is(context.Cause(ctx), kit.ErrSilent) {
		return kit.ErrSilent
	}
	return err
}
