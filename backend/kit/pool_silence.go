package kit

import (
	"context"
	"errors"
	"time"
)

const (
	// A call is silent when it has had no answer for some round trips, and at least for one of
	// these. A connection that has been idle is the more likely to be dead.
	idleSilence = 200 * time.Millisecond
	busySilence = time.Second
	// verdictsLast is how long a pool remembers that it has ended a call on a busy connection.
	verdictsLast = 30 * time.Second
)

// ErrSilent is why a pool ends a call on a connection that it has found dead.
var ErrSilent = errors.New("the connection has fallen silent, although a new one answers")

// allowedSilence returns how long a call on c may go unanswered before c is tested. On a
// connection that is busy or new, that doubles with each call that is ended, since the cause
// may be a server that takes long over these calls.
func (p *Pool[C]) allowedSilence(c *pooled[C], priority Priority) (allowed time.Duration, busy bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if time.Since(p.lastVerdict) > verdictsLast {
		p.verdicts = 0
	}
	busy = !c.used || time.Since(c.answered) < idleSilence
	allowed = idleSilence
	if busy {
		allowed = busySilence << min(p.verdicts, 4)
	}
	allowed = max(allowed, 3*min(p.latency[priority], busySilence))
	if !c.owedSince.IsZero() {
		allowed -= time.Since(c.owedSince)
	}
	return allowed, busy
}

// findsDead reports whether a new connection answers well before a call that began at start.
// If so, it drops the connections that have been idle since then.
func (p *Pool[C]) findsDead(call context.Context, start time.Time, busy bool) bool {
	call, cancel := context.WithCancel(call)
	defer cancel()
	defer context.AfterFunc(p.tasks.Context(), cancel)()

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
	case <-call.Done():
	}

	p.mu.Lock()
	delete(p.dials.tests, answered)
	// A server that has been paused answers old and new at about the same time.
	grace := idleSilence/4 + min(p.dials.took/2, busySilence)
	// The dial may have had a head start.
	grace = max(grace, min(p.dials.took, 3*busySilence)-time.Since(start))
	p.mu.Unlock()
	if !Sleep(call, grace) {
		return false
	}

	p.mu.Lock()
	defer p.mu.Unlock()
	// Calls that fall silent together count once.
	if busy && start.After(p.lastVerdict) {
		p.verdicts, p.lastVerdict = p.verdicts+1, time.Now()
	}
	p.dropIdle(start)
	return true
}
