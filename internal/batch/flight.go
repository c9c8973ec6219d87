package batch

import (
	"context"
	"slices"
	"time"
)

// dispatch finds a sender for the queue of an idle lane. It needs l.mu.
func (l *Lane[Req, Res]) dispatch() {
	if len(l.queue) == 0 {
		return
	}
	l.ahead = boarding
	select {
	case l.rouse <- struct{}{}:
	default:
		l.senders.Go(l.serve)
	}
}

// boarding is what the queue waits for while a sender is on its way to it.
var boarding = new(flight)

func (l *Lane[Req, Res]) serve() {
	for {
		for l.sendNext() {
		}
		select {
		case <-l.rouse:
		case <-time.After(rest):
			return
		case <-l.ctx.Done():
			return
		}
	}
}

// sendNext sends one batch, and reports whether this sender is to send another.
func (l *Lane[Req, Res]) sendNext() (more bool) {
	ctx, cancel := context.WithCancel(l.ctx)
	defer cancel()
	f := &flight{cancel: cancel}
	calls, reqs := l.board(f)

	var results []Res
	var err error
	if len(calls) > 0 {
		results, err = l.config.Send(ctx, reqs)
	}
	if err != nil {
		results = make([]Res, len(calls))
	}

	l.mu.Lock()
	if more = l.land(f) && len(l.queue) > 0; more {
		l.ahead = boarding
	}
	l.mu.Unlock()
	for i, c := range calls {
		c.finish(results[i], err)
	}
	return more
}

// board moves the front of the queue to f.
func (l *Lane[Req, Res]) board(f *flight) ([]*call[Req, Res], []Req) {
	l.mu.Lock()
	defer l.mu.Unlock()
	n := min(len(l.queue), l.config.Max)
	calls := slices.DeleteFunc(slices.Clone(l.queue[:n]), func(c *call[Req, Res]) bool { return c.left })
	clear(l.queue[:n])
	l.queue, l.ahead, f.callers = l.queue[n:], f, len(calls)
	if len(l.queue) > 0 {
		l.watch(f)
	}
	reqs := make([]Req, len(calls))
	for i, c := range calls {
		c.flight, reqs[i] = f, c.req
	}
	return calls, reqs
}

// land ends f, and reports whether the queue was waiting for it. It needs l.mu.
func (l *Lane[Req, Res]) land(f *flight) bool {
	if f.timer != nil {
		f.timer.Stop()
	}
	if l.ahead != f {
		return false
	}
	l.ahead = nil
	return true
}

// watch lets the queue overtake f if that stalls. It needs l.mu.
func (l *Lane[Req, Res]) watch(f *flight) {
	if l.ahead != f || f == boarding || f.timer != nil {
		return
	}
	f.timer = time.AfterFunc(stall, func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		if f.stalled = l.land(f); !f.stalled {
			return
		}
		if f.callers == 0 {
			f.cancel()
		}
		l.dispatch()
	})
}
