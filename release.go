package anylock

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/anylock/anylock/internal/refusal"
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
		go func() { _ = cl.leaveFirst(cl.client.background, callTimeout) }()
	}
}

// leave leaves the store and waits for that, while ctx lives and for at most limit.
func (cl *claim) leave(ctx context.Context, limit time.Duration) error {
	start := time.Now()
	var failure error
	if ctx.Err() != nil {
		cl.leaveBehind()
	} else if cl.startLeaving() {
		// The first try runs here, which spares the usual case a goroutine.
		if failure = cl.leaveFirst(ctx, limit); failure == nil || errors.Is(failure, ErrLost) {
			return failure
		}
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

// leaveFirst makes the first try at leaving, and hands a failure to a goroutine.
//
// Only this try's answer can show a loss. A later one may find the claim gone
// through an earlier try's doing, and a slow one through expiry after the lease.
func (cl *claim) leaveFirst(ctx context.Context, limit time.Duration) error {
	var wasLive bool
	err := try(ctx, min(limit, cl.releaseTimeout()), func(ctx context.Context) (err error) {
		wasLive, err = cl.leaveOnce(ctx)
		return err
	})
	if err != nil {
		go func() { cl.finish(cl.persist(cl.leaveQuietly)) }()
		return err
	}

	cl.mu.Lock()
	if !wasLive && !cl.expired() && !errors.Is(cl.cause, ErrLost) {
		err = errRemoved
	}
	cl.mu.Unlock()
	if err != nil {
		cl.reportLost(err)
	}
	cl.finish(err)
	return err
}

func (cl *claim) releaseTimeout() time.Duration {
	return min(max(cl.opts.ttl/5, time.Second), 3*time.Second)
}

// leaveOnce releases the claim or, within a minimum hold, has the store drop it
// when that ends.
func (cl *claim) leaveOnce(ctx context.Context) (wasLive bool, err error) {
	if u := cl.upkeep; u != nil { // fixed, now that the claim has ended
		select {
		case u.turn <- struct{}{}:
			defer func() { <-u.turn }()
		case <-ctx.Done():
		}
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

func (cl *claim) leaveQuietly(ctx context.Context) error {
	_, err := cl.leaveOnce(ctx)
	return err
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
	var tries pace
	for {
		err := tries.try(ctx, min(tries.grow(cl.releaseTimeout()), minCleanUp/4), request)
		if err == nil || refusal.Permanent(err) || !pause.sleep(ctx, max(cl.opts.ttl/10, minTry)) {
			return err
		}
	}
}

// finish records how leaving went, and ends the client's count of the claim.
func (cl *claim) finish(err error) {
	switch {
	case err != nil && !errors.Is(err, ErrLost):
		cl.warn("release failed; the claim will expire", err)
	case cl.held:
		cl.debug("lock released")
	}
	if err == nil && cl.held && !cl.place.vacant() {
		cl.place.keepUntil(time.Now().Add(cl.minHoldLeft()))
		cl.releaseAfterMinHold()
	}
	cl.leaveErr = err
	close(cl.gone)
	cl.client.forget(cl)
}

// releaseAfterMinHold frees the name on time, unless the client closes first.
// The store would do so by itself, but its timer may be coarse.
func (cl *claim) releaseAfterMinHold() {
	hold, cancel := context.WithTimeout(cl.client.background, cl.minHoldLeft())
	context.AfterFunc(hold, func() {
		if cancel(); cl.client.background.Err() == nil {
			_ = cl.persist(cl.releaseQuietly)
		}
	})
}
