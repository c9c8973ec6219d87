package anylock

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"time"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/internal/claimid"
)

// Resume takes up a claim that [Client.Detach] left, and returns a lease with the same
// token. Nobody else has held the name in between. The claim keeps its mode, its owner,
// and its minimum and maximum hold. Its TTL stays too, unless WithTTL is given.
//
// A handle works once: of two that resume it, one gets the lease and the other ErrLost.
// It is ErrLost too once the claim has run out. A handle that is mangled or from another
// store is ErrInvalid. After ErrUnavailable, the client gives the claim back behind the
// call, so the handle can be tried again.
//
// Like Lock, Resume waits through a quarantine, for up to WithMaxWait.
func (c *Client) Resume(ctx context.Context, text Handle, opts ...Option) (Lease, error) {
	h, err := c.checkHandle(text)
	if err != nil {
		return nil, c.wrapError("resume", h.name, err)
	}
	l, err := c.resume(ctx, h, opts)
	return asLease(l, c.wrapError("resume", h.name, err))
}

func (c *Client) resume(ctx context.Context, h handle, opts []Option) (*lease, error) {
	start := time.Now()
	o := c.resumeOptions(h, opts)
	if o.err != nil {
		return nil, o.err
	}
	done, err := c.useHandle(ctx, h)
	if err != nil {
		return nil, err
	}
	r := &resumer{handle: h, start: start}
	l, err := c.newLease(ctx, h.name, o, r.resume)
	if err == nil && o.ttl < h.ttl {
		l.claim.renewSoon() // which gives the store the shorter TTL
	}
	if err == nil || r.cl == nil {
		done()
		return l, err
	}
	go func() {
		<-r.cl.done // it has given the claim back
		done()
	}()
	return nil, err
}

// resumeOptions puts what h says in place of the client's defaults.
func (c *Client) resumeOptions(h handle, opts []Option) options {
	o := c.defaults
	o.ttl, o.limit = min(h.ttl, c.longestTTL()), h.limit
	o.minHold, o.maxHold = 0, 0
	o = o.with(opts, c.info)
	o.require(!o.given.atLeastOnce && !o.given.freeOnError, "option: AtLeastOnce and FreeOnError need a function, and Resume takes none")
	o.require(o.limit == h.limit, "option: a claim that is resumed keeps its mode")
	o.minHold = max(o.minHold, time.Until(h.hold.minEnd))
	if !h.hold.maxEnd.IsZero() {
		o.maxHold = min(cmp.Or(o.maxHold, forever), max(time.Until(h.hold.maxEnd), time.Millisecond))
	}
	return o
}

func (c *Client) longestTTL() time.Duration { return cmp.Or(c.info.MaxTTL, maxTTL) }

// maxSplits is how often a Resume starts again after it had only some of a store's nodes.
const maxSplits = 6

// resumer takes a detached claim from its handle to a grant, on the caller's goroutine.
type resumer struct {
	cl     *claim
	handle handle
	start  time.Time // from which the holds in cl.opts count
	splits int
	pause  backoff

	quarantined sync.Once
}

// resume leaves in cl.queued a takeover, whose release gives the claim back.
func (r *resumer) resume(cl *claim, caller context.Context) (grant, error) {
	r.cl = cl
	c := cl.client
	ctx, stop := c.untilShutdown(caller)
	defer stop()
	t := r.newTakeover()
	for {
		var got status
		err := c.retry(ctx, func(ctx context.Context) (err error) {
			got, err = t.step(ctx, cl)
			return err
		})
		switch {
		case !c.isServing():
			return grant{}, ErrClosed
		case err == nil:
			return t.granted(got, r.start), nil
		case ctx.Err() != nil:
			return grant{}, err
		case backend.IsQuarantine(err) && (cl.opts.maxWait < 0 || time.Since(r.start) < cl.opts.maxWait):
			c.logQuarantine(ctx, err)
			r.quarantined.Do(func() { cl.traces.quarantined(err) })
			sleep(ctx, min(quarantinePause(err), cl.opts.ttl/3))
		case errors.Is(err, ErrLost) && (t.replaced || r.splits > 0) && r.splits < maxSplits:
			// On a store of several nodes, those who resume at once can each get a few.
			if err := c.retry(ctx, t.giveBack); err != nil {
				return grant{}, err
			}
			r.splits++
			r.pause.sleep(ctx, minTimeout)
			t = r.newTakeover()
		default:
			return grant{}, err
		}
	}
}

// newTakeover draws a new ID, so that no late request of an earlier try can touch the claim.
func (r *resumer) newTakeover() *takeover {
	t := &takeover{of: r.handle, newID: claimid.Successor(r.handle.id)}
	r.cl.queued = t
	return t
}
