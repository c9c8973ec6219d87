package anylock

import (
	"context"
	"errors"
	"time"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/internal/claimid"
)

// dualClaim is the queuedClaim of a dualStore. It joins the new store's queue only
// when it holds in the old one. Every client takes them in that order, so none
// waits for another in a circle.
type dualClaim struct {
	store    *dualStore
	from, to *singleClaim
	inNew    joinState
	token    Token // set once both hold
}

// joinState is how far a claim has got into the new store.
type joinState int

const (
	notAsked joinState = iota
	unanswered
	joined
)

func (d *dualStore) newID() string { return claimid.Paired(claimid.New()) }

func (d *dualStore) newClaim(c backend.Claim) queuedClaim {
	twin := c
	twin.ID = claimid.Twin(c.ID)
	return &dualClaim{store: d, from: d.from.newUncheckedClaim(c), to: d.to.newUncheckedClaim(twin)}
}

func (c *dualClaim) acquire(ctx context.Context) (status, error) {
	from, err := c.from.acquire(ctx)
	if err != nil {
		return status{}, err
	}
	got, err := c.advance(ctx, from)
	if errors.Is(err, ErrBusy) {
		_, _ = c.from.release(ctx) // if this fails, the core tries again
	}
	return got, err
}

func (c *dualClaim) renew(ctx context.Context, ttl time.Duration) (status, error) {
	switch c.inNew {
	case notAsked:
		from, err := c.from.renew(ctx, ttl)
		if err != nil {
			return status{}, err
		}
		return c.advance(ctx, from)
	case unanswered:
		return status{}, ErrLost // an ID gets one Acquire, so start again
	default:
		from, to, err := both(c.from, c.to, func(one *singleClaim) (status, error) { return one.renew(ctx, ttl) })
		if err != nil {
			return status{}, err
		}
		return c.combine(ctx, from, to)
	}
}

// advance goes on to the new store if the old one has been won.
func (c *dualClaim) advance(ctx context.Context, from status) (status, error) {
	if !from.held {
		return from, nil
	}
	c.inNew = unanswered
	to, err := c.to.acquire(ctx)
	if errors.Is(err, ErrBusy) && c.removeCopiesAhead(ctx) {
		return status{}, errCopyRemoved
	}
	if err != nil {
		return status{}, err
	}
	c.inNew = joined
	return c.combine(ctx, from, to)
}

// errCopyRemoved makes the core try again under a new ID.
var errCopyRemoved = errors.New("the copy of a claim that has ended was in the way")

// removeCopiesAhead leaves a failure to the next pass of carry.
func (c *dualClaim) removeCopiesAhead(ctx context.Context) bool {
	removed, _ := c.store.removeCopiesAhead(ctx, c.from.claim.Name, c.from.claim.ID)
	return removed
}

// combine makes one status of two, and draws the token when both first hold.
func (c *dualClaim) combine(ctx context.Context, from, to status) (status, error) {
	if !to.held {
		c.removeCopiesAhead(ctx) // which wakes this claim
	}
	if to.held && c.token == 0 {
		marks, err := c.store.checkEpochs(ctx)
		if err != nil {
			return status{}, err
		}
		epoch, fromNew := marks.tokenSource(c.store.from.epoch)
		source := from
		if fromNew {
			source = to
		}
		c.token = newToken(epoch, source.token.number())
	}
	return status{held: from.held && to.held, token: c.token, sent: earlier(from.sent, to.sent), until: earlier(from.until, to.until)}, nil
}

// wait never ends in a grant, since that takes a renewal of both.
func (c *dualClaim) wait(ctx context.Context) status {
	if c.inNew == joined {
		c.to.wait(ctx)
	} else {
		c.from.wait(ctx)
	}
	return status{}
}

func (c *dualClaim) release(ctx context.Context) (bool, error) {
	from, to, err := both(c.from, c.to, func(one *singleClaim) (bool, error) { return one.release(ctx) })
	return from && to, err
}

func (c *dualClaim) restoreUntil(end time.Time) {
	c.from.restoreUntil(end)
	c.to.restoreUntil(end)
}

func (c *dualClaim) renewLasting(ctx context.Context, ttl time.Duration) (status, error) {
	from, to, err := both(c.from, c.to, func(one *singleClaim) (status, error) { return one.renewLasting(ctx, ttl) })
	if err != nil {
		return status{}, err
	}
	return c.combine(ctx, from, to)
}

func (c *dualClaim) disown() {
	c.from.disown()
	c.to.disown()
}

func (c *dualClaim) handle() (string, []uint32) { return c.from.claim.ID, c.store.fingerprints() }

func (c *dualClaim) mayBeStored() bool { return c.from.mayBeStored() || c.to.mayBeStored() }
