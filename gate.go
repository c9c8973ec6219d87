package anylock

import (
	"container/list"
	"fmt"
	"sync"
	"time"

	"github.com/anylock/anylock/internal/alarm"
)

var errOverloaded = fmt.Errorf("%w: it is overloaded or stalled, and has yet to answer this client's earlier calls", ErrUnavailable)

const (
	// stuckAfter is the least time after which a request no longer counts as in flight.
	// Otherwise one frozen shard or locked row would shut out every other name.
	stuckAfter = 500 * time.Millisecond
	// sheddingLasts is how long after a refusal the gate takes the overload to go on.
	sheddingLasts = 100 * time.Millisecond
)

// gate keeps a client from asking its store for more new claims than that can answer in time.
// Let in together, they would all run out of time half-way, and hold up the renewals too.
//
// Requests take turns: a window of them is in flight, and the rest queue in order of arrival.
// A call that would not get its turn in time is refused, and has cost the store nothing.
// Renewals and releases need no turn.
type gate struct {
	mu       sync.Mutex
	window   window
	inFlight list.List   // of *turn, oldest first
	queue    list.List   // likewise
	alarm    alarm.Alarm // while there is a queue, for when the oldest in flight is stuck

	answeredAt time.Time     // when the store last answered
	latency    time.Duration // of that answer
	refusedAt  time.Time
	// shedsUpTo is about the longest maxQueueTime that the present overload is too much for.
	shedsUpTo time.Duration
}

// turn is one request's passage through the gate. Its fields are guarded by gate.mu.
type turn struct {
	since    time.Time     // when it joined the queue, and later when it was let in
	admitted chan struct{} // closed when it is let in; nil if it never queued
	crowd    int           // how many were in flight with it; zero until it is let in
	element  *list.Element
}

// enter returns a turn, or nil if the call is refused. Unless the turn's admitted is nil,
// the caller must wait for that, or call giveUp. After the request, it calls leave.
func (g *gate) enter(maxQueueTime time.Duration) *turn {
	g.mu.Lock()
	defer g.mu.Unlock()
	now := time.Now()
	g.admitQueue(now)
	t := &turn{since: now}
	switch {
	case g.inFlight.Len() < g.window.size:
		g.admit(t, now)
	case g.refuses(maxQueueTime, now):
		return nil
	default:
		t.admitted, t.element = make(chan struct{}), g.queue.PushBack(t)
		g.admitQueue(now) // which sets the timer
	}
	return t
}

// refuses reports whether a call should not even join the queue. A burst may queue for as long
// as it can wait. But in a lasting overload, a long queue would only make every call slow.
func (g *gate) refuses(maxQueueTime time.Duration, now time.Time) bool {
	if g.queue.Len() == 0 {
		return false
	}
	tooLate := now.Sub(first(&g.queue).since) > maxQueueTime/2
	shedding := now.Sub(g.refusedAt) < sheddingLasts && maxQueueTime/2 <= g.shedsUpTo
	switch {
	case tooLate && !shedding:
		g.shedsUpTo = maxQueueTime
	case !tooLate && (!shedding || g.queue.Len() < g.window.size/4):
		return false
	}
	g.refusedAt = now
	return true
}

// giveUp takes a turn out of the gate, before its request is sent.
func (g *gate) giveUp(t *turn) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.queue.Remove(t.element)
	g.inFlight.Remove(t.element)
	g.admitQueue(time.Now())
}

// leave ends a turn. answered says whether the store did, and target is the longest
// answer that would have suited the call.
func (g *gate) leave(t *turn, answered bool, target time.Duration) {
	g.mu.Lock()
	defer g.mu.Unlock()
	now := time.Now()
	if answered {
		g.answeredAt, g.latency = now, now.Sub(t.since)
	}
	g.window.record(sample{sent: t.since, latency: now.Sub(t.since), crowd: t.crowd, answered: answered, target: target})
	g.inFlight.Remove(t.element)
	g.admitQueue(now)
}

// noteRelease takes in how long a release took. Each grant leads to one, so they are part of the load.
func (g *gate) noteRelease(latency time.Duration) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.window.count(latency)
}

func (g *gate) lastAnswer() time.Time {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.answeredAt
}

// admitQueue lets in as many as there is room for. It needs g.mu.
func (g *gate) admitQueue(now time.Time) {
	stuck := max(stuckAfter, 2*g.latency)
	for g.inFlight.Len() > 0 && now.Sub(first(&g.inFlight).since) >= stuck {
		g.inFlight.Remove(g.inFlight.Front())
	}
	for g.queue.Len() > 0 && g.inFlight.Len() < g.window.size {
		t := first(&g.queue)
		g.queue.Remove(t.element)
		g.admit(t, now)
		close(t.admitted)
	}
	if g.queue.Len() == 0 {
		return
	}
	due := first(&g.inFlight).since.Add(stuck)
	g.alarm.Set(due, func() {
		g.mu.Lock()
		defer g.mu.Unlock()
		g.admitQueue(time.Now())
	})
}

func (g *gate) admit(t *turn, now time.Time) {
	t.since, t.element = now, g.inFlight.PushBack(t)
	t.crowd = g.inFlight.Len()
}

func first(turns *list.List) *turn { return turns.Front().Value.(*turn) }
