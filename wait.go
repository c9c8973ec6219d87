package anylock

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/anylock/anylock/backend"
)

const (
	// maxSleep bounds how long a lost wake-up can delay a waiter with a long TTL.
	maxSleep = 5 * time.Second
	// sleepPerWaiter raises that for a client with very many, which then ask 200 times a second in all.
	sleepPerWaiter = 5 * time.Millisecond
)

var errSlow = fmt.Errorf("%w: it answers too slowly for this TTL", ErrUnavailable)

// grant is what a wait ends with.
type grant struct {
	status
	queued queuedClaim
	id     string
	at     time.Time // when the store first said that the claim holds
}

// waiter takes a claim from its request to its grant, on the caller's goroutine.
type waiter struct {
	cl       *claim
	caller   context.Context
	deadline time.Time // of WithMaxWait; zero for none

	id        string
	inQueue   bool          // the store is known to have id
	askedTTL  time.Duration // in the last request
	grantedAt time.Time     // zero unless the last answer said that the claim holds

	lastAnswer time.Time // when the store last gave an answer of use
	wokeAt     time.Time // when its last sleep ended
	lastErr    error     // ErrBusy, or the store's last failure
	rejoined   bool      // it has lost its place in the queue since it last slept
	retryPause backoff
}

// waitForGrant tries until the claim holds or the caller must be refused. On an
// error the store may still have the claim.
func (cl *claim) waitForGrant(caller context.Context) (grant, error) {
	w := waiter{cl: cl, caller: caller, lastAnswer: time.Now()}
	if cl.opts.maxWait >= 0 {
		w.deadline = time.Now().Add(cl.opts.maxWait)
	}
	for {
		got, err := w.attempt()
		if err == nil {
			return grant{status: got, queued: cl.queued, id: w.id, at: w.grantedAt}, nil
		}
		if w.stopped() == nil {
			err = w.pauseOrGiveUp(err)
		}
		if err := cmp.Or(w.stopped(), err); err != nil {
			return grant{}, err
		}
	}
}

func (w *waiter) attempt() (status, error) {
	got, err := w.join()
	if err != nil {
		return status{}, err
	}
	got, err = w.wait(got)
	if err != nil {
		return status{}, err
	}
	return w.confirm(got)
}

// join puts the claim in the queue, or renews it if an earlier attempt has.
func (w *waiter) join() (status, error) {
	if w.inQueue {
		return w.renew()
	}
	got, err := w.inTurn(func() (status, error) { return w.request(w.acquire) })
	w.inQueue = err == nil
	return got, err
}

// acquire joins under a fresh ID. An earlier ID whose fate is unknown is released first, so
// that the claim never waits behind itself, and no late request can touch the new one.
func (w *waiter) acquire(ctx context.Context) (status, error) {
	cl := w.cl
	if cl.mayBeStored() {
		if _, err := cl.queued.release(ctx); err != nil {
			return status{}, err
		}
	}
	id := cl.client.store.newID()
	w.id, w.askedTTL = id, cl.opts.ttl
	cl.queued = cl.client.store.newClaim(backend.Claim{
		Key: backend.Key{Name: cl.name}, ID: id, Lost: func() { cl.removed(id) },
		Owner: cl.opts.owner, Limit: cl.opts.limit, TTL: cl.opts.ttl,
		Try: cl.opts.maxWait == 0, Lasting: cl.opts.minHold > 0 || cl.client.lends,
	})
	return cl.queued.acquire(ctx)
}

// wait sleeps and renews by turns until the claim holds.
func (w *waiter) wait(got status) (status, error) {
	for !got.held {
		woken := w.sleep(got)
		w.wokeAt = time.Now()
		if w.stopped() != nil || w.pastDeadline() {
			return status{}, ErrBusy
		}
		if w.needsNoRenewal(woken) {
			w.grantedAt = time.Now()
			return woken, nil
		}
		var err error
		got, err = w.renew()
		if err != nil {
			return status{}, err
		}
	}
	return got, nil
}

// confirm sees to it that a grant is fit to hand out: the store knows of a minimum
// hold that is longer than the TTL, and at least half of the grant's time is left.
func (w *waiter) confirm(got status) (status, error) {
	if w.storeTTL() > w.askedTTL {
		var err error
		got, err = w.renew()
		if err != nil {
			return status{}, err
		}
	}
	if !got.held || time.Since(got.sent) >= got.length(w.cl.opts.ttl)/2 {
		return status{}, errSlow
	}
	return got, nil
}

// sleep waits for the store's hint, or until the claim needs renewing.
func (w *waiter) sleep(got status) status {
	w.lastAnswer, w.lastErr = time.Now(), ErrBusy
	w.rejoined, w.retryPause = false, backoff{}
	sleepers := &w.cl.client.sleepers
	longest := max(maxSleep, time.Duration(sleepers.Add(1))*sleepPerWaiter)
	defer sleepers.Add(-1)
	d := w.untilDeadline(min(time.Until(got.until)/3, w.cl.opts.ttl/3, longest))
	ctx, cancel := w.cl.interruptible(w.caller, max(d, time.Millisecond))
	defer cancel()
	return w.cl.queued.wait(ctx)
}

