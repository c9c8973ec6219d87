package postgres

import (
	"context"
	"database/sql"
	"strconv"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/stdlib"
)

const subscribeTimeout = 5 * time.Second

func (e *engine) Listen(ctx context.Context, db *sql.DB, ready func(), wake func(id string, durable bool)) error {
	conn, err := e.subscribe(ctx, db, wake)
	if err != nil {
		return err
	}
	if conn == nil {
		e.deaf.Store(true)
		return nil
	}
	defer hangUp(conn)
	ready()
	for err == nil {
		err = conn.WaitForNotification(ctx)
	}
	return err
}

// subscribe returns a listening connection, or nil if it would hear nothing.
// The connection is made like those of db, but takes no place in its pool.
func (e *engine) subscribe(ctx context.Context, db *sql.DB, wake func(id string, durable bool)) (*pgconn.PgConn, error) {
	ctx, cancel := context.WithTimeout(ctx, subscribeTimeout)
	defer cancel()
	config, err := directConfig(ctx, db)
	if config == nil {
		return nil, err
	}
	// A server that waits for a standby first says "confirm", since it notifies
	// even if that wait is cancelled.
	durable := true
	config.OnNotification = func(_ *pgconn.PgConn, n *pgconn.Notification) {
		if n.Payload == "confirm" {
			durable = false
		} else {
			wake(n.Payload, durable)
		}
	}
	conn, err := pgconn.ConnectConfig(forSession(ctx), config)
	if err != nil {
		return nil, err
	}
	if _, err := conn.Exec(ctx, "LISTEN "+e.channel).ReadAll(); err != nil {
		hangUp(conn)
		return nil, err
	}
	return conn, nil
}

// directConfig returns how db connects, or nil if that is not with pgx and
// straight to the server. Through a pooler, LISTEN would subscribe a session that
// is then lent to others. A pooler gives itself away by greeting its clients with
// a process ID of its own making.
func directConfig(ctx context.Context, db *sql.DB) (config *pgconn.Config, err error) {
	conn, err := db.Conn(ctx)
	if err != nil {
		return nil, err
	}
	defer func() { _ = conn.Close() }()
	err = conn.Raw(func(driverConn any) error {
		c, ok := driverConn.(*stdlib.Conn)
		if !ok {
			return nil
		}
		session := c.Conn().PgConn()
		results, err := session.Exec(ctx, "SELECT pg_backend_pid()").ReadAll()
		if err == nil && string(results[0].Rows[0][0]) == strconv.FormatUint(uint64(session.PID()), 10) {
			config = &c.Conn().Config().Config
		}
		return err
	})
	return config, err
}

func hangUp(conn *pgconn.PgConn) {
	ctx, cancel := context.WithTimeout(context.Background(), 100*time.Millisecond)
	defer cancel()
	_ = conn.Close(ctx)
}
