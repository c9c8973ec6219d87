package anylock

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"
)

// minCleanUp is the least time for which a release is retried. A request that
// was stuck on its way can start a TTL long after it was sent.
const minCleanUp = time.Minute

// abandon removes a claim that no lease came of, behind the call.
func (cl *claim) abandon() {
	if cl.place == nil || cl.place.vacant() {
		cl.finish(nil)
		return
	}
	go func() { cl.finish(cl.persist(cl.releaseQuietly)) }()
}

// startLeaving reports whether the caller is the one to take a claim that was
// held, and has ended, out of the store.
func (cl *claim) startLeaving() bool {
	cl.mu.Lock()
	defer cl.mu.Unlock()
	if !cl.held || cl.leaving {
		return false
	}
	cl.leaving = true
	cl.timer.Stop()
	return true
}

// leaveBehind leaves the store with no caller waiting.
func (cl *claim) leaveBehind() {
	if cl.startLeaving() {
		go cl.keepLeaving()
	}
}

// leave leaves the store and waits for that, while ctx lives and for at most limit.
func (cl *claim) leave(ctx context.Context, limit time.Duration) error {
	start := time.Now()
	var failure error
	if cl.startLeaving() {
		// The first try runs here, which spares the usual case a goroutine.
		failure = try(ctx, min(limit, tryTimeout(cl.lastSpan())), cl.leaveFirst)
		if failure == nil || errors.Is(failure, ErrLost) {
			cl.finish(failure)
			return failure
		}
		go cl.keepLeaving()
	}
	select {
	case <-cl.gone:
		return cl.leaveErr
	case <-ctx.Done():
		return nil
	case <-time.After(limit - time.Since(start)):
		return cmp.Or(failure, fmt.Errorf("%w: no answer in time", ErrUnavailable))
	}
}

// leaveFirst is the first try at leaving, the only one whose answer can show a
// loss. A later one may find the claim gone through an earlier try's doing, and
// a slow one through expiry after the lease was over.
func (cl *claim) leaveFirst(ctx context.Context) error {
	wasLive, err := cl.leaveOnce(ctx)
	cl.mu.Lock()
	lost := err == nil && !wasLive && !cl.expired() && !errors.Is(cl.cause, ErrLost)
	cl.mu.Unlock()
	if lost {
		cl.reportLost(errRemoved)
		return errRemoved
	}
	return err
}

func (cl *claim) keepLeaving() {
	cl.finish(cl.persist(func(ctx context.Context) error {
		_, err := cl.leaveOnce(ctx)
		return err
	}))
}

// leaveOnce releases the claim or, within a minimum hold, has the store drop it
// when that ends.
func (cl *claim) leaveOnce(ctx context.Context) (wasLive bool, err error) {
	select {
	case cl.turn <- struct{}{}:
		defer func() { <-cl.turn }()
	case <-ctx.Done():
		return false, ctx.Err()
	}
	if err := ctx.Err(); err != nil {
		return false, err
	}
	if left := cl.minHoldLeft(); left > 0 {
		if _, err := cl.place.renew(ctx, left); !errors.Is(err, ErrLost) {
			return true, err
		}
		return false, cl.releaseQuietly(ctx)
	}
	return cl.place.release(ctx)
}

func (cl *claim) releaseQuietly(ctx context.Context) error {
	_, err := cl.place.release(ctx)
	return err
}

// persist repeats a request until it works, cannot work, or the claim must have
// expired by itself.
func (cl *claim) persist(request func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(cl.client.background, max(cl.opts.ttl, minCleanUp))
	defer cancel()
	var pause backoff
	for {
		err := try(ctx, max(tryTimeout(cl.opts.ttl), time.Second), request)
		if err == nil || permanent(err) || !pause.sleep(ctx, max(cl.opts.ttl/10, minTry)) {
			return err
		}
	}
}

// finish records how leaving went. A claim within its minimum hold stays with
// the client, which releases it on time; the store's own timer may be coarse.
func (cl *claim) finish(err error) {
	cl.mu.Lock()
	held := cl.held
	lingering := held && err == nil && !cl.place.vacant() && !cl.closing
	if cl.lingering = lingering; lingering {
		cl.timer = time.AfterFunc(cl.minHoldLeft(), func() {
			_ = cl.persist(cl.releaseQuietly) // it expires anyway
			cl.client.forget(cl)
		})
	}
	cl.mu.Unlock()

	switch {
	case err != nil && !errors.Is(err, ErrLost):
		cl.warn("release failed; the claim will expire", err)
	case held:
		cl.debug("lock released")
	}
	cl.leaveErr = err
	close(cl.gone)
	if !lingering {
		cl.client.forget(cl)
	}
}

// close makes an ended claim leave the store, and leaves a minimum hold to it.
func (cl *claim) close() {
	cl.mu.Lock()
	cl.closing = true
	stopped := cl.lingering && cl.timer.Stop()
	cl.mu.Unlock()
	if stopped {
		cl.client.forget(cl)
	}
	cl.leaveBehind()
}
