package anylock

import (
	"context"
	"errors"
	"fmt"
	"time"
)

// term is how long a lease lasts, and when it is renewed next.
type term struct {
	validUntil time.Time
	// length is how long the last renewal was good for: the TTL, or less if the store gave less.
	length time.Duration
	// margin is how long before the store's deadline the lease ends. It covers clocks that
	// run at different rates, and is the time that a holder has to notice.
	margin time.Duration
	// manualEnd is, under ManualRenew, the end of the TTL that the holder last asked for.
	manualEnd time.Time

	renewAt    time.Time // zero if no renewal is planned, or one is under way
	renewErr   error     // why the last renewal failed
	retryPause backoff
}

func (t *term) expired() bool { return hasPassed(t.validUntil) }

// hasPassed reads both clocks, since the monotonic one stops while a machine sleeps.
func hasPassed(t time.Time) bool {
	now := time.Now()
	return !now.Before(t) || !now.Round(0).Before(t.Round(0))
}

// renewer says who wants a renewal. It matters only under ManualRenew. There the
// timer renews when the store gives less than the TTL at a time, and must never make
// the lease last longer than the holder asked.
type renewer int

const (
	byTimer renewer = iota
	byHolder
	// byDetach is the holder's last renewal, after which the claim must outlast the client.
	byDetach
)

// extend takes in a grant or a renewal, and plans the next. The caller holds mu.
func (cl *claim) extend(got status, by renewer) {
	o, t := &cl.opts, &cl.term
	t.length = got.length(o.ttl)
	t.margin = marginOf(t.length)
	t.renewAt = got.sent.Add(t.length / 3)
	t.renewErr, t.retryPause = nil, backoff{}
	end := got.sent.Add(t.length)

	if o.manual && by != byTimer {
		t.manualEnd = got.sent.Add(o.ttl)
	}
	if o.manual && end.Before(t.manualEnd) {
		// The timer never asks for less than the length, so its last renewal leaves that long before the end.
		uncovered := max(t.manualEnd.Sub(end), t.length/30)
		t.renewAt = earlier(t.renewAt, got.sent.Add(uncovered))
	} else if o.manual {
		end, t.renewAt = t.manualEnd, time.Time{}
	}
	if o.maxHold > 0 {
		end = earlier(end, cl.grantedAt.Add(o.maxHold))
		t.margin = min(t.margin, marginOf(o.maxHold))
	}
	if validUntil := end.Add(-t.margin); validUntil.After(t.validUntil) {
		t.validUntil = validUntil
	}
	cl.setTimer()
}

func marginOf(length time.Duration) time.Duration { return length/20 + time.Millisecond }

// setTimer sets the timer for the next renewal or the lease's end. The caller holds mu.
func (cl *claim) setTimer() {
	d := time.Until(cl.term.validUntil)
	if !cl.term.renewAt.IsZero() {
		d = min(d, max(time.Until(cl.term.renewAt), time.Millisecond))
	}
	if cl.timer == nil {
		cl.timer = time.AfterFunc(d, cl.onTimer)
	} else {
		cl.timer.Reset(d)
	}
}

// onTimer ends the lease if its time is up, or renews it if that is due.
func (cl *claim) onTimer() {
	if cl.err() != nil || !cl.takeDueRenewal() {
		return
	}
	if cl.renew(context.WithoutCancel(cl.values), byTimer) != nil {
		cl.renewSoon()
	}
}

// takeDueRenewal reports whether the caller is to renew. It sets the timer again, so
// that the lease ends on time even while a renewal hangs.
func (cl *claim) takeDueRenewal() bool {
	cl.mu.Lock()
	defer cl.mu.Unlock()
	if cl.phase != holding {
		return false
	}
	due := !cl.term.renewAt.IsZero() && !time.Now().Before(cl.term.renewAt)
	if due {
		cl.term.renewAt = time.Time{}
	}
	cl.setTimer()
	return due
}

