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

// claim is one request for a name, through its whole life: it waits (wait.go),
// holds and is renewed (renew.go), ends (here) and leaves the store (release.go).
// Callers see it through one lease, or more with re-entry.
type claim struct {
	client *Client
	name   string
	opts   options
	traces traces

	// values is the context that Lock was given. Its end means nothing to the claim.
	values context.Context

	// From the grant on, these two are guarded by upkeep.turn.
	place place
	pace  pace

	// Fixed at the grant.
	id      string
	token   Token
	granted time.Time

	waived    atomic.Bool  // the minimum hold no longer counts
	functions atomic.Int32 // calls of Do, Lead and Once that are running under it

	mu         sync.Mutex
	held       bool               // it was granted
	cause      error              // why it ended; set once
	interrupt  context.CancelFunc // ends what the wait or the renewals are doing
	upkeep     *upkeep            // nil until the first renewal
	leases     []*lease
	validUntil time.Time
	asked      time.Time     // under ManualRenew, when the TTL that was asked for ends
	span       time.Duration // how long the last renewal was good for
	renewErr   error         // why the last renewal failed
	renewAt    time.Time     // zero if no renewal is due, or one is under way
	timer      *time.Timer   // at renewAt or validUntil; after the end, at the time to leave
	removedID  string        // the last ID that the backend said was gone
	leaving    bool

	gone     chan struct{} // closed when leaving has succeeded or been given up
	leaveErr error         // read after gone
}

// lock is the one way to a lease.
func (c *Client) lock(ctx context.Context, name string, o options) (*lease, error) {
	l, err := c.grant(ctx, name, o)
	return l, c.failed("lock", name, err)
}

func (c *Client) grant(ctx context.Context, name string, o options) (*lease, error) {
	if err := errors.Join(checkName(name), o.err); err != nil {
		return nil, err
	}
	if c.isClosed() {
		return nil, ErrClosed
	}
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	if l, err := c.reenter(ctx, name, o); l != nil || err != nil {
		return l, err
	}

	cl := &claim{client: c, name: name, opts: o, values: ctx, gone: make(chan struct{})}
	if err := c.admit(cl); err != nil {
		return nil, err
	}
	for _, start := range c.config.traces {
		cl.traces = append(cl.traces, start(ctx, TraceRequest{Name: name, Store: c.info.Store, Limit: o.limit}))
	}

	got, sent, err := cl.wait(ctx)
	if err != nil {
		cl.abandon()
		cl.traces.refused(err)
		return nil, err
	}
	return cl.hold(cl.traces.granted(ctx, got.token), got, sent)
}

// hold turns a grant into the first lease.
func (cl *claim) hold(ctx context.Context, got standing, sent time.Time) (*lease, error) {
	cl.mu.Lock()
	if cause := cl.cause; cause != nil {
		cl.mu.Unlock()
		cl.abandon()
		cl.traces.ended(cause)
		return nil, cause
	}
	cl.held, cl.interrupt = true, nil
	cl.extend(got, sent, true)
	l, removed := cl.newLease(ctx), cl.removedID == cl.id
	cl.mu.Unlock()

	cl.debug("lock granted")
	if removed {
		_ = cl.end(errRemoved)
	}
	return l, nil
}

// err returns why the claim ended, ending it first if its time is up.
func (cl *claim) err() error {
	cl.mu.Lock()
	cause := cl.cause
	if cause == nil && !cl.expired() {
		cl.mu.Unlock()
		return nil
	}
	cl.mu.Unlock()
	return cl.end(cause)
}

// expired reads both clocks, since the monotonic one stops while a machine
// sleeps. The caller holds mu.
func (cl *claim) expired() bool {
	now := time.Now()
	return cl.held && (!now.Before(cl.validUntil) || !now.Round(0).Before(cl.validUntil.Round(0)))
}

// end ends the claim and its leases, and returns the cause. The first cause
// stands, and a claim whose time is up was lost whatever ends it.
func (cl *claim) end(cause error) error {
	cl.mu.Lock()
	if cl.cause != nil {
		defer cl.mu.Unlock()
		return cl.cause
	}
	return cl.endAndUnlock(cause)
}

// endAndUnlock is end for a caller that holds mu and has seen the claim live or
// expired. Contexts and hooks run without mu, since they can call back.
func (cl *claim) endAndUnlock(cause error) error {
	if cause == nil || cl.expired() {
		cause = cl.whyExpired()
	}
	cl.cause = cause
	held, leases, interrupt := cl.held, slices.Clone(cl.leases), cl.interrupt
	lost := errors.Is(cause, ErrLost)
	if held {
		cl.timer.Stop()
	}
	if held && !errors.Is(cause, ErrReleased) {
		// The holder may still be at work. Unless it unlocks, the name stays taken until
		// ValidUntil and for the margin, which is the holder's time to notice.
		cl.timer = time.AfterFunc(max(time.Until(cl.validUntil), 0)+cl.margin(), cl.leaveBehind)
	}
	cl.mu.Unlock()

	for _, l := range leases {
		_ = l.end(cause)
	}
	if interrupt != nil {
		interrupt()
	}
	if held {
		cl.traces.ended(cause)
	}
	if lost {
		cl.reportLost(cause)
	}
	return cause
}

func (cl *claim) whyExpired() error {
	switch {
	case cl.opts.maxHold > 0 && !cl.validUntil.Before(cl.granted.Add(cl.opts.maxHold-cl.margin())):
		return fmt.Errorf("%w: its maximum hold of %v is over", ErrLost, cl.opts.maxHold)
	case cl.renewErr != nil:
		return fmt.Errorf("%w: it could not be renewed in time: %s", ErrLost, cl.renewErr.Error())
	default:
		return fmt.Errorf("%w: it was not renewed within its TTL of %v", ErrLost, cl.opts.ttl)
	}
}

var errRemoved = fmt.Errorf("%w: its claim was revoked, or the store no longer has it", ErrLost)

// removed ends the claim if it holds under id. A waiter finds out by renewing.
func (cl *claim) removed(id string) {
	cl.mu.Lock()
	holds := cl.held && cl.id == id
	cl.removedID = id
	cl.mu.Unlock()
	if holds {
		_ = cl.end(errRemoved)
	}
}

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