// needsNoRenewal reports whether a sleep ended with a grant that can be used as it is.
// Such a grant has only what is left of the request before the sleep. That must be nearly
// all, and will not do for a lease that is timed from its grant.
func (w *waiter) needsNoRenewal(got status) bool {
	o := &w.cl.opts
	return got.held && time.Since(got.sent) < got.length(o.ttl)/10 && !o.manual && o.minHold == 0
}

func (w *waiter) renew() (status, error) {
	w.askedTTL = w.storeTTL()
	got, err := w.request(func(ctx context.Context) (status, error) { return w.cl.queued.renew(ctx, w.askedTTL) })
	w.inQueue = !errors.Is(err, ErrLost)
	return got, err
}

// storeTTL is the TTL to ask for. Once the claim holds, it covers the minimum hold.
func (w *waiter) storeTTL() time.Duration {
	return max(w.cl.opts.ttl, timeLeft(w.grantedAt, w.cl.opts.minHold))
}

// request sends one request, and notes when the claim came to hold.
func (w *waiter) request(send func(context.Context) (status, error)) (status, error) {
	got, err := w.cl.send(w.caller, w.timeout(), send)
	switch {
	case err != nil || !got.held:
		w.grantedAt = time.Time{}
	case w.grantedAt.IsZero():
		w.grantedAt = time.Now()
	}
	return got, err
}

// timeout bounds the next request.
func (w *waiter) timeout() time.Duration {
	ttl, silence := w.cl.opts.ttl, time.Since(w.lastAnswer)
	timeout := w.cl.timeouts.forWaiter(ttl)
	if !w.inQueue {
		timeout = max(requestTimeout, min(w.cl.timeouts.doubled(requestTimeout), ttl-silence))
	}
	// However short the wait, the store gets as long to answer as for TryLock, unless it
	// has already said that the name is busy.
	least := callTimeout - silence
	if w.inQueue && w.grantedAt.IsZero() {
		least = minTimeout
	}
	return min(timeout, max(w.untilDeadline(timeout), least))
}

// pauseOrGiveUp returns nil when it is time for another attempt, or the error to give up with.
func (w *waiter) pauseOrGiveUp(err error) error {
	switch {
	case errors.Is(err, ErrBusy) || errors.Is(err, errOverloaded) || backend.IsPermanent(err):
		return err
	case backend.IsQuarantine(err):
		return w.pauseInQuarantine(err)
	case !errors.Is(err, ErrLost):
		return w.pauseAfterFailure(err)
	// From here on, the store has said that it no longer has the claim.
	case errors.Is(w.lastErr, ErrBusy) && !w.rejoined:
		// It expired or was removed while it waited. It joins again, at the back.
		w.lastAnswer, w.rejoined = time.Now(), true
		return nil
	case errors.Is(w.lastErr, ErrUnavailable):
		// The claim expired in the outage, so that is what to report.
		return w.pauseAfterFailure(w.lastErr)
	default:
		return w.pauseAfterFailure(errSlow)
	}
}

func (w *waiter) pauseInQuarantine(err error) error {
	w.cl.client.logQuarantine(w.cl.values, err)
	if w.pastDeadline() {
		return err
	}
	if !backend.IsQuarantine(w.lastErr) {
		w.cl.traces.quarantined(err)
	}
	w.lastErr = err
	w.pause(w.untilDeadline(quarantinePause(err)))
	w.lastAnswer = time.Now()
	return nil
}

// pauseAfterFailure gives up when the store has been of no use for a TTL. A wait that is
// up, however short it was, gets as long as TryLock to ride out a failure.
func (w *waiter) pauseAfterFailure(err error) error {
	window := retryWindowAfter(w.lastErr)
	w.lastErr = err
	o, silence := &w.cl.opts, time.Since(w.lastAnswer)
	if errors.Is(err, errSlow) && w.inQueue {
		window = requestTimeout // the grant has come, as after a reconnection, and one quick renewal makes it fit
	}
	failingFor := min(silence, time.Since(w.wokeAt)) // a store that was not asked has not failed
	if o.maxWait != 0 && failingFor >= o.ttl || w.pastDeadline() && silence >= window {
		return err
	}
	w.pause(w.retryPause.next(min(o.ttl/10, minTimeout)))
	return nil
}

func (w *waiter) pause(d time.Duration) {
	ctx, cancel := w.cl.interruptible(w.caller, d)
	defer cancel()
	<-ctx.Done()
}

// stopped returns the error for a wait that Close, Shutdown or the caller's context has ended, or nil.
func (w *waiter) stopped() error {
	switch {
	case !w.cl.client.isServing():
		return ErrClosed
	case hasEnded(w.caller):
		return interrupted(w.caller, w.lastErr)
	default:
		return nil
	}
}

func (w *waiter) pastDeadline() bool { return !w.deadline.IsZero() && !time.Now().Before(w.deadline) }

// untilDeadline cuts d short at the deadline, if there is one.
func (w *waiter) untilDeadline(d time.Duration) time.Duration {
	if w.deadline.IsZero() {
		return d
	}
	return min(d, time.Until(w.deadline))
}
