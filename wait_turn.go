package anylock

import (
	"errors"
	"math"
	"time"

	"github.com/anylock/anylock/backend"
)

const forever time.Duration = math.MaxInt64

// inTurn sends a request for a new claim once the client's gate lets it.
func (w *waiter) inTurn(send func() (status, error)) (got status, err error) {
	gate, left := &w.cl.client.gate, w.callerLeft()
	maxQueueTime := w.maxQueueTime(left)
	t := gate.enter(maxQueueTime)
	if t == nil {
		return status{}, errOverloaded
	}
	if t.admitted != nil && !w.awaitTurn(t, maxQueueTime) {
		gate.giveUp(t)
		return status{}, errOverloaded
	}
	got, err = send()
	answered := !errors.Is(err, ErrUnavailable) || backend.IsQuarantine(err)
	gate.leave(t, answered, min(left/4, w.cl.opts.ttl/10))
	return got, err
}

// callerLeft returns the time until the deadline of the caller's context.
func (w *waiter) callerLeft() time.Duration {
	if deadline, ok := w.caller.Deadline(); ok {
		return time.Until(deadline)
	}
	return forever
}

// maxQueueTime is how long the call can wait for its turn. It keeps some of the caller's time
// for the request. However short the wait, it gets as long as TryLock.
func (w *waiter) maxQueueTime(callerLeft time.Duration) time.Duration {
	own := max(w.untilDeadline(forever), retryWindow-time.Since(w.lastAnswer))
	return min(own, callerLeft-min(callerLeft/2, time.Second))
}

// awaitTurn reports whether t was let in. However long a call can wait, it gives
// up on a store that has answered nobody for a TTL.
func (w *waiter) awaitTurn(t *turn, maxQueueTime time.Duration) bool {
	ctx, cancel := w.cl.interruptible(w.caller, maxQueueTime)
	defer cancel()
	silenceLimit := max(w.cl.opts.ttl, requestTimeout)
	for time.Since(w.lastAnswer) < silenceLimit {
		select {
		case <-t.admitted:
			w.hearOthers()
			return true
		case <-ctx.Done():
			return false
		case <-time.After(silenceLimit - time.Since(w.lastAnswer)):
			w.hearOthers()
		}
	}
	return false
}

// hearOthers counts the store's answers to other calls as answers to this one, unless its wait
// is up or a request of its own has failed.
func (w *waiter) hearOthers() {
	if w.pastDeadline() || errors.Is(w.lastErr, ErrUnavailable) {
		return
	}
	if heard := w.cl.client.gate.lastAnswer(); heard.After(w.lastAnswer) {
		w.lastAnswer = heard
	}
}
