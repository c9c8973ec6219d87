package postgres

import (
	"context"
	"database/sql/driver"
	"errors"
	"net"

	"github.com/jackc/pgx/v5/pgconn"
)

// When pgx gives up on a request, it dials again to cancel it, and then drains
// the old connection for up to 15 s. It has no setting for either. Our requests
// end soon by themselves, and a cancel request can crash PgBouncer 1.18, so the
// backend's own dialer serves sessions only, and cuts them at Close.

type sessionKey struct{}

// forSession marks a context whose dials are for a session.
func forSession(ctx context.Context) context.Context {
	return context.WithValue(ctx, sessionKey{}, true)
}

type sessionConnector struct{ driver.Connector }

func (c sessionConnector) Connect(ctx context.Context) (driver.Conn, error) {
	return c.Connector.Connect(forSession(ctx))
}

// dialSessions makes connections that close when alive ends.
func dialSessions(alive context.Context, dial pgconn.DialFunc) pgconn.DialFunc {
	return func(ctx context.Context, network, addr string) (net.Conn, error) {
		if ctx.Value(sessionKey{}) == nil {
			return nil, errors.New("anylock sends no cancel requests")
		}
		conn, err := dial(ctx, network, addr)
		if err != nil {
			return nil, err
		}
		return boundConn{conn, context.AfterFunc(alive, func() { _ = conn.Close() })}, nil
	}
}

type boundConn struct {
	net.Conn
	unbind func() bool
}

func (c boundConn) Close() error {
	c.unbind()
	return c.Conn.Close()
}
