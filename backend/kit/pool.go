package kit

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/anylock/anylock/internal/alarm"
)

// Priority says how much a call needs a connection.
type Priority int

const (
	// PriorityBackground is for sweeps and polls. They open a connection only if there is none.
	PriorityBackground Priority = iota
	// PriorityNormal calls open connections up to the pool's Max.
	PriorityNormal
	// PriorityUrgent is for what keeps a lease. Such calls go first, and may use the pool's Reserve.
	PriorityUrgent
)

// PoolConfig says how a pool makes and ends its connections.
type PoolConfig[C any] struct {
	// Max is how many connections calls that are not urgent may use at once, and Reserve how
	// many more there may be for urgent ones. To test a silent connection takes another.
	Max, Reserve int
	// Shared says that a connection carries any number of calls at once, as with HTTP/2. Then one
	// is used at a time, Max and Reserve have no bearing, and Close can come while it is in use.
	Shared bool
	// NoNetwork says that no network lies in between, so that no connection is tested for silence and no dial is lost.
	NoNetwork bool
	// Dial returns a connection on which the store has answered. Its context is no caller's.
	Dial func(ctx context.Context) (C, error)
	// Close ends a connection that is not in use. It must not wait long for the store.
	Close func(C)
}

// Pool lends connections to one server, and sees to it that they are alive.
//
// A connection is set up apart from the call that wanted it, so a caller that is in a hurry
// leaves it to the next. None is tested before use, which would cost a round trip. But if a
// call has no answer for long, the pool dials. Should the new connection answer while the
// call still does not, the store is not slow: something on the way has forgotten the old
// ones, and the pool drops them.
//
// It opens no connection until it is used, and closes idle ones but the last.
type Pool[C any] struct {
	config PoolConfig[C]
	tasks  *Tasks

	mu      sync.Mutex
	idle    []*pooled[C] // the last used comes last
	waiting []*borrower[C]
	open    int                     // idle or lent
	lent    [PriorityUrgent + 1]int // by priority
	// crowdedAt is when a further connection was last opened for a call that waited, or two were lent to more than sweeps and polls.
	crowdedAt time.Time
	waits     recentWaits
	dials     dials
	// expected is how long the next call may take, by priority, going by the last.
	expected     [PriorityUrgent + 1]time.Duration
	watched      map[*watchedCall[C]]time.Time // when each is to be tested
	alarm        alarm.Alarm                   // for the next call of review
	silenceAlarm alarm.Alarm                   // for the first of watched
}

type pooled[C any] struct {
	conn     C
	answered time.Time // when the store last did on it
	// owedSince is when the first call that was left unanswered began, or zero.
	owedSince time.Time
}

// borrower is a call that waits for a connection.
type borrower[C any] struct {
	priority Priority
	since    time.Time
	done     chan struct{} // closed once conn or err is set
	conn     *pooled[C]
	err      error
}

// NewPool returns a pool with no connection.
func NewPool[C any](config PoolConfig[C]) *Pool[C] {
	p := &Pool[C]{config: config, tasks: NewTasks(), watched: map[*watchedCall[C]]time.Time{}}
	p.dials.ctx, p.dials.cancel = context.WithCancel(p.tasks.Context())
	return p
}

// Use lends a connection to f, which reports whether that is fit for more. It must return soon
// after its context ends: with ctx, or with the cause [ErrSilent].
//
// Use returns an error only if it could not call f, and that matches [ErrNotSent].
func (p *Pool[C]) Use(ctx context.Context, priority Priority, f func(context.Context, C) (fit bool)) error {
	c, err := p.borrow(ctx, priority)
	if err != nil {
		return NotSent(err)
	}
	use, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	start := time.Now()
	call := &watchedCall[C]{conn: c, ctx: use, cancel: cancel, start: start}
	p.watch(call, priority)
	fit := f(context.WithValue(use, callKey{}, call), c.conn)

	p.mu.Lock()
	defer p.mu.Unlock()
	delete(p.watched, call)
	if errors.Is(context.Cause(use), ErrSilent) {
		p.expected[priority] = min(2*time.Since(start), maxSilence)
	}
	switch {
	case fit && use.Err() == nil:
		c.answered, c.owedSince = time.Now(), time.Time{}
		p.expected[priority] = 3 * min(cmp.Or(call.heard, c.answered).Sub(start), busySilence)
	case fit && c.owedSince.IsZero():
		c.owedSince = start
	case !fit && ctx.Err() == nil:
		// What has broken or silenced this one has likely done so to the others.
		p.dropIdle(start)
	}
	p.giveBack(c, priority, fit)
	return nil
}

