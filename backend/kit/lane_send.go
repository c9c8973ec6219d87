package kit

import (
	"context"
	"runtime"
	"slices"
	"time"
)

const (
	defaultStall = 100 * time.Millisecond
	// minSpacing is the least time between two batches in flight, unless the second is full.
	// On a short link it pays to wait for the first, and send a larger second.
	minSpacing = 5 * time.Millisecond
	// senderIdle is how long a sender waits for more. A new one would have to grow its stack.
	senderIdle = 20 * time.Millisecond
)

// dispatch finds a sender for the queue, if that may leave. It needs l.mu.
func (l *Lane[Req, Res]) dispatch() {
	if !l.takeTurn() {
		return
	}
	select {
	case l.wakeSender <- struct{}{}:
	default:
		l.senders.Go(l.serve)
	}
}

// takeTurn reports whether the queue may leave now. If so the caller must find it a sender,
// and if not the alarm is set for it. It needs l.mu.
func (l *Lane[Req, Res]) takeTurn() bool {
	if len(l.queue) == 0 || l.pickingUp || l.ctx.Err() != nil {
		return false
	}
	if due := l.nextDeparture(); !due.IsZero() && time.Now().Before(due) {
		l.alarm.Set(due, l.onAlarm)
		return false
	}
	l.pickingUp = true
	return true
}

// nextDeparture returns the earliest time for the next batch, or zero for any. It needs l.mu.
func (l *Lane[Req, Res]) nextDeparture() (due time.Time) {
	n := len(l.inFlight)
	if n >= l.config.Depth {
		due = l.inFlight[n-l.config.Depth].sent.Add(l.config.Stall)
	}
	// On a long link, a batch that has its share of the requests gains nothing by waiting for more.
	hasShare := l.latency > minSpacing && len(l.queue)*l.config.Depth >= l.carrying
	if n == 0 || len(l.queue) >= l.config.Max || hasShare {
		return due
	}
	spacing := min(max(l.latency/time.Duration(l.config.Depth), minSpacing), l.config.Stall)
	if spaced := l.inFlight[n-1].sent.Add(spacing); spaced.After(due) {
		return spaced
	}
	return due
}

func (l *Lane[Req, Res]) onAlarm() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.dispatch()
}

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
	if l.config.Ready != nil {
		var err error
		if ctx, err = l.config.Ready(ctx); err != nil {
			l.failQueue(err)
			l.mu.Lock()
			defer l.mu.Unlock()
			l.pickingUp = false
			return l.takeTurn()
		}
	}
	l.gather()
	b := &batch{cancel: cancel}
	calls, reqs := l.fill(b)
	if len(calls) == 0 {
		return false
	}

	results, err := l.config.Send(ctx, reqs)
	if err != nil {
		results = make([]Res, len(calls))
	}
	l.mu.Lock()
	l.land(b)
	more = l.takeTurn()
	l.mu.Unlock()
	for i, c := range calls {
		c.finish(results[i], err)
	}
	return more
}

// gather lets callers that are ready to run join the queue, for as long as any do. One
// answer wakes many, and the first of them would otherwise leave alone.
func (l *Lane[Req, Res]) gather() {
	for before := 0; ; runtime.Gosched() {
		l.mu.Lock()
		queued, crowded := len(l.queue), l.crowded
		l.mu.Unlock()
		if !crowded || queued <= before || queued >= l.config.Max {
			return
		}
		before = queued
	}
}

// fill moves to b the first requests that somebody still waits for.
func (l *Lane[Req, Res]) fill(b *batch) (calls []*call[Req, Res], reqs []Req) {
	l.mu.Lock()
	defer l.mu.Unlock()
	size := min(len(l.queue), l.config.Max)
	calls, reqs = make([]*call[Req, Res], 0, size), make([]Req, 0, size)
	for len(l.queue) > 0 && len(calls) < size {
		c := l.queue[0]
		l.queue[0], l.queue = nil, l.queue[1:]
		if !c.left {
			c.batch = b
			calls, reqs = append(calls, c), append(reqs, c.req)
		}
	}
	if len(calls) > 0 {
		b.size, b.callers = len(calls), len(calls)
		l.depart(b)
	}
	l.pickingUp = false
	l.dispatch()
	return calls, reqs
}

// depart needs l.mu.
func (l *Lane[Req, Res]) depart(b *batch) {
	b.sent = time.Now()
	l.inFlight = append(l.inFlight, b)
	l.carrying += b.size
}

// land notes that b is no longer in flight. It needs l.mu.
func (l *Lane[Req, Res]) land(b *batch) {
	at := slices.Index(l.inFlight, b)
	l.inFlight = slices.Delete(l.inFlight, at, at+1)
	l.crowded = l.carrying > 1 || len(l.queue) > 0
	l.carrying -= b.size
	l.latency = time.Since(b.sent)
}
