package anylock

import (
	"context"
	"time"
)

// shutdownPoll is the longest that Shutdown takes to notice that a holder is done.
const shutdownPoll = 50 * time.Millisecond

// Shutdown closes the client once its holders are done. New locks and waits under
// way get ErrClosed at once. Leases are renewed until they are unlocked or detached.
// Lead and LeadShards step down: the context of their functions ends, and each keeps
// its name until it returns.
//
// If ctx ends first, Shutdown ends the leases that are left with ErrClosed, and returns
// ctx's error. Each keeps its name until it is unlocked or its ValidUntil has passed.
func (c *Client) Shutdown(ctx context.Context) error {
	c.stopServing()
	claims := c.allClaims()
	for _, cl := range claims {
		cl.interruptWait()
	}

	closed := make(chan error, 1)
	closeInBackground := func() { go func() { closed <- c.Close() }() }
	if !awaitHolders(ctx, claims) {
		c.holdersAtWork.Store(true)
		defer closeInBackground() // even if a hook panics
		c.endAll()
		return c.wrapError("shut down", "", ctx.Err())
	}
	closeInBackground()
	select {
	case err := <-closed:
		return err
	case <-ctx.Done():
		return c.wrapError("shut down", "", ctx.Err())
	}
}

// awaitHolders reports whether the holders of claims were done before ctx ended.
func awaitHolders(ctx context.Context, claims []*claim) bool {
	for _, cl := range claims {
		var pause backoff
		for cl.hasHolder() {
			if !pause.sleep(ctx, shutdownPoll) {
				return false
			}
		}
	}
	return true
}

// hasHolder reports whether anyone may still be at work under the claim.
func (cl *claim) hasHolder() bool {
	now := cl.currentPhase()
	return now == holding || now == ending || cl.functions.Load() > 0
}

// untilShutdown returns a context that ends with ErrClosed when the client stops serving.
func (c *Client) untilShutdown(ctx context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancelCause(ctx)
	stop := context.AfterFunc(c.serving, func() { cancel(ErrClosed) })
	return ctx, func() {
		stop()
		cancel(nil)
	}
}
