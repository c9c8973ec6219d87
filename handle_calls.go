package anylock

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/anylock/anylock/backend"
)

// RenewHandle makes a detached claim last another TTL. The handle stays the same. Its
// errors are those of [Client.Resume].
func (c *Client) RenewHandle(ctx context.Context, text Handle) error {
	return c.callWithHandle(ctx, "renew", text, func(ctx context.Context, h handle) error {
		return c.renewHandle(ctx, h, h.hold.limit(h.ttl))
	})
}

// UnlockHandle frees a detached claim or, within a minimum hold, has it end with that. Its errors
// are those of [Client.Resume]. After ErrUnavailable it can be called again.
func (c *Client) UnlockHandle(ctx context.Context, text Handle) error {
	var parts []part // once they are known, an earlier try may have removed them
	return c.callWithHandle(ctx, "unlock", text, func(ctx context.Context, h handle) (err error) {
		if left := time.Until(h.hold.minEnd); left >= minTTL {
			return c.renewHandle(ctx, h, wholeMilliseconds(left))
		}
		inDoubt := parts != nil
		if !inDoubt {
			parts, err = c.locate(ctx, h, h.id)
		}
		return cmp.Or(err, inEach(parts, func(_ int, p part) error { return p.release(ctx, inDoubt) }))
	})
}

func (c *Client) callWithHandle(ctx context.Context, op string, text Handle, request func(context.Context, handle) error) error {
	h, err := c.checkHandle(text)
	if err != nil {
		return c.wrapError(op, h.name, err)
	}
	done, err := c.useHandle(ctx, h)
	if err == nil {
		defer done()
		err = c.call(ctx, func(ctx context.Context) error { return request(ctx, h) })
	}
	return c.wrapError(op, h.name, err)
}

func inEach(parts []part, f func(int, part) error) error {
	return cmp.Or(inParallel(len(parts), len(parts), func(i int) error { return f(i, parts[i]) })...)
}

func (c *Client) renewHandle(ctx context.Context, h handle, ttl time.Duration) error {
	parts, err := c.locate(ctx, h, h.id)
	if err != nil {
		return err
	}
	_, err = c.renewParts(ctx, parts, ttl)
	return err
}

// renewParts returns the earliest time at which another claim can take the place of one of them.
func (c *Client) renewParts(ctx context.Context, parts []part, ttl time.Duration) (time.Time, error) {
	ttl = min(ttl, c.longestTTL())
	ends := make([]time.Time, len(parts))
	err := inEach(parts, func(i int, p part) error {
		adopted, err := p.adopt(ctx, p.entry.ID, backend.Claim{TTL: ttl})
		defer adopted.disown()
		if err != nil {
			return err
		}
		got, err := adopted.renew(ctx, ttl)
		if errors.Is(err, ErrLost) || err == nil && !got.held {
			return errStale
		}
		ends[i] = got.until
		return err
	})
	return slices.MinFunc(ends, time.Time.Compare), err
}

// checkHandle decodes a handle that this client can use.
func (c *Client) checkHandle(text Handle) (handle, error) {
	h, err := text.decode()
	if err == nil && !h.hold.maxEnd.IsZero() && time.Until(h.hold.maxEnd) < minTTL {
		err = fmt.Errorf("%w: its maximum hold is over", ErrLost)
	}
	return h, cmp.Or(err, c.store.canHandOver())
}

// useHandle waits until no other call of this client is using h. A backend keeps one
// record for an ID, and a Resume that has failed may still have to give the claim back.
func (c *Client) useHandle(ctx context.Context, h handle) (done func(), _ error) {
	timeout := time.After(lateRequest + callTimeout)
	for {
		c.mu.Lock()
		use, inUse := c.handlesInUse[h.id]
		if !inUse {
			use = make(chan struct{})
			c.handlesInUse[h.id] = use
		}
		c.mu.Unlock()
		if !inUse {
			return func() {
				c.mu.Lock()
				defer c.mu.Unlock()
				delete(c.handlesInUse, h.id)
				close(use)
			}, nil
		}
		select {
		case <-use:
		case <-ctx.Done():
			return nil, ctx.Err()
		case <-timeout:
			return nil, fmt.Errorf("%w: an earlier call with this handle is still waiting for it", ErrUnavailable)
		}
	}
}

var errStale = fmt.Errorf("%w: the handle's claim has been resumed, released or revoked, or has run out", ErrLost)

// locate is store.locate with an error for a claim that is not there.
func (c *Client) locate(ctx context.Context, h handle, newID string) ([]part, error) {
	parts, err := c.store.locate(ctx, h, newID)
	if len(parts) > 0 || err != nil {
		return parts, err
	}
	// In a quarantine, a client that knew the claim may yet put it back.
	if err := c.store.ping(ctx); err != nil {
		return nil, err
	}
	if slices.ContainsFunc(c.store.fingerprints(), func(f uint32) bool { return slices.Contains(h.stores, f) }) {
		return nil, errStale
	}
	return nil, fmt.Errorf("%w handle: it is from another store or namespace (or if that is this one under another address, %w)", ErrInvalid, errStale)
}
