package anylock

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/internal/claimid"
	"github.com/anylock/anylock/internal/refusal"
)

// maxSleep bounds how long a lost wake-up can delay a waiter with a long TTL.
const maxSleep = 5 * time.Second

var errSlow = fmt.Errorf("%w: it answers too slowly for this TTL", ErrUnavailable)

// waiter takes a claim from its request to its grant.
type waiter struct {
	*claim
	caller    context.Context
	deadline  time.Time // of WithMaxWait; zero for none
	heard     time.Time // when the store last gave an answer of use
	seen      error     // ErrBusy, or the store's last failure
	queued    bool      // place is known to be in the queue
	rejoining bool      // it has lost its place since it last slept
	pause     backoff
}

// wait returns the grant, and when the request that brought it was sent. On an
// error the claim may still be in the store.
func (cl *claim) wait(caller context.Context) (standing, time.Time, error) {
	w := waiter{claim: cl, caller: caller, heard: time.Now()}
	if cl.opts.maxWait >= 0 {
		w.deadline = w.heard.Add(cl.opts.maxWait)
	}
	for {
		sent, ttl := time.Now(), cl.storeTTL()
		got, err := w.ask(ttl)
		switch {
		case err == nil && got.held && w.usable(got, sent, ttl):
			return got, sent, nil
		case over(caller) || cl.err() != nil:
		case err == nil && got.held:
			err = w.confirm(ttl)
		case err == nil:
			if got, err = w.sleep(got); w.handedOver(got, sent) {
				w.token, w.granted = got.token, time.Now()
				return got, sent, nil
			}
		case errors.Is(err, ErrBusy) || refusal.Permanent(err):
		case isQuarantine(err):
			err = w.sitOut(err)
		default:
			err = w.failure(err)
		}
		switch {
		case cl.err() != nil:
			return standing{}, sent, ErrClosed
		case caller.Err() != nil:
			return standing{}, sent, interrupted(caller, w.seen)
		case err != nil:
			return standing{}, sent, err
		}
	}
}

// step returns the context for one request or sleep. It ends with the caller's or
// the claim, or after d.
func (w *waiter) step(d time.Duration) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithTimeout(w.caller, d)
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.interrupt = cancel; w.cause != nil {
		cancel()
	}
	return ctx, cancel
}

// ask renews the claim if it is queued, and otherwise joins the queue.
func (w *waiter) ask(ttl time.Duration) (got standing, err error) {
	start, timeout := time.Now(), w.timeout()
	ctx, cancel := w.step(timeout)
	defer cancel()
	if w.queued {
		got, err = w.place.renew(ctx, ttl)
		w.queued = !errors.Is(err, ErrLost)
	} else {
		got, err = w.join(ctx)
		w.queued = err == nil
	}
	err = classify(err)
	w.pace.note(time.Since(start), timeout, err)
	if err != nil {
		w.granted = time.Time{}
	} else if got.held && w.granted.IsZero() {
		w.token, w.granted = got.token, time.Now()
	}
	return got, err
}

// timeout bounds the next request.
func (w *waiter) timeout() time.Duration {
	silent := time.Since(w.heard)
	timeout := max(callTimeout, min(w.pace.grow(callTimeout), w.opts.ttl-silent))
	if w.queued {
		timeout = w.pace.renewal(w.opts.ttl)
	}
	switch {
	case w.deadline.IsZero():
		return timeout
	case w.queued && w.granted.IsZero():
		return min(timeout, max(time.Until(w.deadline), minTry))
	default:
		// However short the wait, the store gets as long to answer as for TryLock.
		return min(timeout, max(time.Until(w.deadline), callLimit-silent))
	}
}