func (cl *claim) renewSoon() {
	cl.mu.Lock()
	defer cl.mu.Unlock()
	if cl.phase == holding {
		cl.term.renewAt = time.Now().Add(cl.term.retryPause.next(cl.term.length / 30))
		cl.setTimer()
	}
}

// renew tries once.
func (cl *claim) renew(ctx context.Context, by renewer) error {
	got, err := cl.sendRenewal(ctx, by)
	switch {
	case errors.Is(err, ErrLost) || err == nil && !got.held:
		cl.becomeEnding(errRemoved)
	case err == nil:
		// Loss is final: an answer that comes after the lease's end does not undo it.
		cl.mu.Lock()
		if cl.isLive() {
			cl.extend(got, by)
		}
		cl.mu.Unlock()
	case ctx.Err() != nil || cl.client.closed.Load():
		return err // it was interrupted, which is no fault of the store's
	case cl.err() == nil:
		cl.mu.Lock()
		firstInARow := cl.term.renewErr == nil
		cl.term.renewErr = err
		cl.mu.Unlock()
		if firstInARow {
			cl.warn("renewal failed", err)
		}
		cl.traces.renewFailed(err)
		return err
	}
	return cl.err()
}

func (cl *claim) sendRenewal(ctx context.Context, by renewer) (status, error) {
	if err := cl.beginRequest(ctx); err != nil {
		return status{}, err
	}
	defer cl.endRequest()

	cl.mu.Lock()
	live, term := cl.isLive(), cl.term
	cl.mu.Unlock()
	if !live {
		return status{}, ErrLost // becomeEnding keeps the real cause
	}
	ttl := cl.opts.ttl
	if cl.opts.manual && by == byTimer {
		// With less than the length, a late request could cut short what the holder's next Renew is promised.
		ttl = wholeMilliseconds(max(time.Until(term.manualEnd), term.length))
	}
	renew := cl.queued.renew
	if by == byDetach {
		renew, ttl = cl.queued.renewLasting, cl.opts.holdFrom(cl.grantedAt).limit(ttl)
	}
	// The store's TTL covers a minimum hold, so that the hold outlives this process.
	ttl = max(ttl, cl.minHoldLeft())
	return cl.send(ctx, cl.timeouts.forHolder(term.length, time.Until(term.validUntil)), func(ctx context.Context) (status, error) {
		return renew(ctx, ttl)
	})
}

// whyExpired explains a lease whose time is up. The caller holds mu.
func (cl *claim) whyExpired() error {
	o := &cl.opts
	switch {
	case o.maxHold > 0 && !cl.term.validUntil.Before(cl.grantedAt.Add(o.maxHold-cl.term.margin)):
		return fmt.Errorf("%w: its maximum hold of %v is over", ErrLost, o.maxHold)
	case cl.term.renewErr != nil:
		return fmt.Errorf("%w: it could not be renewed in time: %s", ErrLost, cl.term.renewErr.Error())
	default:
		return fmt.Errorf("%w: it was not renewed within its TTL of %v", ErrLost, o.ttl)
	}
}

// storeDeadline is when the store may pass the name on, if there is no other renewal.
func (cl *claim) storeDeadline() time.Time {
	cl.mu.Lock()
	defer cl.mu.Unlock()
	return cl.term.validUntil.Add(cl.term.margin)
}

func (cl *claim) minHoldLeft() time.Duration {
	if cl.minHoldWaived.Load() {
		return 0
	}
	return timeLeft(cl.grantedAt, cl.opts.minHold)
}

// timeLeft returns what is left of a time that began at start, or zero if it has not begun.
func timeLeft(start time.Time, length time.Duration) time.Duration {
	if start.IsZero() || length == 0 {
		return 0
	}
	return wholeMilliseconds(length - time.Since(start))
}

// wholeMilliseconds rounds up.
func wholeMilliseconds(d time.Duration) time.Duration {
	return (d + time.Millisecond - 1).Truncate(time.Millisecond)
}

func earlier(a, b time.Time) time.Time {
	if b.Before(a) {
		return b
	}
	return a
}

func later(a, b time.Time) time.Time {
	if b.After(a) {
		return b
	}
	return a
}
