package anylock

import (
	"context"
	"errors"
	"time"
)

// margin is how long before the store's deadline a lease ends. It covers clocks
// that run at different rates, and is the time that a holder has to notice. The
// caller holds mu.
func (cl *claim) margin() time.Duration {
	span := cl.span
	if cl.opts.maxHold > 0 {
		span = min(span, cl.opts.maxHold)
	}
	return span/20 + time.Millisecond
}

// storeDeadline is when the store may pass the name on, if there is no other renewal.
func (cl *claim) storeDeadline() time.Time {
	cl.mu.Lock()
	defer cl.mu.Unlock()
	return cl.validUntil.Add(cl.margin())
}

// storeTTL is the TTL to ask of the store. It covers what is left of a minimum
// hold, so that the hold outlives this process.
func (cl *claim) storeTTL() time.Duration { return max(cl.opts.ttl, cl.minHoldLeft()) }

func (cl *claim) minHoldLeft() time.Duration {
	if cl.opts.minHold == 0 || cl.granted.IsZero() || cl.waived.Load() {
		return 0
	}
	return wholeMilliseconds(cl.opts.minHold - time.Since(cl.granted))
}

// renewalTTL is storeTTL for a renewal. One that the holder did not ask for only
// confirms a manual lease, and must not make it last longer. The caller holds mu.
func (cl *claim) renewalTTL(asked bool) time.Duration {
	if !cl.opts.manual || asked {
		return cl.storeTTL()
	}
	return max(wholeMilliseconds(time.Until(cl.asked)), cl.minHoldLeft(), time.Millisecond)
}

// wholeMilliseconds rounds up.
func wholeMilliseconds(d time.Duration) time.Duration {
	return (d + time.Millisecond - 1).Truncate(time.Millisecond)
}

// extend takes in a grant or a renewal whose request was sent at sent, and sets
// the timer. asked says that the holder asked for it. The caller holds mu.
func (cl *claim) extend(got standing, sent time.Time, asked bool) {
	cl.span, cl.renewErr = min(got.until.Sub(sent), cl.opts.ttl), nil
	end := sent.Add(cl.span)

	renewAgain := true
	if cl.opts.manual {
		if asked {
			cl.asked = sent.Add(cl.opts.ttl)
		}
		// The store may grant less than the TTL. The client makes up for that only.
		if renewAgain = end.Before(cl.asked); !renewAgain {
			end = cl.asked
		}
	}
	if last := cl.granted.Add(cl.opts.maxHold); cl.opts.maxHold > 0 && last.Before(end) {
		end = last
	}
	if end = end.Add(-cl.margin()); end.After(cl.validUntil) {
		cl.validUntil = end
	}

	if cl.renewAt = (time.Time{}); renewAgain {
		cl.renewAt = sent.Add(cl.span / 3)
	}
	cl.setTimer()
}

// setTimer is for a caller that holds mu.
func (cl *claim) setTimer() {
	d := time.Until(cl.validUntil)
	if !cl.renewAt.IsZero() {
		d = min(d, max(time.Until(cl.renewAt), time.Millisecond))
	}
	if cl.timer == nil {
		cl.timer = time.AfterFunc(d, cl.tick)
	} else {
		cl.timer.Reset(d)
	}
}

// tick ends the claim if its time is up, or renews it if that is due, trying
// until that works or the claim ends.
func (cl *claim) tick() {
	if cl.err() != nil {
		return
	}
	cl.mu.Lock()
	due := !cl.renewAt.IsZero() && !time.Now().Before(cl.renewAt)
	if due {
		cl.renewAt = time.Time{}
	}
	if cl.cause == nil {
		cl.setTimer()
	}
	cl.mu.Unlock()
	if !due {
		return
	}
	var pause backoff
	for u := cl.beginUpkeep(); u != nil && cl.renew(u.ctx, u, false) != nil && pause.sleep(u.ctx, cl.lastSpan()/30); {
	}
}

// upkeep is what only a claim that is renewed needs. Most are unlocked first.
type upkeep struct {
	ctx  context.Context // ends with the claim
	turn chan struct{}   // held while a request for the claim is under way
}

// beginUpkeep returns nil if the claim has ended.
func (cl *claim) beginUpkeep() *upkeep {
	cl.mu.Lock()
	defer cl.mu.Unlock()
	if cl.cause != nil {
		return nil
	}
	if cl.upkeep == nil {
		cl.upkeep = &upkeep{turn: make(chan struct{}, 1)}
		cl.upkeep.ctx, cl.interrupt = context.WithCancel(context.WithoutCancel(cl.values))
	}
	return cl.upkeep
}

func (cl *claim) lastSpan() time.Duration {
	cl.mu.Lock()
	defer cl.mu.Unlock()
	return cl.span
}

// renew tries once. ctx must end with the claim.
func (cl *claim) renew(ctx context.Context, u *upkeep, asked bool) error {
	select {
	case u.turn <- struct{}{}:
	case <-ctx.Done():
		return ctx.Err()
	}
	got, sent, err := cl.sendRenewal(ctx, asked)
	<-u.turn

	switch {
	case errors.Is(err, ErrLost) || err == nil && !got.held:
		return cl.end(errRemoved)
	case err != nil && ctx.Err() == nil:
		cl.mu.Lock()
		cl.renewErr = err
		cl.mu.Unlock()
		cl.warn("renewal failed", err)
		cl.traces.renewFailed(err)
		return err
	case err != nil:
		return err
	}

	// Loss is final: an answer that comes after the lease's end does not undo it.
	cl.mu.Lock()
	if cl.cause == nil && !cl.expired() {
		cl.extend(got, sent, asked)
	}
	cl.mu.Unlock()
	return cl.err()
}

func (cl *claim) sendRenewal(ctx context.Context, asked bool) (got standing, sent time.Time, err error) {
	cl.mu.Lock()
	ended, span, ttl := cl.cause != nil || cl.expired(), cl.span, cl.renewalTTL(asked)
	cl.mu.Unlock()
	if ended {
		return got, sent, ErrLost
	}
	sent = time.Now()
	err = cl.pace.try(ctx, cl.pace.renewal(span), func(ctx context.Context) (err error) {
		got, err = cl.place.renew(ctx, ttl)
		return err
	})
	return got, sent, err
}
