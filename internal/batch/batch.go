// Package batch sends requests that queue up behind one in flight as one. There
// is no timer to wait for: a lone request leaves at once.
package batch

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"
)

const (
	// stall is how long a batch may hold up its lane. After that the next one leaves
	// beside it, so that one dead connection does not starve every later request.
	stall = 100 * time.Millisecond
	// rest is how long a sender waits for more. A new one would have to grow its stack.
	rest = 20 * time.Millisecond
)

// ErrClosed is returned for a request made after Close.
var ErrClosed = errors.New("the backend is closed")

// Send carries out a batch and returns a result for each request, or an error for all.
type Send[Req, Res any] func(ctx context.Context, reqs []Req) ([]Res, error)

// Config says how a lane sends.
type Config[Req, Res any] struct {
	// Max is the most requests in one batch.
	Max int
	// Send's context ends once the batch has stalled and all its callers have left,
	// or at Close. It may ignore that: no caller waits for it.
	Send Send[Req, Res]
	// Direct, if set, sends a request that finds the lane idle, and spares it two
	// changes of goroutine. It runs in Do, with its context, and must return as soon
	// as that ends. Its calls never overlap.
	Direct Send[Req, Res]
}

// Lane is a queue of requests. It runs no goroutine while idle.
type Lane[Req, Res any] struct {
	config  Config[Req, Res]
	ctx     context.Context
	cancel  context.CancelFunc
	senders sync.WaitGroup
	rouse   chan struct{} // to a sender that rests

	mu     sync.Mutex
	queue  []*call[Req, Res]
	gone   int     // callers that left the queue since it was last compacted
	ahead  *flight // what the queue waits for, or nil if the lane is idle
	direct bool    // a call of Direct is under way
}

type call[Req, Res any] struct {
	req    Req
	finish func(Res, error)

	// Guarded by Lane.mu.
	left   bool
	flight *flight
}

// flight is a batch, from when it is called for until it lands. Its fields are
// guarded by Lane.mu.
type flight struct {
	cancel  context.CancelFunc
	callers int
	timer   *time.Timer // set once somebody cares whether it stalls
	stalled bool
}

// New returns an idle lane.
func New[Req, Res any](config Config[Req, Res]) *Lane[Req, Res] {
	ctx, cancel := context.WithCancel(context.Background())
	return &Lane[Req, Res]{config: config, ctx: ctx, cancel: cancel, rouse: make(chan struct{})}
}

// Do sends req and returns its result. It returns as soon as ctx ends; the
// request is then dropped if it has not left, and may take effect if it has.
func (l *Lane[Req, Res]) Do(ctx context.Context, req Req) (Res, error) {
	var none Res
	if err := ctx.Err(); err != nil {
		return none, err
	}
	if f := l.beginDirect(); f != nil {
		defer l.endDirect(f)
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

func (l *Lane[Req, Res]) beginDirect() *flight {
	if l.config.Direct == nil {
		return nil
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.ahead != nil || l.direct || l.ctx.Err() != nil {
		return nil
	}
	l.ahead, l.direct = &flight{callers: 1}, true
	return l.ahead
}

func (l *Lane[Req, Res]) endDirect(f *flight) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.direct = false; l.land(f) {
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
	if l.queue = append(l.queue, c); l.ahead != nil {
		l.watch(l.ahead)
	} else {
		l.dispatch()
	}
}

func (l *Lane[Req, Res]) leave(c *call[Req, Res]) {
	l.mu.Lock()
	defer l.mu.Unlock()
	c.left = true
	if f := c.flight; f != nil {
		if f.callers--; f.callers == 0 && f.stalled {
			f.cancel()
		}
		l.watch(f)
		return
	}
	// Without this, a store that hangs would let the queue grow without bound.
	if l.gone++; l.gone > len(l.queue)/2 {
		l.queue, l.gone = slices.DeleteFunc(l.queue, func(c *call[Req, Res]) bool { return c.left }), 0
	}
}
