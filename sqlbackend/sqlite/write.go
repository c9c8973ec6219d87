package sqlite

import (
	"context"
	"fmt"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/anylock/anylock/backend/kit"
	"github.com/anylock/anylock/sqlbackend/internal/sqlstore"
)

// SQLite keeps no queue for its write lock, and its busy handler sleeps longer
// the longer it has waited, so a busy process can starve a renewal. Instead,
// writers try again at a steady pace, holders most often, and a backend that
// has written for a stint leaves a gap wide enough for a holder to get in.
const (
	urgentRetry = 500 * time.Microsecond
	plainRetry  = 4 * time.Millisecond
	stint       = 20 * time.Millisecond
	gap         = 3 * time.Millisecond
)

// pacer counts how long a backend has had the write lock since its last gap.
type pacer struct {
	mu    sync.Mutex
	held  time.Duration
	freed time.Time
}

// owed returns how long the next writer has to stand back.
func (p *pacer) owed() time.Duration {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.held < stint {
		return 0
	}
	return gap - time.Since(p.freed)
}

func (p *pacer) wrote(since time.Time) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if since.Sub(p.freed) >= gap {
		p.held = 0
	}
	p.freed = time.Now()
	p.held += p.freed.Sub(since)
}

// write runs f in a write transaction. The context bounds only the wait for it.
func (e *engine) write(ctx context.Context, conn *sqlstore.Conn, urgent bool, f func() error) error {
	if err := e.checkHandle(ctx, conn); err != nil {
		return err
	}
	exec := func(statement string) error {
		_, err := conn.ExecContext(context.WithoutCancel(ctx), statement)
		return err
	}

	// A user's connection has the busy handler off only while it is borrowed.
	var timeout int
	if err := conn.QueryRowContext(ctx, "PRAGMA busy_timeout").Scan(&timeout); err != nil {
		return err
	}
	if timeout != 0 {
		defer func() { _ = exec(fmt.Sprintf("PRAGMA busy_timeout = %d", timeout)) }()
		if err := exec("PRAGMA busy_timeout = 0"); err != nil {
			return err
		}
	}

	retry := plainRetry
	if urgent {
		retry = urgentRetry
	}
	insist := func(statement string) error {
		for {
			err := exec(statement)
			if !isBusy(err) || !kit.Sleep(ctx, retry-rand.N(retry/2)) {
				return err
			}
		}
	}

	if owed := e.pacer.owed(); owed > 0 && !kit.Sleep(ctx, owed) {
		return ctx.Err()
	}
	if err := insist("BEGIN IMMEDIATE"); err != nil {
		return err
	}
	defer e.pacer.wrote(time.Now())
	err := f()
	if err == nil {
		err = insist("COMMIT") // outside WAL mode, it waits for readers
	}
	if err != nil {
		_ = exec("ROLLBACK") // some errors have rolled back already
	}
	return err
}
