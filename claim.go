package anylock

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

// phase is how far a claim has come. It only moves forward, and only in the four
// become functions of this file:
//
//	from       to         when
//	waiting    holding    the store's grant is confirmed (wait.go)
//	holding    ending     it is unlocked, detached, lost or out of time, or the client closes
//	ending     releasing  the holder has unlocked or has had its time to stop, or Close finds no function running
//	waiting    releasing  the wait fails
//	releasing  gone       the release has worked, or has been given up (release.go)
type phase int

const (
	waiting   phase = iota // the call of Lock is under way
	holding                // the lease is live, and renewed from a timer (renew.go)
	ending                 // the lease has ended; the holder may still be at work, so the name stays taken
	releasing              // the claim is being taken out of the store, or left there for another
	gone                   // the client is done with it
)

// claim is one request for a name, through its whole life. Callers see it through
// one lease, or more with re-entry.
type claim struct {
	client *Client
	name   string
	opts   options
	traces traces
	// values is the context that Lock was given. Its end means nothing to the claim.
	values context.Context

	// A claim has one request in flight at a time. While it waits, only the caller's
	// goroutine sends any. After that, whoever sends one first fills inFlight, which
	// guards the two fields below it.
	inFlight chan struct{}
	queued   queuedClaim // nil until the first request
	timeouts timeouts

	// Set when it becomes holding.
	id        string
	token     Token
	grantedAt time.Time

	minHoldWaived atomic.Bool
	detaching     atomic.Int32 // calls of Detach that are under way
	functions     atomic.Int32 // calls of Do and its like that are running under it

	mu        sync.Mutex
	phase     phase
	interrupt context.CancelFunc // ends the latest request or sleep
	timer     *time.Timer        // while holding, to renew or expire; while ending, to release
	term      term
	leases    []*lease
	removedID string // the last ID that the backend said was gone
	cause     error  // why the lease ended; nil until then

	done       chan struct{} // closed when it is gone
	releaseErr error         // read after done
}

// becomeHolding returns the first lease, with the values of ctx. It fails if the client has stopped serving.
func (cl *claim) becomeHolding(ctx context.Context, g grant) (*lease, error) {
	cl.mu.Lock()
	if !cl.client.isServing() {
		cl.mu.Unlock()
		return nil, ErrClosed
	}
	cl.phase = holding
	cl.queued, cl.id, cl.token, cl.grantedAt = g.queued, g.id, g.token, g.at
	cl.extend(g.status, byHolder)
	l := cl.newLease(ctx)
	alreadyRemoved := cl.removedID == cl.id
	cl.mu.Unlock()

	cl.debug("lock granted")
	if alreadyRemoved {
		cl.becomeEnding(errRemoved)
	}
	return l, nil
}

// becomeEnding ends the leases of a claim that holds, and does nothing to any other.
// A claim whose time is up was lost, whatever cause is given.
func (cl *claim) becomeEnding(cause error) {
	cl.mu.Lock()
	if cl.phase != holding {
		cl.mu.Unlock()
		return
	}
	if cl.term.expired() {
		cause = cl.whyExpired()
	}
	cl.phase, cl.cause = ending, cause
	cl.timer.Stop()
	if !errors.Is(cause, ErrReleased) {
		// Unless the holder unlocks, it has until ValidUntil and the margin to stop.
		grace := max(time.Until(cl.term.validUntil), 0) + cl.term.margin
		cl.timer = time.AfterFunc(grace, cl.releaseInBackground)
	}
	leases := slices.Clone(cl.leases)
	cl.mu.Unlock()

	// Contexts and hooks run without mu, since they can call back.
	for _, l := range leases {
		_ = l.end(cause)
	}
	cl.interruptRequest()
	cl.traces.ended(cause)
	if errors.Is(cause, ErrLost) {
		cl.reportLost(cause)
	}
}

