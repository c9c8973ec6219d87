package postgres

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"fmt"
	"net"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgconn/ctxwatch"
	"github.com/jackc/pgx/v5/stdlib"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/sqlbackend/internal/sqlstore"
)

func (e *engine) Dial(ctx context.Context) (*sqlstore.Conn, error) {
	c, err := e.connect(ctx)
	if err != nil {
		return nil, err
	}
	c.Comment = "/* " + e.channel + " */ "
	switch err = e.greet(ctx, c); {
	case err == nil:
		return c, nil
	case c.Borrowed():
		c.Close()
	default:
		c.Discard()
	}
	return nil, err
}

func (*engine) Running(ctx context.Context, c *sqlstore.Conn, _ int64) (running bool, err error) {
	err = c.Query(ctx, statements["running"], func(rows *sql.Rows) error { return rows.Scan(&running) }, c.Comment)
	return running, err
}

// connect borrows if it cannot make a connection. The server may have room only for the user's
// pool, or that may have newer credentials.
func (e *engine) connect(ctx context.Context) (*sqlstore.Conn, error) {
	c, err := sqlstore.Dial(ctx, e.own)
	if err == nil {
		c.Session = &session{conn: native(c.Conn), beforeClose: e.source.beforeClose}
		return c, nil
	}
	refused := state(err) != ""
	if !errors.Is(err, errMustBorrow) {
		e.doubtTemplate()
	}
	if e.lender != nil && refused || errors.Is(err, errMustBorrow) {
		return borrow(ctx, e.lender)
	}
	return nil, err
}

func (e *engine) doubtTemplate() {
	if e.template != nil {
		e.template.doubted.Store(true)
	}
}

// greet learns what is at the other end, and where the tables are if there are any.
func (e *engine) greet(ctx context.Context, c *sqlstore.Conn) error {
	var version string
	var pid int64
	if err := c.QueryRow(ctx, statements["greeting"], &version, &pid); err != nil {
		return err
	}
	if strings.HasPrefix(version, "CockroachDB") {
		return fmt.Errorf("%w: the server is %s, which is not supported: anylock's functions need PostgreSQL itself", backend.ErrInvalid, version)
	}
	if s, ok := c.Session.(*session); ok {
		// A pooler gives itself away by greeting its clients with a process ID of its own making.
		s.direct = pid == int64(s.conn.PgConn().PID())
	}
	if _, err := e.Locate(ctx, c); !errors.Is(err, sqlstore.ErrNoSchema) {
		return err
	}
	return nil
}

// borrow returns a connection of a user's pool, on which the backend prepares no statement.
func borrow(ctx context.Context, lender *sqlstore.Lender) (*sqlstore.Conn, error) {
	c, err := lender.Borrow(ctx)
	if err == nil && native(c.Conn) != nil {
		c.Session, c.Options = borrowedSession{}, []any{pgx.QueryExecModeExec}
	}
	return c, err
}

// native returns the driver's connection, or nil if the driver is not pgx's own. It is
// the caller's for as long as conn is.
func native(conn *sql.Conn) (inner *pgx.Conn) {
	_ = conn.Raw(func(driverConn any) error {
		if c, ok := driverConn.(*stdlib.Conn); ok {
			inner = c.Conn()
		}
		return nil
	})
	return inner
}

// connector makes the backend's own connections.
type connector struct{ *engine }

func (c connector) Connect(ctx context.Context) (driver.Conn, error) {
	cfg, err := c.source.config(ctx)
	if err != nil {
		return nil, err
	}
	if cfg.DefaultQueryExecMode != pgx.QueryExecModeSimpleProtocol {
		cfg.DefaultQueryExecMode = pgx.QueryExecModeExec // a pooler may not keep prepared statements
	}
	cfg.DialFunc = dialSessions(c.alive, cfg.DialFunc)
	cfg.OnNotification = c.notified
	cfg.BuildContextWatcherHandler = func(conn *pgconn.PgConn) ctxwatch.Handler {
		return &pgconn.DeadlineContextWatcherHandler{Conn: conn.Conn()}
	}
	conn, err := stdlib.GetConnector(*cfg).Connect(forSession(ctx))
	if err != nil || c.source.afterConnect == nil {
		return conn, err
	}
	inner := conn.(*stdlib.Conn).Conn()
	if err := c.source.afterConnect(ctx, inner); err != nil {
		hangUp(inner.PgConn())
		return nil, err
	}
	return conn, nil
}

func (connector) Driver() driver.Driver { return stdlib.GetDefaultDriver() }

// When pgx gives up on a request, it dials again to cancel it, and then drains
// the old connection for up to 15 s. It has no setting for either. Our requests
// end soon by themselves, and a cancel request can crash PgBouncer 1.18, so the
// backend's own dialer serves sessions only, and cuts them at Close.

type sessionKey struct{}

// forSession marks a context whose dials are for a session.
func forSession(ctx context.Context) context.Context {
	return context.WithValue(ctx, sessionKey{}, true)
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
