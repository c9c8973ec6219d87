package anylock

import (
	"cmp"
	"context"
	"errors"
	"slices"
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
	o.ttl, o.limit = min(h.ttl, cmp.Or(c.info.MaxTTL, maxTTL)), h.limit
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

// maxSplits is how often a Resume starts again after it had only some of a store's nodes.
const maxSplits = 6

// resumer takes a detached claim from its handle to a grant, on the caller's goroutine.
type resumer struct {
	cl     *claim
	handle handle
	start  time.Time // from which the holds in cl.opts count
	splits int
	pause  backoff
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
			got.token = r.handle.token
			return grant{status: got, queued: t.queuedClaim, id: t.newID, at: r.start}, nil
		case ctx.Err() != nil:
			return grant{}, err
		case backend.IsQuarantine(err) && (cl.opts.maxWait < 0 || time.Since(r.start) < cl.opts.maxWait):
			c.logQuarantine(ctx, err)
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

// takeover is one try at giving a detached claim a new ID.
type takeover struct {
	queuedClaim // the claim under its new ID; nil until it is adopted

	of       handle
	newID    string
	touched  []part // those that Replace has been sent for, as they were before
	replaced bool   // a Replace has worked
}

// step goes as far as it can, and may be repeated. It returns a grant that is fit to hand out.
func (t *takeover) step(ctx context.Context, cl *claim) (status, error) {
	if t.queuedClaim == nil {
		if err := t.adopt(ctx, cl); err != nil {
			return status{}, err
		}
	}
	got, err := t.renew(ctx, max(cl.opts.ttl, wholeMilliseconds(cl.opts.minHold)))
	if err != nil {
		return status{}, err
	}
	// A store in quarantine may have forgotten that another has resumed the claim, whose lease must run out first.
	if err := cl.client.store.ping(ctx); err != nil {
		return status{}, err
	}
	if !got.held || time.Since(got.sent) >= got.length(cl.opts.ttl)/2 {
		return status{}, errSlow
	}
	return got, nil
}

// adopt takes the parts in order, so of two that resume a claim in a move, one gets both.
func (t *takeover) adopt(ctx context.Context, cl *claim) error {
	parts, err := cl.client.locate(ctx, t.of, t.newID)
	if err != nil {
		return err
	}
	var adopted []*singleClaim
	for i, p := range parts {
		if p.entry.ID != p.newID {
			if i == len(t.touched) {
				t.touched = append(t.touched, p)
			}
			err := p.replace(ctx, p.entry.ID, p.newID)
			if errors.Is(err, ErrLost) {
				return errReplacedMeanwhile
			}
			if err != nil {
				return err
			}
		}
		t.replaced = true
		one, err := p.adopt(ctx, p.newID, backend.Claim{TTL: cl.opts.ttl, Lost: func() { cl.removed(t.newID) }})
		if err != nil {
			return err
		}
		adopted = append(adopted, one)
	}
	for _, p := range t.touched {
		p.store.restorer.dropHold(p.entry.ID)
	}

	t.queuedClaim = adopted[0]
	if len(adopted) == 2 {
		t.queuedClaim = &dualClaim{store: cl.client.store.(*dualStore), from: adopted[0], to: adopted[1], inNew: joined, token: t.of.token}
	}
	return nil
}

// errReplacedMeanwhile has the step repeated. Only a listing can tell whether
// that was another's doing, or that of a request of ours whose answer was lost.
var errReplacedMeanwhile = errors.New("the claim changed its ID during the call")

// giveBack undoes the takeover, so that the handle works again.
func (t *takeover) giveBack(ctx context.Context) error {
	for _, p := range slices.Backward(t.touched) {
		p.disown(p.newID)
		if err := p.giveBack(ctx); err != nil {
			return err
		}
	}
	t.touched = nil
	return nil
}

// giveBack gives the claim its old ID again. But if another has won it, what is left
// under the new ID is on a minority of the store's nodes, and is removed.
func (p part) giveBack(ctx context.Context) error {
	entries, err := listAll(ctx, p.store, p.entry.Name, false)
	if err != nil {
		return err
	}
	_, ours := findHolder(entries, func(id string) bool { return id == p.newID || id == p.entry.ID })
	if _, taken := findOrigin(entries, p.newID); taken && !ours {
		_, err := p.store.remove(ctx, p.entry.Name, p.newID)
		return err
	}
	err = p.replace(ctx, p.newID, p.entry.ID)
	if errors.Is(err, ErrLost) {
		return nil
	}
	return err
}

func (t *takeover) release(ctx context.Context) (bool, error) { return true, t.giveBack(ctx) }
func (t *takeover) mayBeStored() bool                         { return len(t.touched) > 0 }