// becomeReleasing reports whether the claim was in the phase from. If so, the caller
// is the one to release it, and must see to it that becomeGone is called.
func (cl *claim) becomeReleasing(from phase) bool {
	cl.mu.Lock()
	defer cl.mu.Unlock()
	if cl.phase != from {
		return false
	}
	cl.phase = releasing
	if cl.timer != nil {
		cl.timer.Stop()
	}
	return true
}

// becomeGone records how the release went, and takes the claim off the client's books.
func (cl *claim) becomeGone(releaseErr error) {
	defer cl.client.unregister(cl)
	defer close(cl.done)
	if keptForMinHold := releaseErr == nil && cl.mayBeStored(); keptForMinHold {
		cl.releaseAfterMinHold()
	}
	cl.mu.Lock()
	cl.phase, cl.releaseErr = gone, releaseErr
	cl.mu.Unlock()

	switch {
	case releaseErr != nil && !errors.Is(releaseErr, ErrLost):
		cl.warn("release failed; the claim will expire", releaseErr)
	case !cl.grantedAt.IsZero():
		cl.debug("lock released")
	}
}

// err returns why the lease ended, or nil. It reads the clock, and ends a lease whose
// time is up without waiting for the timer.
func (cl *claim) err() error {
	cl.mu.Lock()
	defer cl.mu.Unlock()
	if cl.phase == holding && cl.term.expired() {
		cl.mu.Unlock()
		cl.becomeEnding(ErrLost) // which works out why
		cl.mu.Lock()
	}
	return cl.cause
}

// isLive reports whether the claim holds and has time left. The caller holds mu.
func (cl *claim) isLive() bool { return cl.phase == holding && !cl.term.expired() }

var errRemoved = fmt.Errorf("%w: its claim was revoked, or the store no longer has it", ErrLost)

// removed takes the backend's word that the store no longer has id. A waiter finds
// that out by renewing.
func (cl *claim) removed(id string) {
	cl.mu.Lock()
	cl.removedID = id
	holds := cl.phase == holding && cl.id == id
	cl.mu.Unlock()
	if holds {
		cl.becomeEnding(errRemoved)
	}
}

// interruptible returns the context for one request or sleep of a claim that waits or
// holds. It ends with ctx, after d, when the lease ends, or when the client closes.
func (cl *claim) interruptible(ctx context.Context, d time.Duration) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithTimeout(ctx, d)
	cl.mu.Lock()
	cl.interrupt = cancel
	tooLate := cl.phase > holding || cl.client.closed.Load() || cl.phase == waiting && !cl.client.isServing()
	cl.mu.Unlock()
	if tooLate {
		cancel()
	}
	return ctx, cancel
}

func (cl *claim) interruptRequest() {
	cl.mu.Lock()
	interrupt := cl.interrupt
	cl.mu.Unlock()
	if interrupt != nil {
		interrupt()
	}
}

// interruptWait has a claim that waits see that the client has stopped serving.
func (cl *claim) interruptWait() {
	if cl.currentPhase() == waiting { // so it will never hold
		cl.interruptRequest()
	}
}

func (cl *claim) currentPhase() phase {
	cl.mu.Lock()
	defer cl.mu.Unlock()
	return cl.phase
}

// beginRequest waits until the claim has no request in flight. Unless it fails,
// endRequest must follow.
func (cl *claim) beginRequest(ctx context.Context) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	select {
	case cl.inFlight <- struct{}{}:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (cl *claim) endRequest() { <-cl.inFlight }

func (cl *claim) reportLost(err error) {
	cl.warn("lease lost", err)
	cl.traces.lost(err)
}

func (cl *claim) debug(msg string) {
	if log := cl.client.log; log.Enabled(cl.values, slog.LevelDebug) {
		log.DebugContext(cl.values, msg, "name", cl.name, "token", cl.token)
	}
}

func (cl *claim) warn(msg string, err error) {
	cl.client.log.WarnContext(cl.values, msg, "name", cl.name, "token", cl.token, "error", err)
}
