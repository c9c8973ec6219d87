package postgres

import (
	"bytes"
	"context"
	"errors"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgproto3"
)

// begin goes before a query for commit.
const begin = "SET TRANSACTION ISOLATION LEVEL READ COMMITTED; SET LOCAL client_min_messages = warning; "

var errUnconfirmed = errors.New("the commit's wait for a synchronous standby was cancelled")

// commit runs a query in a transaction of its own, and returns its one value.
//
// If the wait for a synchronous standby is cancelled, the server reports success and
// a warning. pgx shows warnings only to a handler that is set before connecting, which
// a user's pool has not, so commit reads the server's messages itself.
func commit(ctx context.Context, conn *pgconn.PgConn, query string) (value []byte, failure error) {
	if err := send(ctx, conn, query); err != nil {
		return nil, abandon(ctx, conn, err)
	}
	for {
		message, err := conn.ReceiveMessage(ctx)
		if err != nil {
			return nil, abandon(ctx, conn, err)
		}
		switch m := message.(type) {
		case *pgproto3.DataRow:
			value = bytes.Clone(m.Values[0])
		case *pgproto3.ErrorResponse:
			failure = pgconn.ErrorResponseToPgError(m)
		case *pgproto3.NoticeResponse:
			if m.Routine == "SyncRepWaitForLSN" { // unlike the text, it is never translated
				failure = errUnconfirmed
			}
		case *pgproto3.ReadyForQuery:
			return value, failure
		}
	}
}

// send writes a query. If it fails, the connection is of no more use.
func send(ctx context.Context, conn *pgconn.PgConn, query string) error {
	stop := context.AfterFunc(ctx, func() { _ = conn.Conn().SetWriteDeadline(time.Now()) })
	conn.Frontend().SendQuery(&pgproto3.Query{String: query})
	err := conn.Frontend().Flush()
	if !stop() {
		return ctx.Err()
	}
	return err
}

// abandon closes a connection in the middle of a request, and returns why.
func abandon(ctx context.Context, conn *pgconn.PgConn, err error) error {
	_ = conn.Conn().SetDeadline(time.Now()) // the farewell must not wait for a silent link
	hangUp(conn)
	if ctx.Err() != nil {
		return ctx.Err()
	}
	return err
}
