package postgres

import (
	"context"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/anylock/anylock/sqlbackend/internal/sqlstore"
)

func (e *engine) Listen(ctx context.Context, c *sqlstore.Conn, wake func(id string, durable bool)) (<-chan struct{}, error) {
	if !canListen(c) {
		return nil, nil
	}
	e.wake.Store(&wake)
	if _, err := c.ExecContext(ctx, "LISTEN "+e.channel); err != nil {
		return nil, err
	}
	s := c.Session.(*session)
	s.listening = make(chan struct{})
	return s.listening, nil
}

func (e *engine) Unlisten(ctx context.Context, c *sqlstore.Conn) error {
	s, own := c.Session.(*session)
	if !own || s.listening == nil {
		return nil
	}
	s.endSubscription()
	_, err := c.ExecContext(ctx, "UNLISTEN "+e.channel)
	return err
}

// canListen reports whether c is the backend's own, and goes straight to the server.
// Through a pooler, LISTEN would subscribe a session that is then lent to others.
func canListen(c *sqlstore.Conn) bool {
	s, own := c.Session.(*session)
	return own && s.direct
}

// notified is called by whoever reads from the connection that listens.
func (e *engine) notified(_ *pgconn.PgConn, n *pgconn.Notification) {
	switch {
	case n.Channel != e.channel: // a user's hook has subscribed to it
	case n.Payload == "confirm":
		// A server that waits for a standby says so first, since it notifies even if that wait is cancelled.
		e.mustConfirm.Store(true)
	default:
		(*e.wake.Load())(n.Payload, !e.mustConfirm.Load())
	}
}
