package kit

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"
)

const (
	defaultStall = 100 * time.Millisecond
	// senderIdle is how long a sender waits for more. A new one would have to grow its stack.
	senderIdle = 20 * time.Millisecond
)

// ErrClosed is returned for a request made after Close.
var ErrClosed = errors.New("the backend is closed")

// Send carries out a batch and returns a result for each request, or an error for all.
type Send[Req, Res any] func(ctx context.Context, reqs []Req) ([]Res, error)

// LaneConfig says how a lane sends.
type LaneConfig[Req, Res any] struct {
	// Max is the most requests in one batch.
	Max int
	// Stall is how long a batch may hold up its lane, by default 100 ms. After that the next
	// one leaves beside it, so that one dead connection does not starve every later request.
	Stall time.Duration
	// Send's context ends once the batch has stalled and all its callers have left,
	// or at Close. It may ignore that: no caller waits for it.
	Send Send[Req, Res]
	// Direct, if set, sends a request that finds the lane idle, and spares it two
	// changes of goroutine. It runs in Do, with its context, and must return as soon
	// as that ends. Its calls never overlap.
	Direct Send[Req, Res]
}

// Lane sends the requests that queue up behind one in flight as one batch. There is no
// timer to wait for: a lone request leaves at once. It runs no goroutine while idle.
type Lane[Req, Res any] struct {
	config     LaneConfig[Req, Res]
	ctx        context.Context
	cancel     context.CancelFunc
	senders    sync.WaitGroup
	wakeSender chan struct{} // to a sender that is idle

	mu     sync.Mutex
	queue  []*call[Req, Res]
	gone   int    // callers that left the queue since it was last compacted
	ahead  *batch // what the queue waits for, or nil if the lane is idle
	direct bool   // a call of Direct is under way
}

type call[Req, Res any] struct {
	req    Req
	finish func(Res, error)

	// Guarded by Lane.mu.
	left  bool
	batch *batch
}

// batch is a batch, from when it is called for until it is answered. Its fields are
// guarded by Lane.mu.
type batch struct {
	cancel  context.CancelFunc
	callers int
	timer   *time.Timer // set once somebody cares whether it stalls
	stalled bool
}

// NewLane returns an idle lane.
func NewLane[Req, Res any](config LaneConfig[Req, Res]) *Lane[Req, Res] {
	ctx, cancel := context.WithCancel(context.Background())
	return &Lane[Req, Res]{config: config, ctx: ctx, cancel: cancel, wakeSender: make(chan struct{})}
}

// Do sends req and returns its result. It returns as soon as ctx ends; the
// request is then dropped if it has not left, and may take effect if it has.
func (l *Lane[Req, Res]) Do(ctx context.Context, req Req) (Res, error) {
	var none Res
	if err := ctx.Err(); err != nil {
		return none, err
	}
	if b := l.beginDirect(); b != nil {
		defer l.endDirect(b)
		results, err := l.config.Direct(ctx, []Req{req})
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
		l.leave(c)
		return none, ctx.Err()
	}
}

// Go is Do without waiting. It calls done once, which must not block.
func (l *Lane[Req, Res]) Go(ctx context.Context, req Req, done func(Res, error)) {
	c := &call[Req, Res]{req: req}
	stop := context.AfterFunc(ctx, func() {
		l.leave(c)
		done(*new(Res), ctx.Err())
	})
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
	queue := l.queue
	l.queue = nil
	l.mu.Unlock()
	for _, c := range queue {
		c.finish(*new(Res), ErrClosed)
	}
	l.senders.Wait()
}

func (l *Lane[Req, Res]) beginDirect() *batch {
	if l.config.Direct == nil {
		return nil
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.ahead != nil || l.direct || l.ctx.Err() != nil {
		return nil
	}
	l.ahead, l.direct = &batch{callers: 1}, true
	return l.ahead
}

func (l *Lane[Req, Res]) endDirect(b *batch) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.direct = false
	if l.finish(b) {
		l.dispatch()
	}
}

func (l *Lane[Req, Res]) enqueue(c *call[Req, Res]) {
	l.mu.Lock()
	if l.ctx.Err() != nil {
		l.mu.Unlock()
		c.finish(*new(Res), ErrClosed)
		return
	}
	defer l.mu.Unlock()
	l.queue = append(l.queue, c)
	if l.ahead != nil {
		l.watchForStall(l.ahead)
	} else {
		l.dispatch()
	}
}

func (l *Lane[Req, Res]) leave(c *call[Req, Res]) {
	l.mu.Lock()
	defer l.mu.Unlock()
	c.left = true
	if b := c.batch; b != nil {
		b.callers--
		if b.callers == 0 && b.stalled {
			b.cancel()
		}
		l.watchForStall(b)
		return
	}
	// Without this, a store that hangs would let the queue grow without bound.
	l.gone++
	if l.gone > len(l.queue)/2 {
		l.queue, l.gone = slices.DeleteFunc(l.queue, func(c *call[Req, Res]) bool { return c.left }), 0
	}
}