// join enters the queue under a fresh ID. An earlier ID whose fate is unknown is
// released first, so that the claim never waits behind itself and no request of
// the old ID, however late, can touch the new one.
func (w *waiter) join(ctx context.Context) (standing, error) {
	if w.place != nil {
		if _, err := w.place.release(ctx); err != nil {
			return standing{}, err
		}
	}
	cl, id := w.claim, claimid.New()
	w.id = id
	w.place = w.client.store.place(backend.Claim{
		Key: backend.Key{Name: w.name}, ID: id, Lost: func() { cl.removed(id) },
		Owner: w.opts.owner, Limit: w.opts.limit, TTL: w.opts.ttl,
		Try: w.opts.maxWait == 0, Lasting: w.opts.minHold > 0,
	})
	return w.place.acquire(ctx)
}

// usable reports whether a grant can be handed out: at least half its life is
// left, and the store knows of a minimum hold that is longer than the TTL.
func (w *waiter) usable(got standing, sent time.Time, ttl time.Duration) bool {
	return time.Since(sent) < min(got.until.Sub(sent), w.opts.ttl)/2 && (ttl > w.opts.ttl || w.storeTTL() == w.opts.ttl)
}

// handedOver reports whether a grant that came during a sleep needs no renewal. It
// has what is left of the request sent before, which must be nearly all, and
// will not do for a lease that is timed from its grant.
func (w *waiter) handedOver(got standing, sent time.Time) bool {
	fresh := time.Since(sent) < min(got.until.Sub(sent), w.opts.ttl)/10
	return got.held && fresh && !w.opts.manual && w.opts.minHold == 0 && !over(w.caller)
}

// confirm decides whether to renew a grant that is not usable yet.
func (w *waiter) confirm(ttl time.Duration) error {
	if w.storeTTL() > ttl {
		return nil
	}
	return w.failure(errSlow)
}

// sleep waits for a hint, or until the claim needs renewing.
func (w *waiter) sleep(got standing) (standing, error) {
	w.heard, w.seen, w.rejoining, w.pause = time.Now(), ErrBusy, false, backoff{}
	d := min(time.Until(got.until)/3, w.opts.ttl/3, maxSleep)
	if !w.deadline.IsZero() {
		d = min(d, time.Until(w.deadline))
	}
	ctx, cancel := w.step(max(d, time.Millisecond))
	defer cancel()
	if got = w.place.wait(ctx); w.late() {
		return standing{}, ErrBusy
	}
	return got, nil
}

// sitOut pauses during a quarantine, or returns its error if the wait is up.
func (w *waiter) sitOut(err error) error {
	w.client.logQuarantine(w.values, err)
	if w.late() {
		return err
	}
	if !isQuarantine(w.seen) {
		w.traces.quarantined(err)
	}
	w.seen = err
	d := quarantinePause(err)
	if !w.deadline.IsZero() {
		d = min(d, time.Until(w.deadline))
	}
	ctx, cancel := w.step(d)
	defer cancel()
	<-ctx.Done()
	w.heard = time.Now()
	return nil
}

// failure pauses after a request that failed, or returns the error to give up with.
func (w *waiter) failure(err error) error {
	if errors.Is(err, ErrLost) {
		if errors.Is(w.seen, ErrBusy) && !w.rejoining {
			// The place lapsed or was removed. Join again at the back.
			w.heard, w.rejoining = time.Now(), true
			return nil
		}
		if err = errSlow; errors.Is(w.seen, ErrUnavailable) {
			err = w.seen
		}
	}
	w.seen = err
	limit := w.opts.ttl
	if w.opts.maxWait == 0 {
		limit = patience
	}
	// A short wait gets as long as TryLock to ride out a failure.
	if silent := time.Since(w.heard); silent >= limit || w.late() && silent >= patience {
		return err
	}
	ctx, cancel := w.step(minTry)
	defer cancel()
	w.pause.sleep(ctx, min(w.opts.ttl/10, minTry))
	return nil
}

func (w *waiter) late() bool { return !w.deadline.IsZero() && !time.Now().Before(w.deadline) }
