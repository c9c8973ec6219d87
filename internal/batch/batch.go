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

// stall is how long a batch may hold up its lane. After that the next one leaves
// beside it, so that one dead connection does not starve every later request.
const stall = 100 * time.Millisecond

// ErrClosed is returned for a request made after Close.
var ErrClosed = errors.New("the backend is closed")

// Config says how a lane sends.
type Config[Req, Res any] struct {
	// Max is the most requests in one batch.
	Max int
	// Apart, if set, keeps two requests with the same non-empty result out of one
	// batch. They leave in order.
	Apart func(Req) string
	// Send carries out a batch and returns a result for each request, or an error
	// for all. Its context ends once the batch has stalled and all its callers have
	// left, or at Close. It may ignore that: no caller waits for it.
	Send func(ctx context.Context, reqs []Req) ([]Res, error)
}

// Lane is a queue of requests. It runs no goroutine while idle.
type Lane[Req, Res any] struct {
	config  Config[Req, Res]
	ctx     context.Context
	cancel  context.CancelFunc
	senders sync.WaitGroup

	mu     sync.Mutex
	queue  []*call[Req, Res]
	gone   int  // callers that left the queue since it was last compacted
	manned bool // a sender will come back for the queue
}

type call[Req, Res any] struct {
	req  Req
	res  Res
	err  error
	done chan struct{}

	// Guarded by Lane.mu.
	left   bool
	flight *flight
}

// flight is a batch on its way. Its fields are guarded by Lane.mu.
type flight struct {
	cancel          context.CancelFunc
	callers         int
	stalled, landed bool
}

// New returns an idle lane.
func New[Req, Res any](config Config[Req, Res]) *Lane[Req, Res] {
	ctx, cancel := context.WithCancel(context.Background())
	return &Lane[Req, Res]{config: config, ctx: ctx, cancel: cancel}
}

// Do sends req and returns its result. It returns as soon as ctx ends; the
// request is then dropped if it has not left, and may take effect if it has.
func (l *Lane[Req, Res]) Do(ctx context.Context, req Req) (Res, error) {
	var none Res
	if err := ctx.Err(); err != nil {
		return none, err
	}
	c := &call[Req, Res]{req: req, done: make(chan struct{})}

	l.mu.Lock()
	if l.ctx.Err() != nil {
		l.mu.Unlock()
		return none, ErrClosed
	}
	l.queue = append(l.queue, c)
	l.man()
	l.mu.Unlock()

	select {
	case <-c.done:
		return c.res, c.err
	case <-ctx.Done():
		l.leave(c)
		return none, ctx.Err()
	}
}

// Close fails the queued requests, cancels those in flight and waits for Send to
// return. If Send ignores its context, close its connections first.
func (l *Lane[Req, Res]) Close() {
	l.mu.Lock()
	l.cancel()
	for _, c := range l.queue {
		c.err = ErrClosed
		close(c.done)
	}
	l.queue = nil
	l.mu.Unlock()
	l.senders.Wait()
}

func (l *Lane[Req, Res]) man() {
	if !l.manned && len(l.queue) > 0 {
		l.manned = true
		l.senders.Go(func() {
			for l.sendNext() {
			}
		})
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
		return
	}
	// Without this, a store that hangs would let the queue grow without bound.
	if l.gone++; l.gone > len(l.queue)/2 {
		l.queue, l.gone = slices.DeleteFunc(l.queue, func(c *call[Req, Res]) bool { return c.left }), 0
	}
}

// sendNext sends one batch and reports whether this sender still mans the lane.
func (l *Lane[Req, Res]) sendNext() bool {
	l.mu.Lock()
	calls := l.take()
	if len(calls) == 0 {
		l.manned = len(l.queue) > 0
		defer l.mu.Unlock()
		return l.manned
	}
	ctx, cancel := context.WithCancel(l.ctx)
	defer cancel()
	f := &flight{cancel: cancel, callers: len(calls)}
	reqs := make([]Req, len(calls))
	for i, c := range calls {
		c.flight, reqs[i] = f, c.req
	}
	l.mu.Unlock()

	timer := time.AfterFunc(stall, func() { l.overtake(f) })
	results, err := l.config.Send(ctx, reqs)
	timer.Stop()
	for i, c := range calls {
		if c.err = err; err == nil {
			c.res = results[i]
		}
		close(c.done)
	}

	l.mu.Lock()
	defer l.mu.Unlock()
	f.landed = true
	return !f.stalled
}

// overtake hands the lane of a stalled flight to a new sender.
func (l *Lane[Req, Res]) overtake(f *flight) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if f.landed {
		return
	}
	f.stalled = true
	if f.callers == 0 {
		f.cancel()
	}
	l.manned = false
	l.man()
}

// take removes the next batch from the queue. It looks at a window of bounded
// size, so that a long run of requests that must stay apart costs linear time.
func (l *Lane[Req, Res]) take() []*call[Req, Res] {
	window := l.queue[:min(len(l.queue), l.config.Max)]
	var taken, kept []*call[Req, Res]
	seen := map[string]bool{}
	for _, c := range window {
		if c.left {
			continue
		}
		if l.config.Apart != nil && len(window) > 1 {
			key := l.config.Apart(c.req)
			if seen[key] {
				kept = append(kept, c)
				continue
			}
			seen[key] = key != ""
		}
		taken = append(taken, c)
	}
	removed := len(window) - len(kept)
	clear(window[:removed])
	copy(window[removed:], kept)
	l.queue = l.queue[removed:]
	return taken
}
