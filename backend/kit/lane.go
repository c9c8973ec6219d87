package kit

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	"github.com/anylock/anylock/internal/alarm"
)

// LaneConfig says how a lane sends.
type LaneConfig[Req, Res any] struct {
	// Max is the most requests in one batch.
	Max int
	// Depth is how many batches may be in flight, by default one. More keep a long link
	// busy: a full batch then leaves at once, and others evenly over a round trip.
	Depth int
	// Stall is how long a batch counts as in flight, by default 100 ms. So one that hangs
	// does not starve every later request.
	Stall time.Duration
	// Linger is how long a batch goes on after it was sent if all its callers leave, by default
	// Stall. Make it some seconds if ending Send's context costs a connection.
	Linger time.Duration
	// Ready, if set, returns once there is a connection, and is called before a batch is
	// filled. So a request that is given up on meanwhile is known not to have been sent.
	// It is given the batch's context, and returns the one for Send. Its error fails every
	// request that is queued.
	Ready func(ctx context.Context) (context.Context, error)
	// Send carries out a batch, and returns a result for each request or an error for all.
	// Its context ends once the batch has lingered and all its callers have left,
	// or at Close. It may ignore that: no caller waits for it.
	Send func(ctx context.Context, reqs []Req) ([]Res, error)
	// Direct, if set, sends a request that finds the lane quiet and the store near, and spares
	// it two changes of goroutine. It runs in Do, with its context, and must return as soon
	// as that ends. Its calls never overlap, and Ready does not come before them.
	Direct func(ctx context.Context, reqs []Req) ([]Res, error)
}

// Lane sends the requests that queue up behind those in flight as one batch. There is no
// timer to wait for: a lone request leaves at once. It runs no goroutine while idle.
type Lane[Req, Res any] struct {
	config     LaneConfig[Req, Res]
	ctx        context.Context
	cancel     context.CancelFunc
	senders    sync.WaitGroup
	wakeSender chan struct{} // to a sender that is idle

	mu        sync.Mutex
	queue     []*call[Req, Res]
	gone      int           // callers that left the queue since it was last compacted
	inFlight  []*batch      // oldest first
	carrying  int           // requests, in those
	latency   time.Duration // of the last batch to end
	crowded   bool          // the last batch to end was not a lone request
	pickingUp bool          // a sender is on its way to the queue
	direct    bool          // a call of Direct is under way
	alarm     alarm.Alarm   // for when the queue may leave
}

type call[Req, Res any] struct {
	req    Req
	finish func(Res, error)

	// Guarded by Lane.mu.
	left  bool
	batch *batch
}

// batch is a batch that has left.
type batch struct {
	sent    time.Time
	size    int
	cancel  context.CancelFunc
	callers int // guarded by Lane.mu
}

// NewLane returns an idle lane.
func NewLane[Req, Res any](config LaneConfig[Req, Res]) *Lane[Req, Res] {
	config.Depth, config.Stall = cmp.Or(config.Depth, 1), cmp.Or(config.Stall, defaultStall)
	config.Linger = cmp.Or(config.Linger, config.Stall)
	ctx, cancel := context.WithCancel(context.Background())
	return &Lane[Req, Res]{config: config, ctx: ctx, cancel: cancel, wakeSender: make(chan struct{})}
}

// Do sends req and returns its result. It returns as soon as ctx ends. A request that has
// not left by then is dropped, and its error matches [ErrNotSent]. Any other may take effect.
func (l *Lane[Req, Res]) Do(ctx context.Context, req Req) (Res, error) {
	var none Res
	if err := ctx.Err(); err != nil {
		return none, NotSent(err)
	}
	if b := l.beginDirect(); b != nil {
		results, err := l.config.Direct(ctx, []Req{req})
		l.endDirect(b)
		if err != nil {
			return none, err
		}
		return results[0], nil
	}

	type outcome struct {
		res Res
		err error
	}
	var got outcome
	done := make(chan struct{})
	c := &call[Req, Res]{req: req, finish: func(res Res, err error) {
		got = outcome{res, err}
		close(done)
	}}
	l.enqueue(c)
	select {
	case <-done:
		return got.res, got.err
	case <-ctx.Done():
		return none, l.leave(c, ctx.Err())
	}
}

// Go is Do without waiting. It calls done once, which must not block.
func (l *Lane[Req, Res]) Go(ctx context.Context, req Req, done func(Res, error)) {
	c := &call[Req, Res]{req: req}
	stop := context.AfterFunc(ctx, func() { done(*new(Res), l.leave(c, ctx.Err())) })
	c.finish = func(res Res, err error) {
		if stop() {
			done(res, err)
		}
	}
	if ctx.Err() == nil {
		l.enqueue(c)
	}
}

// Close fails the queued requests, cancels those in flight and waits for Send to
// return. If Send ignores its context, close its connections first.
func (l *Lane[Req, Res]) Close() {
	l.mu.Lock()
	l.cancel()
	l.mu.Unlock()
	l.failQueue(ErrClosed)
	l.senders.Wait()
}

func (l *Lane[Req, Res]) failQueue(err error) {
	l.mu.Lock()
	queue := l.queue
	l.queue, l.gone = nil, 0
	l.mu.Unlock()
	for _, c := range queue {
		c.finish(*new(Res), NotSent(err))
	}
}

func (l *Lane[Req, Res]) beginDirect() *batch {
	if l.config.Direct == nil {
		return nil
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.inFlight) > 0 || len(l.queue) > 0 || l.direct || l.crowded || l.latency > minSpacing || l.ctx.Err() != nil {
		return nil
	}
	b := &batch{size: 1}
	l.depart(b)
	l.direct = true
	return b
}

func (l *Lane[Req, Res]) endDirect(b *batch) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.direct = false
	l.land(b)
	l.dispatch()
}

func (l *Lane[Req, Res]) enqueue(c *call[Req, Res]) {
	l.mu.Lock()
	if l.ctx.Err() != nil {
		l.mu.Unlock()
		c.finish(*new(Res), NotSent(ErrClosed))
		return
	}
	defer l.mu.Unlock()
	l.queue = append(l.queue, c)
	l.dispatch()
}

// leave notes that a caller has given up because of err, and returns the error for it.
func (l *Lane[Req, Res]) leave(c *call[Req, Res], err error) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	c.left = true
	if b := c.batch; b != nil {
		b.callers--
		if b.callers == 0 {
			time.AfterFunc(l.config.Linger-time.Since(b.sent), b.cancel)
		}
		return err
	}
	// Without this, a store that hangs would let the queue grow without bound.
	l.gone++
	if l.gone > len(l.queue)/2 {
		l.queue, l.gone = slices.DeleteFunc(l.queue, hasLeft), 0
	}
	return NotSent(err)
}

func hasLeft[Req, Res any](c *call[Req, Res]) bool { return c.left }
