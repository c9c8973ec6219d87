package kit

import (
	"cmp"
	"context"
	"errors"
	"time"
)

const (
	// A call is silent when it has had no answer for some round trips, and at least for one of
	// these. A connection that has been idle is the more likely to be dead.
	idleSilence = 200 * time.Millisecond
	busySilence = time.Second
	// After a call has been ended, the next gets twice as long, up to maxSilence. The cause
	// may be a server that takes long over these calls.
	maxSilence = 16 * time.Second
)

// ErrSilent is why a pool ends a call on a connection that it has found dead.
var ErrSilent = errors.New("the connection has fallen silent, although a new one answers")

// watchedCall is a call that is under way. A timer for each would wake a thread at each call.
type watchedCall[C any] struct {
	conn   *pooled[C]
	ctx    context.Context
	cancel context.CancelCauseFunc
	start  time.Time

	// Guarded by Pool.mu.
	heard    time.Time          // when Expect was first called
	stopTest context.CancelFunc // set once the connection is being tested
}

// callKey is the key of a call's watchedCall in its context.
type callKey struct{}

// watch has the connection tested if the call goes unanswered for long.
func (p *Pool[C]) watch(call *watchedCall[C], priority Priority) {
	if p.config.NoNetwork {
		return
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	c, allowed := call.conn, idleSilence
	if call.start.Sub(c.answered) < idleSilence {
		allowed = busySilence
	}
	due := cmp.Or(c.owedSince, call.start).Add(max(allowed, p.expected[priority]))
	p.watched[call] = due
	p.silenceAlarm.Set(due, p.testSilent)
}

// Expect tells the pool that the store has begun to answer a call, and may hold the rest back
// for d, as for its replicas. That time does not count as silence. Only the function that
// [Pool.Use] runs may call it, with its context.
func (p *Pool[C]) Expect(ctx context.Context, d time.Duration) {
	call := ctx.Value(callKey{}).(*watchedCall[C])
	p.mu.Lock()
	defer p.mu.Unlock()
	call.heard = cmp.Or(call.heard, time.Now())
	if call.stopTest != nil {
		call.stopTest()
	}
	if due := time.Now().Add(d + busySilence); due.After(p.watched[call]) && !p.config.NoNetwork {
		p.watched[call] = due
		p.silenceAlarm.Set(due, p.testSilent)
	}
}

// testSilent ends the calls whose connections have been silent for long and are found dead.
func (p *Pool[C]) testSilent() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for call, due := range p.watched {
		// A shared connection that answers other calls is alive, however long this one takes.
		if quietAt := call.conn.answered.Add(busySilence); call.conn.answered.After(call.start) && quietAt.After(due) {
			due = quietAt
		}
		if time.Now().Before(due) {
			p.silenceAlarm.Set(due, p.testSilent)
			continue
		}
		delete(p.watched, call)
		test, stop := context.WithCancel(call.ctx)
		call.stopTest = stop
		p.tasks.Go(func() {
			defer context.AfterFunc(p.tasks.Context(), stop)()
			if p.findsDead(test, call.start) {
				call.cancel(ErrSilent)
			}
		})
	}
}

// findsDead reports whether a new connection answers well before a call that began at start.
// If so, it drops the connections that have been idle since then.
func (p *Pool[C]) findsDead(test context.Context, start time.Time) bool {
	answered := make(chan struct{})
	p.mu.Lock()
	if p.dials.tests == nil {
		p.dials.tests = map[chan<- struct{}]bool{}
	}
	p.dials.tests[answered] = true
	p.review()
	p.mu.Unlock()
	select {
	case <-answered:
	case <-test.Done():
	}

	p.mu.Lock()
	delete(p.dials.tests, answered)
	// A server that has been paused answers old and new at about the same time.
	grace := idleSilence/4 + min(p.dials.took/2, busySilence)
	// The dial may have had a head start.
	grace = max(grace, min(p.dials.took, 3*busySilence)-time.Since(start))
	p.mu.Unlock()
	if !Sleep(test, grace) {
		return false
	}

	p.mu.Lock()
	defer p.mu.Unlock()
	p.dropIdle(start)
	return true
}
