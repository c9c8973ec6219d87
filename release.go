package anylock

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/anylock/anylock/backend"
)

// minCleanUp is the least time for which a release is retried. A request that
// was stuck on its way can start a TTL long after it was sent.
const minCleanUp = time.Minute

// abandon releases, in the background, a claim whose wait has failed. It leaves any other alone.
func (cl *claim) abandon() {
	if !cl.becomeReleasing(waiting) {
		return
	}
	if cl.mayBeStored() {
		go func() { cl.becomeGone(cl.retryRelease()) }()
	} else {
		cl.becomeGone(nil)
	}
}

// releaseInBackground releases a claim whose lease has ended, unless that has begun.
func (cl *claim) releaseInBackground() {
	if cl.becomeReleasing(ending) {
		go func() { _ = cl.firstRelease(cl.client.background, requestTimeout) }()
	}
}

// releaseAndWait releases a claim whose lease has ended, unless that has begun. It waits
// for the outcome while ctx lives, and for at most limit.
func (cl *claim) releaseAndWait(ctx context.Context, limit time.Duration) error {
	start := time.Now()
	var failure error
	if ctx.Err() != nil {
		cl.releaseInBackground()
	} else if cl.becomeReleasing(ending) {
		// The first try runs here, which spares the usual case a goroutine.
		failure = cl.firstRelease(ctx, limit)
		if failure == nil || errors.Is(failure, ErrLost) {
			return failure
		}
	}
	select {
	case <-cl.done:
		return cl.releaseErr
	case <-ctx.Done():
		return nil
	case <-time.After(limit - time.Since(start)):
		return cmp.Or(failure, fmt.Errorf("%w: no answer in time", ErrUnavailable))
	}
}

// firstRelease makes the first try, and returns its error. If that is the store's failure,
// a goroutine goes on trying.
//
// Only this try can show that the lease had been lost unnoticed. A later one may find
// the claim gone through an earlier try's doing, and a slow one through its expiry.
func (cl *claim) firstRelease(ctx context.Context, limit time.Duration) error {
	start := time.Now()
	wasLive, err := cl.sendRelease(ctx, min(limit, cl.releaseTimeout()))
	if err != nil {
		go func() { cl.becomeGone(cl.retryRelease()) }()
		return err
	}
	cl.client.gate.noteRelease(time.Since(start))

	cl.mu.Lock()
	lostUnnoticed := !wasLive && !cl.term.expired() && !errors.Is(cl.cause, ErrLost)
	cl.mu.Unlock()
	if lostUnnoticed {
		err = errRemoved
	}
	defer cl.becomeGone(err) // even if a hook panics
	if lostUnnoticed {
		cl.reportLost(err)
	}
	return err
}

// retryRelease tries until the release works, cannot work, or the claim must have
// expired by itself.
func (cl *claim) retryRelease() error {
	ctx, cancel := context.WithTimeout(cl.client.background, max(cl.opts.ttl, cl.opts.minHold, minCleanUp))
	defer cancel()
	var pause backoff
	var tries timeouts
	for {
		start, timeout := time.Now(), min(tries.doubled(cl.releaseTimeout()), minCleanUp/4)
		_, err := cl.sendRelease(ctx, timeout)
		tries.record(time.Since(start), timeout, err)
		if err == nil || backend.IsPermanent(err) {
			return err
		}
		if !pause.sleep(ctx, max(cl.opts.ttl/10, minTimeout)) {
			return err
		}
	}
}

// sendRelease makes one try. Within a minimum hold it does not remove the claim, but
// has the store drop it when the hold is over. A claim that was detached stays as it is.
func (cl *claim) sendRelease(ctx context.Context, timeout time.Duration) (wasLive bool, err error) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	if err := cl.beginRequest(ctx); err != nil {
		return false, classify(err)
	}
	defer cl.endRequest()

	if errors.Is(cl.err(), ErrDetached) {
		cl.queued.disown()
		return true, nil
	}
	left := cl.minHoldLeft()
	if left > 0 {
		if _, err := cl.queued.renew(ctx, left); !errors.Is(err, ErrLost) {
			return true, classify(err)
		}
	}
	wasLive, err = cl.queued.release(ctx)
	// With a hold left, the renewal has just said that the claim was lost.
	return wasLive && left <= 0, classify(err)
}

func (cl *claim) releaseTimeout() time.Duration {
	return min(max(cl.opts.ttl/5, time.Second), 3*time.Second)
}

// releaseAfterMinHold looks after a claim that stays in the store for its minimum hold.
// It frees the name on time, unless the client closes first. The store would do so by
// itself, but its timer may be coarse.
func (cl *claim) releaseAfterMinHold() {
	left := cl.minHoldLeft()
	cl.queued.restoreUntil(time.Now().Add(left))
	hold, cancel := context.WithTimeout(cl.client.background, left)
	context.AfterFunc(hold, func() {
		cancel()
		if cl.client.background.Err() == nil {
			_ = cl.retryRelease() // the claim expires by itself
		}
	})
}

func (cl *claim) mayBeStored() bool { return cl.queued != nil && cl.queued.mayBeStored() }
