package anylock

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/anylock/anylock/backend"
)

// lateRequest is how long a request whose answer has not come is still expected to arrive.
const lateRequest = 5 * time.Second

// takeover is one try at giving a detached claim a new ID.
type takeover struct {
	queuedClaim // the claim under its new ID; nil until it is adopted

	of         handle
	newID      string
	touched    []part    // those that Replace has been sent for, as they were before
	replaced   bool      // a Replace has worked
	unanswered time.Time // when a Replace last failed that may yet arrive
}

// step goes as far as it can, and may be repeated. It returns a grant that is fit to hand out.
func (t *takeover) step(ctx context.Context, cl *claim) (status, error) {
	if t.queuedClaim == nil {
		if err := t.adopt(ctx, cl); err != nil {
			return status{}, err
		}
	}
	// A shorter TTL has to wait, since the claim may yet be given back.
	ttl := max(cl.opts.ttl, wholeMilliseconds(cl.opts.minHold), min(t.of.hold.limit(t.of.ttl), cl.client.longestTTL()))
	got, err := t.renew(ctx, ttl)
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

func (t *takeover) adopt(ctx context.Context, cl *claim) error {
	parts, err := cl.client.locate(ctx, t.of, t.newID)
	if err != nil {
		return err
	}
	var adopted []*singleClaim
	for _, p := range parts {
		if err := t.replace(ctx, p); err != nil {
			return err
		}
		one, err := p.adopt(ctx, p.newID, backend.Claim{TTL: cl.opts.ttl, Lost: func() { cl.removed(parts[0].newID) }})
		if err != nil {
			return err
		}
		adopted = append(adopted, one)
	}
	t.queuedClaim = adopted[0]
	if len(adopted) == 2 {
		t.queuedClaim = &dualClaim{store: cl.client.store.(*dualStore), from: adopted[0], to: adopted[1], inNew: joined, token: t.of.token}
	}
	return nil
}

// replace gives p its new ID, unless an earlier step has.
func (t *takeover) replace(ctx context.Context, p part) error {
	if p.entry.ID != p.newID {
		if !slices.ContainsFunc(t.touched, func(other part) bool { return other.store == p.store }) {
			t.touched = append(t.touched, p)
		}
		switch err := p.replace(ctx, p.entry.ID, p.newID); {
		case errors.Is(err, ErrLost):
			return errReplacedMeanwhile
		case backend.IsQuarantine(err) || backend.IsPermanent(err):
			return err
		case err != nil:
			t.unanswered = time.Now()
			return err
		}
	}
	t.replaced = true
	return nil
}

// granted returns the grant of a step that has worked.
func (t *takeover) granted(got status, at time.Time) grant {
	for _, p := range t.touched {
		p.store.restorer.dropHold(p.entry.ID) // in case this client detached it
	}
	got.token = t.of.token
	id, _ := t.handle()
	return grant{status: got, queued: t.queuedClaim, id: id, at: at}
}

// errReplacedMeanwhile has the step repeated. Only a listing can tell whether
// that was another's doing, or that of a request of ours whose answer was lost.
var errReplacedMeanwhile = errors.New("the claim changed its ID during the call")

// errMayYetArrive has the giving back repeated.
var errMayYetArrive = errors.New("a request to take the claim over may yet arrive")

// giveBack undoes the takeover, so that the handle works again.
func (t *takeover) giveBack(ctx context.Context) error {
	inDoubt := time.Since(t.unanswered) < lateRequest
	for _, p := range slices.Backward(t.touched) {
		if err := p.giveBack(ctx); err != nil {
			return err
		}
		p.disown(p.newID)
	}
	if inDoubt {
		return errMayYetArrive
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
	_, ours := findID(entries, p.newID, p.entry.ID)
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
