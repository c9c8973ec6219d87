package sqlstore

import (
	"context"
	"database/sql"
	"sync"
	"sync/atomic"
	"time"
)

// leastPingTimeout is the least time that an idle connection has to show that it is alive.
const leastPingTimeout = 300 * time.Millisecond

// Lender is a user's pool. The application may fill one that has a limit, so the backends over it
// keep what they borrow, but in all less than half of it.
type Lender struct {
	// Spare is how many connections may be kept of a pool that has no limit. It is zero
	// where there can be another pool beneath, with a limit of its own.
	Spare int

	db      *sql.DB
	latency atomic.Int64 // of the last call of Borrow that succeeded
}

// NewLender returns a lender over db.
func NewLender(db *sql.DB) *Lender { return &Lender{db: db} }

// kept counts, for each pool, the connections that backends have not given back.
var kept = struct {
	sync.Mutex
	of map[*sql.DB]int
}{of: map[*sql.DB]int{}}

func (l *Lender) limit() int { return l.db.Stats().MaxOpenConnections }

// Full reports whether every connection that the pool may have is in use.
func (l *Lender) Full() bool { return l.limit() > 0 && l.db.Stats().InUse >= l.limit() }

// quota is how many connections may be kept.
func (l *Lender) quota() int {
	if limit := l.limit(); limit > 0 {
		return (limit - 1) / 2
	}
	return l.Spare
}

// Size returns how many connections a backend should use.
func (l *Lender) Size() int {
	if l.limit() == 0 {
		return Connections
	}
	return min(max(l.quota(), 1), Connections)
}

// keep reports whether a connection may be kept, and counts it if so. already says that it is counted.
func (l *Lender) keep(already bool) bool {
	quota := l.quota()
	kept.Lock()
	defer kept.Unlock()
	others := kept.of[l.db]
	if already {
		others--
	}
	if others >= quota {
		l.setKept(others)
		return false
	}
	l.setKept(others + 1)
	return true
}

func (l *Lender) letGo() {
	kept.Lock()
	defer kept.Unlock()
	l.setKept(kept.of[l.db] - 1)
}

func (l *Lender) setKept(n int) {
	if n == 0 {
		delete(kept.of, l.db)
	} else {
		kept.of[l.db] = n
	}
}

// Borrow returns a connection on which the server has just answered.
func (l *Lender) Borrow(ctx context.Context) (*Conn, error) {
	conn, err := l.alive(ctx)
	if err != nil {
		return nil, err
	}
	return &Conn{Conn: conn, lender: l}, nil
}

// lend returns a connection for one call. Should that stay silent, it takes a second to
// tell a dead one from a slow server. So the only one of a pool is tested first.
func (l *Lender) lend(ctx context.Context) (*sql.Conn, error) {
	if l.limit() == 1 {
		return l.alive(ctx)
	}
	return l.db.Conn(ctx)
}

// alive gets past the idle connections that something on the way has forgotten.
func (l *Lender) alive(ctx context.Context) (*sql.Conn, error) {
	if l.db.Stats().Idle == 0 {
		return l.answering(ctx)
	}
	timeout := max(leastPingTimeout, 3*time.Duration(l.latency.Load()))
	if conn := l.ping(ctx, timeout); conn != nil {
		return conn, nil
	}

	// The others have likely met the same fate, or the server is slow. They are tested together, which
	// makes the pool open a new one, and are given up only some time after that has answered.
	tests, giveUp := context.WithCancel(context.Background())
	defer func() { time.AfterFunc(timeout, giveUp) }()
	for range l.db.Stats().Idle {
		go func() {
			if conn, err := l.answering(tests); err == nil {
				_ = conn.Close()
			}
		}()
	}
	for deadline := time.Now().Add(timeout); l.db.Stats().Idle > 0 && time.Now().Before(deadline); {
		time.Sleep(time.Millisecond)
	}
	return l.answering(ctx)
}

// ping returns a connection that answers in time, or nil.
func (l *Lender) ping(ctx context.Context, timeout time.Duration) *sql.Conn {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	conn, _ := l.answering(ctx)
	return conn
}

func (l *Lender) answering(ctx context.Context) (*sql.Conn, error) {
	conn, err := l.db.Conn(ctx)
	if err != nil {
		return nil, err
	}
	start := time.Now()
	if err := conn.PingContext(ctx); err != nil {
		(&Conn{Conn: conn}).Discard()
		return nil, err
	}
	l.latency.Store(int64(time.Since(start)))
	return conn, nil
}
