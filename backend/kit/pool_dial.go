package kit

import (
	"context"
	"fmt"
	"time"

	"github.com/anylock/anylock/backend"
)

const (
	// busyWait is how long calls may wait within a second, for connections that are in use, before another is opened.
	busyWait = 10 * time.Millisecond
	// maxIdle is how long a connection may lie idle, unless it is the last.
	maxIdle = 15 * time.Second

	// A dial can be lost too. So beside one that has taken redialAfter another begins, and
	// then others after twice as long each time.
	redialAfter = 500 * time.Millisecond
	dialTimeout = 30 * time.Second
	// refusedPause is the pause after a dial has failed beside connections that work.
	refusedPause = 250 * time.Millisecond
)

// dials is a pool's work at new connections. It is guarded by Pool.mu.
type dials struct {
	// ctx ends those that are under way, once one of them has succeeded.
	ctx      context.Context
	cancel   context.CancelFunc
	underWay int
	next     time.Time     // no dial begins sooner
	took     time.Duration // the last that succeeded
	failure  error         // of the last, unless one has succeeded since
	// tests are the silent calls that wait for a new connection. Each is told of one.
	tests map[chan<- struct{}]bool
}

// recentWaits adds up how long calls have waited for one another, for a second at a time.
type recentWaits struct {
	began time.Time
	sum   time.Duration
}

// add notes a wait that ends now.
func (w *recentWaits) add(since time.Time) {
	if w.total() == 0 {
		*w = recentWaits{began: time.Now()}
	}
	w.sum += time.Since(since)
}

func (w *recentWaits) total() time.Duration {
	if time.Since(w.began) > time.Second {
		return 0
	}
	return w.sum
}

// explain adds to a context's error why there is no connection, if that is known.
func (d *dials) explain(err error) error {
	if d.failure == nil {
		return err
	}
	return fmt.Errorf("%w: %s", err, d.failure.Error())
}

// review begins a dial if one is due, closes a connection that is not needed, and sets the
// alarm for the next time. It needs p.mu.
func (p *Pool[C]) review() {
	if p.tasks.Context().Err() != nil {
		return
	}
	if due, wanted := p.nextDial(); wanted && !time.Now().Before(due) {
		p.dial()
	}
	for len(p.idle) > 1 && !time.Now().Before(p.surplusAt()) {
		p.drop(p.idle[0])
		p.idle = p.idle[1:]
	}

	due, wanted := p.nextDial()
	if !wanted && len(p.idle) > 1 {
		due, wanted = p.surplusAt(), true
	}
	if wanted {
		p.alarm.Set(due, p.onAlarm)
	}
}

func (p *Pool[C]) onAlarm() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.review()
}

// surplusAt is when the connection that has lain idle longest is one too many. It needs p.mu.
func (p *Pool[C]) surplusAt() time.Time {
	needed := p.idle[0].answered
	// A shared one may still carry calls that began before the next was made.
	if p.config.Shared || p.crowdedAt.Before(needed) {
		needed = p.crowdedAt
	}
	return needed.Add(maxIdle)
}

// nextDial says whether another connection is wanted, and when to dial for it. It needs p.mu.
func (p *Pool[C]) nextDial() (due time.Time, wanted bool) {
	if p.config.NoNetwork && p.dials.underWay > 0 {
		return time.Time{}, false
	}
	if len(p.dials.tests) > 0 || len(p.waiting) > 0 && p.open == 0 {
		return p.dials.next, true
	}
	if len(p.waiting) == 0 {
		return time.Time{}, false
	}
	first := p.waiting[0]
	if first.priority == PriorityBackground || !p.hasRoom(first.priority) || p.open >= p.config.Max+p.config.Reserve {
		return time.Time{}, false
	}
	due = first.since.Add(busyWait - p.waits.total())
	if p.lent[PriorityBackground] == p.open {
		due = first.since.Add(idleSilence) // a sweep is no reason for a second connection
	}
	if due.Before(p.dials.next) {
		due = p.dials.next
	}
	return due, true
}

// dial begins one. It needs p.mu.
func (p *Pool[C]) dial() {
	d := &p.dials
	d.next = time.Now().Add(redialAfter << min(d.underWay, 3))
	d.underWay++
	round := d.ctx
	p.tasks.Go(func() {
		ctx, cancel := context.WithTimeout(round, dialTimeout)
		defer cancel()
		start := time.Now()
		conn, err := p.config.Dial(ctx)
		if !p.dialled(round, conn, err, time.Since(start)) && err == nil {
			p.config.Close(conn)
		}
	})
}

// dialled takes in the outcome of a dial, and reports whether the pool has kept conn.
func (p *Pool[C]) dialled(round context.Context, conn C, err error, took time.Duration) (kept bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	d := &p.dials
	if round.Err() != nil {
		return false
	}
	defer p.review()
	d.underWay--
	switch {
	case err != nil && p.open == 0 && (d.underWay == 0 || backend.IsPermanent(err)):
		d.failure, d.next = err, time.Time{}
		p.fail(err)
		return false
	case err != nil:
		// The server may have no room for more. Those who wait will share what there is, or is to come.
		d.failure, d.next = err, time.Now().Add(refusedPause)
		return false
	}

	d.cancel()
	for test := range d.tests {
		close(test)
	}
	*d = dials{took: took}
	d.ctx, d.cancel = context.WithCancel(p.tasks.Context())
	if p.config.Shared || p.open > 0 && len(p.waiting) > 0 {
		p.crowdedAt = time.Now()
	}
	p.open++
	p.waits = recentWaits{}
	p.idle = append(p.idle, &pooled[C]{conn: conn, answered: time.Now()})
	p.serve()
	return true
}
