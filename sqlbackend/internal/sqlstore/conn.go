package sqlstore

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"slices"
)

// Conn is a place in a backend's pool. It is either a connection of the backend's own,
// or the right to borrow one from a [Lender].
type Conn struct {
	// Conn is nil between calls, if it is borrowed and not kept.
	*sql.Conn
	// Session, if set, looks after the driver's connection.
	Session Session
	// ID is the server's number for the session, or zero if that is unknown.
	ID int64
	// Comment goes before each query, and Options before its arguments.
	Comment string
	Options []any

	lender   *Lender
	kept     bool // the lender counts it as one that is not given back
	spoiled  bool
	prepared map[string]*sql.Stmt
}

// Session is what an adapter does for a connection beside queries.
type Session interface {
	// Rest is called when a connection is put aside.
	Rest(conn *sql.Conn)
	// Resume reports, without a round trip, whether the server has left it open since.
	Resume(conn *sql.Conn) bool
	// HangUp is called before it is discarded.
	HangUp(conn *sql.Conn)
}

// Open returns a handle whose connections close when they are given back.
func Open(connector driver.Connector) *sql.DB {
	db := sql.OpenDB(connector)
	db.SetMaxIdleConns(0)
	return db
}

// Dial returns a new connection of a handle from [Open].
func Dial(ctx context.Context, db *sql.DB) (*Conn, error) {
	conn, err := db.Conn(ctx)
	if err != nil {
		return nil, err
	}
	return &Conn{Conn: conn}, nil
}

// Borrowed reports whether the connection is of a user's pool.
func (c *Conn) Borrowed() bool { return c.lender != nil }

// Spoil has the connection closed after this call, since its session has changed.
func (c *Conn) Spoil() { c.spoiled = true }

// QueryContext adds the comment and the options.
func (c *Conn) QueryContext(ctx context.Context, query string, args ...any) (*sql.Rows, error) {
	return c.Conn.QueryContext(ctx, c.Comment+query, slices.Concat(c.Options, args)...)
}

// Prepared returns a statement that stays compiled for as long as the backend has the
// connection. That is not safe behind a pooler.
func (c *Conn) Prepared(ctx context.Context, query string) (*sql.Stmt, error) {
	if stmt := c.prepared[query]; stmt != nil {
		return stmt, nil
	}
	stmt, err := c.PrepareContext(ctx, query)
	if err != nil {
		return nil, err
	}
	if c.prepared == nil {
		c.prepared = map[string]*sql.Stmt{}
	}
	c.prepared[query] = stmt
	return stmt, nil
}

// Close gives the connection back to its handle.
func (c *Conn) Close() {
	if c.kept {
		c.lender.letGo()
	}
	c.closeStatements()
	if c.Conn != nil {
		_ = c.Conn.Close() // it is no failure that the server missed the farewell
	}
	c.Conn, c.ID, c.kept = nil, 0, false
}

// Discard closes the connection, even if it is borrowed.
func (c *Conn) Discard() {
	if c.Conn != nil {
		if c.Session != nil {
			c.Session.HangUp(c.Conn)
		}
		c.closeStatements()
		_ = c.Raw(func(any) error { return driver.ErrBadConn })
	}
	c.Close()
}

func (c *Conn) closeStatements() {
	for _, stmt := range c.prepared {
		_ = stmt.Close()
	}
	clear(c.prepared)
}

// rest puts the connection aside after a call.
func (c *Conn) rest() {
	if c.Borrowed() {
		c.kept = c.lender.keep(c.kept)
	}
	if c.Borrowed() && !c.kept {
		c.Close()
	} else if c.Session != nil {
		c.Session.Rest(c.Conn)
	}
}

// resume readies the connection for a call. It is not alive if the server has closed it.
func (c *Conn) resume(ctx context.Context) (alive bool, err error) {
	if c.Conn == nil {
		c.Conn, err = c.lender.lend(ctx)
		return true, err
	}
	return c.Session == nil || c.Session.Resume(c.Conn), nil
}