// held is a connection that Hold has borrowed.
type held[C any] struct {
	conn *pooled[C]
	// take reports, once at most, that it has not been given back and never will be.
	take func() bool
}

// Hold waits for a connection, and keeps it until ctx ends. The first call of Use with the
// context that it returns gets that connection, and must have the same priority.
// It is for [LaneConfig.Ready].
func (p *Pool[C]) Hold(ctx context.Context, priority Priority) (context.Context, error) {
	c, err := p.borrow(ctx, priority)
	if err != nil {
		return nil, NotSent(err)
	}
	stop := context.AfterFunc(ctx, func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.giveBack(c, priority, true)
	})
	return context.WithValue(ctx, p, &held[C]{conn: c, take: stop}), nil
}

// Close fails the calls that wait, and closes each connection once it is not in use.
func (p *Pool[C]) Close() {
	p.tasks.Cancel()
	p.mu.Lock()
	p.fail(ErrClosed)
	idle := p.idle
	p.idle = nil
	p.alarm.Stop()
	p.silenceAlarm.Stop()
	p.mu.Unlock()
	for _, c := range idle {
		p.config.Close(c.conn)
	}
	p.tasks.Stop()
}

func (p *Pool[C]) borrow(ctx context.Context, priority Priority) (*pooled[C], error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	if h, ok := ctx.Value(p).(*held[C]); ok && h.take() {
		return h.conn, nil
	}
	p.mu.Lock()
	if p.tasks.Context().Err() != nil {
		p.mu.Unlock()
		return nil, ErrClosed
	}
	if len(p.idle) > 0 && p.hasRoom(priority) {
		defer p.mu.Unlock()
		return p.lend(priority), nil
	}
	b := &borrower[C]{priority: priority, since: time.Now(), done: make(chan struct{})}
	p.waiting = append(p.waiting, b)
	slices.SortStableFunc(p.waiting, func(x, y *borrower[C]) int { return cmp.Compare(y.priority, x.priority) })
	p.review()
	p.mu.Unlock()

	select {
	case <-b.done:
		return b.conn, b.err
	case <-ctx.Done():
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if b.conn != nil {
		p.giveBack(b.conn, priority, true)
	}
	p.waiting = slices.DeleteFunc(p.waiting, func(other *borrower[C]) bool { return other == b })
	return nil, p.dials.explain(ctx.Err())
}

// The rest of this file needs p.mu.

func (p *Pool[C]) hasRoom(priority Priority) bool {
	return p.config.Shared || priority == PriorityUrgent || p.lent[PriorityBackground]+p.lent[PriorityNormal] < p.config.Max
}

func (p *Pool[C]) lend(priority Priority) *pooled[C] {
	last := len(p.idle) - 1
	c := p.idle[last]
	if p.config.Shared {
		return c // which stays among the idle
	}
	p.idle = slices.Delete(p.idle, last, last+1)
	p.lent[priority]++
	if priority != PriorityBackground && p.lent[PriorityNormal]+p.lent[PriorityUrgent] > 1 {
		p.crowdedAt = time.Now()
	}
	return c
}

func (p *Pool[C]) giveBack(c *pooled[C], priority Priority, fit bool) {
	if p.config.Shared {
		return
	}
	p.lent[priority]--
	if priority != PriorityBackground && len(p.waiting) > 0 && p.waiting[0].priority != PriorityBackground {
		p.waits.add(p.waiting[0].since)
	}
	if fit && p.tasks.Context().Err() == nil {
		p.idle = append(p.idle, c)
	} else {
		p.drop(c)
	}
	p.serve()
}

// serve lends the idle connections to those who wait.
func (p *Pool[C]) serve() {
	for len(p.waiting) > 0 && len(p.idle) > 0 && p.hasRoom(p.waiting[0].priority) {
		b := p.waiting[0]
		p.waiting = slices.Delete(p.waiting, 0, 1)
		b.conn = p.lend(b.priority)
		close(b.done)
	}
	if len(p.waiting) > 0 || len(p.idle) > 1 {
		p.review()
	}
}

func (p *Pool[C]) fail(err error) {
	for _, b := range p.waiting {
		b.err = err
		close(b.done)
	}
	p.waiting = nil
}

func (p *Pool[C]) drop(c *pooled[C]) {
	p.open--
	go p.config.Close(c.conn)
}

// dropIdle drops the idle connections on which the store has not answered since t.
func (p *Pool[C]) dropIdle(t time.Time) {
	p.idle = slices.DeleteFunc(p.idle, func(c *pooled[C]) bool {
		old := c.answered.Before(t)
		if old {
			p.drop(c)
		}
		return old
	})
}
