package postgres

import (
	"context"
	"database/sql"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/anylock/anylock/sqlbackend/internal/sqlstore"
)

// readAfter is how long a connection that does not listen rests before it is read. A busy one is spared the goroutine.
const readAfter = 10 * time.Millisecond

// session is a connection of the backend's own. It is read between calls, which brings
// notifications and shows if the server closes it.
type session struct {
	conn        *pgx.Conn
	beforeClose func(*pgx.Conn)
	direct      bool // there is no pooler on the way
	stopReading func()
	// listening is closed when the subscription ends. It is nil if there is none.
	listening chan struct{}

	// These are for quick.sql.
	home      string // the quoted schema of the first request
	prepared  bool
	marker    sqlstore.Marker // as anylock_apply_v2 last gave it
	checkedAt time.Time
}

// parseAnswer reads what anylock_apply_v2 has returned, and keeps its marker.
func (s *session) parseAnswer(text []byte, n int, seen sqlstore.Seen) (sqlstore.Answer, error) {
	answer, err := sqlstore.ParseAnswer(text, n, seen)
	if err == nil {
		s.marker, s.checkedAt = answer.Marker, time.Now()
	}
	return answer, err
}

func (s *session) endSubscription() {
	if s.listening != nil {
		close(s.listening)
		s.listening = nil
	}
}

func (s *session) Rest(*sql.Conn) {
	delay := readAfter
	if s.listening != nil {
		delay = 0
	}
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan struct{})
	reader := time.AfterFunc(delay, func() {
		defer close(done)
		s.read(ctx)
	})
	s.stopReading = func() {
		cancel()
		if !reader.Stop() {
			<-done
		}
	}
}

func (s *session) read(ctx context.Context) {
	var err error
	for err == nil {
		err = s.conn.PgConn().WaitForNotification(ctx)
	}
	if s.conn.IsClosed() {
		s.endSubscription()
	}
}

func (s *session) Resume(*sql.Conn) bool {
	if s.stopReading != nil {
		s.stopReading()
		s.stopReading = nil
	}
	return !s.conn.IsClosed()
}

func (s *session) HangUp(conn *sql.Conn) {
	s.Resume(conn)
	s.endSubscription()
	if s.beforeClose != nil {
		s.beforeClose(s.conn)
	}
	hangUp(s.conn.PgConn())
}

// borrowedSession is a connection of a user's pool, with pgx's driver.
type borrowedSession struct{}

func (borrowedSession) Rest(*sql.Conn)        {}
func (borrowedSession) Resume(*sql.Conn) bool { return true }

// HangUp keeps a pgxpool from lending the connection again.
func (borrowedSession) HangUp(conn *sql.Conn) {
	if inner := native(conn); inner != nil {
		hangUp(inner.PgConn())
	}
}

func hangUp(conn *pgconn.PgConn) {
	ctx, cancel := context.WithTimeout(context.Background(), 100*time.Millisecond)
	defer cancel()
	_ = conn.Close(ctx)
}
