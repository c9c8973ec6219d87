package anylock

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/internal/claimid"
	"github.com/anylock/anylock/internal/lending"
)

func init() {
	lending.From = func(client any) lending.Lender {
		c := client.(*Client)
		c.lends = true
		return lender{c}
	}
}

// lender does for anylock serve what Detach, RenewHandle and UnlockHandle do. But the claim has a
// live holder, who is told how long it may rely on each answer. And each call is one request, where it can be.
type lender struct{ *Client }

func (c lender) Lend(held any) (string, time.Time, error) {
	l := held.(*lease)
	validUntil := l.ValidUntil()
	err := c.store.canHandOver()
	var h handle
	if err == nil {
		h, err = l.leave()
	}
	if err != nil {
		return "", time.Time{}, c.wrapError("lock", l.Name(), err)
	}
	if p, ok := c.partOf(h, ""); ok {
		p.store.restorer.dropHold(h.id) // its holder will reclaim it
	}
	return string(h.encode()), validUntil, nil
}

// partOf returns the claim of h without asking the store, if h was made for the client's one store.
func (c lender) partOf(h handle, owner string) (part, bool) {
	s, single := c.store.(*singleStore)
	entry := Entry{Name: h.name, ID: h.id, Owner: owner, Limit: h.limit, Token: h.token}
	return part{store: s, entry: entry}, single && slices.Equal(h.stores, s.fingerprints())
}

func (c lender) Renew(ctx context.Context, r lending.Renewal) (validUntil time.Time, err error) {
	if o := c.options([]Option{WithOwner(r.Owner)}); o.err != nil {
		return time.Time{}, c.wrapError("renew", "", o.err)
	}
	err = c.callWithHandle(ctx, "renew", Handle(r.Handle), func(ctx context.Context, h handle) (err error) {
		own, known := c.partOf(h, r.Owner)
		parts := []part{own}
		if !known || !r.Reclaim {
			if parts, err = c.locate(ctx, h, h.id); err != nil {
				return err
			}
		}
		// The claim outlasts a maximum hold by a margin, in which its holder can stop.
		stored := h.hold
		if !stored.maxEnd.IsZero() {
			stored.maxEnd = stored.maxEnd.Add(marginOf(h.ttl))
		}
		start := time.Now()
		until, err := c.renewParts(ctx, parts, stored.limit(h.ttl))
		for _, p := range parts {
			if !r.Last {
				p.store.restorer.dropHold(p.entry.ID)
			}
		}
		until = earlier(until, start.Add(h.ttl))
		validUntil = until.Add(-marginOf(until.Sub(start)))
		if !h.hold.maxEnd.IsZero() {
			validUntil = earlier(validUntil, time.Now().Add(time.Until(h.hold.maxEnd)))
		}
		return err
	})
	return validUntil, err
}

func (c lender) Unlock(ctx context.Context, r lending.Release) error {
	h, err := Handle(r.Handle).decode()
	if err == nil && !r.Done.IsZero() {
		err = c.markDone(ctx, h, r.Done)
	}
	if err != nil {
		return c.wrapError("unlock", h.name, err)
	}
	h.hold.maxEnd = time.Time{} // a holder that has overrun it still frees the name
	if r.LiftMinHold {
		h.hold.minEnd = time.Time{}
	}
	own, known := c.partOf(h, "")
	if known && time.Until(h.hold.minEnd) < minTTL {
		err = c.wrapError("unlock", h.name, c.releasePart(ctx, h, own))
	} else {
		err = c.UnlockHandle(ctx, h.encode())
	}
	if errors.Is(err, ErrLost) {
		// It may have been revoked, and then holds up the queue under another ID. If this fails, that runs out.
		_ = c.call(ctx, func(ctx context.Context) error {
			_, err := c.store.remove(ctx, h.name, claimid.Revoked(h.id))
			return err
		})
	}
	return err
}

// releasePart is UnlockHandle for a claim that need not be looked up.
func (c lender) releasePart(ctx context.Context, h handle, p part) error {
	done, err := c.useHandle(ctx, h)
	if err != nil {
		return err
	}
	defer done()
	tries := 0
	return c.call(ctx, func(ctx context.Context) error {
		tries++
		return p.release(ctx, tries > 1)
	})
}

func (c lender) markDone(ctx context.Context, h handle, tick time.Time) error {
	if err := checkTick(tick); err != nil {
		return err
	}
	return c.call(ctx, func(ctx context.Context) error {
		_, err := c.store.mark(ctx, h.name, tick.UnixMilli())
		return backend.IgnoreQuarantine(err)
	})
}
