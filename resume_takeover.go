package anylock

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/anylock/anylock/backend"
)

// takeover is one try at giving a detached claim a new ID.
type takeover struct {
	queuedClaim // the claim under its new ID; nil until it is adopted

	of       handle
	newID    string
	touched  []part // those that Replace has been sent for, as they were before
	replaced bool   // a Replace has worked
	askedTTL time.Duration
}

// step goes as far as it can, and may be repeated. It returns a grant that is fit to hand out.
func (t *takeover) step(ctx context.Context, cl *claim) (status, error) {
	if t.queuedClaim == nil {
		if err := t.adopt(ctx, cl); err != nil {
			return status{}, err
		}
	}
	t.askedTTL = max(cl.opts.ttl, wholeMilliseconds(cl.opts.minHold))
	got, err := t.renew(ctx, t.askedTTL)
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
	if ttl := t.of.hold.limit(t.of.ttl); t.queuedClaim != nil && t.askedTTL < ttl {
		_, _ = t.renew(ctx, ttl) // if this fails, the claim only runs out sooner
	}
	for _, p := range slices.Backward(t.touched) {
		if err := p.giveBack(ctx); err != nil {
			return err
		}
		p.disown(p.newID)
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
