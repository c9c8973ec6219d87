package kit

import (
	"cmp"
	"context"
	"slices"
	"time"
)

// dispatch finds a sender for the queue of an idle lane. It needs l.mu.
func (l *Lane[Req, Res]) dispatch() {
	if len(l.queue) == 0 {
		return
	}
	l.ahead = pickingUp
	select {
	case l.wakeSender <- struct{}{}:
	default:
		l.senders.Go(l.serve)
	}
}

// pickingUp is what the queue waits for while a sender is on its way to it.
var pickingUp = new(batch)

func (l *Lane[Req, Res]) serve() {
	for {
		for l.sendNext() {
		}
		select {
		case <-l.wakeSender:
		case <-time.After(senderIdle):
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
	b := &batch{cancel: cancel}
	calls, reqs := l.fill(b)

	var results []Res
	var err error
	if len(calls) > 0 {
		results, err = l.config.Send(ctx, reqs)
	}
	if err != nil {
		results = make([]Res, len(calls))
	}

	l.mu.Lock()
	more = l.finish(b) && len(l.queue) > 0
	if more {
		l.ahead = pickingUp
	}
	l.mu.Unlock()
	for i, c := range calls {
		c.finish(results[i], err)
	}
	return more
}

// fill moves the front of the queue to b.
func (l *Lane[Req, Res]) fill(b *batch) ([]*call[Req, Res], []Req) {
	l.mu.Lock()
	defer l.mu.Unlock()
	n := min(len(l.queue), l.config.Max)
	calls := slices.DeleteFunc(slices.Clone(l.queue[:n]), func(c *call[Req, Res]) bool { return c.left })
	clear(l.queue[:n])
	l.queue, l.ahead, b.callers = l.queue[n:], b, len(calls)
	if len(l.queue) > 0 {
		l.watchForStall(b)
	}
	reqs := make([]Req, len(calls))
	for i, c := range calls {
		c.batch, reqs[i] = b, c.req
	}
	return calls, reqs
}

// finish ends b, and reports whether the queue was waiting for it. It needs l.mu.
func (l *Lane[Req, Res]) finish(b *batch) bool {
	if b.timer != nil {
		b.timer.Stop()
	}
	if l.ahead != b {
		return false
	}
	l.ahead = nil
	return true
}

// watchForStall lets the queue overtake b if that stalls. It needs l.mu.
func (l *Lane[Req, Res]) watchForStall(b *batch) {
	if l.ahead != b || b == pickingUp || b.timer != nil {
		return
	}
	b.timer = time.AfterFunc(cmp.Or(l.config.Stall, defaultStall), func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		b.stalled = l.finish(b)
		if !b.stalled {
			return
		}
		if b.callers == 0 {
			b.cancel()
		}
		l.dispatch()
	})
}
