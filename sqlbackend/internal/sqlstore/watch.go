package sqlstore

import (
	"context"
	"database/sql"
	"encoding/json"
	"maps"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/anylock/anylock/backend/kit"
)

const (
	// listeningPoll is the pause between polls while admissions are announced.
	// Polls then serve only to see claims expire.
	listeningPoll = 200 * time.Millisecond
	// slack covers the longest pause between polls and the round trips after it.
	slack = 500 * time.Millisecond

	sweepEvery = 2 * time.Second
	relisten   = time.Second
	// unlistenAfter is how long a subscription outlasts its waiters. The server wakes every
	// session that has one, whoever is notified.
	unlistenAfter = 5 * time.Second
	// page is how many queues one query asks about, and the LIMIT of "expired" and "marks".
	page = 512
)

// signal is a flag that one goroutine waits for.
type signal chan struct{}

func newSignal() signal { return make(signal, 1) }

func (s signal) raise() {
	select {
	case s <- struct{}{}:
	default:
	}
}

// take lowers the flag, and reports whether it was raised.
func (s signal) take() bool {
	select {
	case <-s:
		return true
	default:
		return false
	}
}

func (s signal) await(ctx context.Context) bool {
	select {
	case <-s:
		return ctx.Err() == nil
	case <-ctx.Done():
		return false
	}
}

// poll watches the front of each queue that this backend waits in. It looks
// often while the queues move, and less often the longer they stand still.
func (s *store) poll() {
	var fronts map[Bytes]int64
	var moved, looked time.Time
	var took time.Duration
	var due <-chan time.Time // nil while nobody waits
	for {
		select {
		case <-s.tasks.Context().Done():
			return
		case <-s.joined:
			moved = time.Now()
			if due == nil {
				looked = moved
			}
		case <-due:
			newest := s.waiters.newest()
			if len(newest) == 0 {
				fronts, due = nil, nil
				continue
			}
			start := time.Now()
			if seen := s.look(newest); !maps.Equal(seen, fronts) {
				fronts, moved = seen, start
			}
			looked, took = time.Now(), time.Since(start)
		}
		pause := min(max(time.Since(moved)/4, s.MinPoll), s.MaxPoll)
		if s.listening.Load() {
			pause = listeningPoll
		}
		// Resting as long as a look took leaves a slow database room for the rest.
		pause = max(pause, min(took, listeningPoll))
		due = time.After(pause - rand.N(pause/4) - time.Since(looked))
	}
}

// look wakes the waiters that are no longer behind the front of their queue,
// sweeps the queues that an expired claim holds up, and returns the ticket at
// each front. It leaves errors to the waiters' own renewals to report.
func (s *store) look(newest map[Bytes]int64) map[Bytes]int64 {
	fronts := make(map[Bytes]int64, len(newest))
	for queues := range slices.Chunk(slices.Collect(maps.Keys(newest)), page) {
		list, _ := json.Marshal(queues) // Bytes cannot fail
		var stale []Op
		ctx, cancel := context.WithTimeout(s.tasks.Context(), linger)
		_ = s.queryInBackground(ctx, "fronts", func(rows *sql.Rows) error {
			var queue Bytes
			var front sql.NullInt64
			var expired bool
			if err := rows.Scan(&queue, &front, &expired); err != nil {
				return err
			}
			// A waiter that joined after this look began may be missing from the answer.
			last := newest[queue]
			if front.Valid {
				last = min(last, front.Int64-1)
			}
			s.waiters.wakeThrough(queue, last)
			fronts[queue] = front.Int64
			if expired {
				stale = append(stale, newOp(Sweep, queue))
			}
			return nil
		}, string(list))
		_ = s.sweepQueues(ctx, stale)
		cancel()
	}
	return fronts
}

func (s *store) queryInBackground(ctx context.Context, name string, scan func(*sql.Rows) error, args ...any) error {
	return s.use(ctx, kit.PriorityBackground, func(ctx context.Context, c *Conn) error { return s.query(ctx, c, name, scan, args...) })
}

// listen subscribes one of the pool's connections at a wait, and another if that one ends
// while there are waiters.
func (s *store) listen(n Notifier) {
	for s.contended.await(s.tasks.Context()) {
		began := time.Now()
		if ended := s.subscribe(n); ended != nil {
			s.listening.Store(true)
			s.look(s.waiters.newest())
			s.keepListening(n, ended)
			s.listening.Store(false)
		}
		kit.Sleep(s.tasks.Context(), relisten-time.Since(began))
		if len(s.waiters.newest()) > 0 {
			s.contended.raise()
		}
	}
}

// keepListening returns when the subscription has ended, which it brings about once nobody waits.
func (s *store) keepListening(n Notifier, ended <-chan struct{}) {
	for {
		select {
		case <-ended:
			return
		case <-s.tasks.Context().Done():
			return
		case <-time.After(unlistenAfter):
		}
		if !s.contended.take() && len(s.waiters.newest()) == 0 {
			ctx, cancel := context.WithTimeout(s.tasks.Context(), linger)
			_ = s.use(ctx, kit.PriorityBackground, n.Unlisten) // if it is lent another connection, it tries again
			cancel()
		}
	}
}

// subscribe returns nil if it fails. Waiters then rely on the poll.
func (s *store) subscribe(n Notifier) (ended <-chan struct{}) {
	ctx, cancel := context.WithTimeout(s.tasks.Context(), linger)
	defer cancel()
	_ = s.use(ctx, kit.PriorityBackground, func(ctx context.Context, c *Conn) (err error) {
		ended, err = n.Listen(ctx, c, s.waiters.admit)
		return err
	})
	return ended
}

// sweep removes the expired rows of names that nobody asks for any more,
// whoever left them. While the table is empty, it waits for this backend's next
// write, so that an idle client sends nothing.
func (s *store) sweep() {
	for s.written.await(s.tasks.Context()) {
		for empty := false; !empty; {
			rows, expired, err := s.sweepPage()
			empty = err == nil && rows == 0
			if more := err == nil && expired == page; !more && !kit.Sleep(s.tasks.Context(), sweepEvery-rand.N(sweepEvery/4)) {
				return
			}
		}
	}
}

// sweepPage sweeps up to a page of expired rows. rows is zero if there are no claims.
func (s *store) sweepPage() (rows, expired int, err error) {
	ctx, cancel := context.WithTimeout(s.tasks.Context(), linger)
	defer cancel()
	if v, ok := s.Engine.(Keeper); ok {
		_ = s.use(ctx, kit.PriorityBackground, v.Upkeep)
	}
	stale := map[Bytes]Op{}
	err = s.queryInBackground(ctx, "expired", func(r *sql.Rows) error {
		var queue Bytes
		var over bool
		if err := r.Scan(&queue, &over); err != nil {
			return err
		}
		rows++
		if over {
			expired++
			stale[queue] = newOp(Sweep, queue)
		}
		return nil
	})
	if err != nil {
		return 0, 0, err
	}
	return rows, expired, s.sweepQueues(ctx, slices.Collect(maps.Values(stale)))
}

func (s *store) sweepQueues(ctx context.Context, ops []Op) (failure error) {
	for chunk := range slices.Chunk(ops, maxBatch) {
		results, err := s.send(ctx, kit.PriorityBackground, chunk)
		if err != nil {
			return err
		}
		if slices.ContainsFunc(results, func(r Result) bool { return r.Outcome == Locked }) {
			failure = errLocked
		}
	}
	return failure
}
