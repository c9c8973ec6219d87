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

// Detach hands a lease over to whoever resumes the handle, in any process. It renews l,
// ends it with ErrDetached, and leaves its claim in the store, where it lasts one TTL.
// So take the lock with a TTL that covers the hand-over, or see [Client.RenewHandle].
// Unlock of l then does nothing.
//
// If Detach fails, there is no handle, and l is as it was.
//
// A detached claim has no holder who could be told of its loss. Resume finds that out,
// but work that goes on meanwhile must be fenced with the lease's token.
func (c *Client) Detach(ctx context.Context, l Lease) (Handle, error) {
	own, ok := l.(*lease)
	if !ok || own.claim.client != c {
		return "", c.wrapError("detach", "", fmt.Errorf("%w lease: it is not one of this client's", ErrInvalid))
	}
	h, err := own.detach(ctx)
	return h, c.wrapError("detach", own.Name(), err)
}

var errReentered = fmt.Errorf("%w lease: it has been re-entered, and the other holder may still be at work", ErrInvalid)

func (l *lease) detach(ctx context.Context) (Handle, error) {
	cl := l.claim
	if err := cmp.Or(l.Err(), cl.client.store.canHandOver()); err != nil {
		return "", err
	}
	cl.mu.Lock()
	shared := len(cl.leases) > 1
	cl.detaching.Add(1) // so none joins from here on
	cl.mu.Unlock()
	defer cl.detaching.Add(-1)
	if shared {
		return "", errReentered
	}
	if err := l.renew(ctx, byDetach); err != nil {
		return "", err
	}

	h := handle{name: cl.name, token: cl.token, limit: cl.opts.limit, ttl: cl.opts.ttl, hold: cl.opts.holdFrom(cl.grantedAt)}
	h.id, h.stores = cl.queued.handle()
	defer cl.releaseInBackground() // in case a hook panics
	cl.becomeEnding(ErrDetached)
	if err := cl.err(); !errors.Is(err, ErrDetached) {
		return "", err
	}
	// This only has the backend let go, and must be over before the handle can be resumed here.
	_ = cl.releaseAndWait(context.WithoutCancel(ctx), callTimeout)
	return h.encode(), nil
}

// RenewHandle makes a detached claim last another TTL. The handle stays the same. Its
// errors are those of [Client.Resume].
func (c *Client) RenewHandle(ctx context.Context, text Handle) error {
	h, err := c.checkHandle(text)
	if err != nil {
		return c.wrapError("renew", h.name, err)
	}
	done, err := c.useHandle(ctx, h)
	if err == nil {
		defer done()
		err = c.call(ctx, func(ctx context.Context) error { return c.renewHandle(ctx, h) })
	}
	return c.wrapError("renew", h.name, err)
}

func (c *Client) renewHandle(ctx context.Context, h handle) error {
	parts, err := c.locate(ctx, h, h.id)
	if err != nil {
		return err
	}
	ttl := min(h.hold.limit(h.ttl), c.longestTTL())
	return cmp.Or(inParallel(len(parts), len(parts), func(i int) error {
		adopted, err := parts[i].adopt(ctx, parts[i].entry.ID, backend.Claim{TTL: ttl})
		defer adopted.disown()
		if err == nil {
			_, err = adopted.renew(ctx, ttl)
		}
		return err
	})...)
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
	errStale := fmt.Errorf("%w: the handle's claim has been resumed, released or revoked, or has run out", ErrLost)
	if slices.ContainsFunc(c.store.fingerprints(), func(f uint32) bool { return slices.Contains(h.stores, f) }) {
		return nil, errStale
	}
	return nil, fmt.Errorf("%w handle: it is from another store or namespace (or if that is this one under another address, %w)", ErrInvalid, errStale)
}
