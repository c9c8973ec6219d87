package anylock

import (
	"cmp"
	"context"
	"errors"
	"fmt"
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
	h, err := l.leave()
	if err != nil {
		return "", err
	}
	return h.encode(), nil
}

// leave ends l, and leaves its claim, which must be lasting, in the store.
func (l *lease) leave() (handle, error) {
	cl := l.claim
	h := handle{name: cl.name, token: cl.token, limit: cl.opts.limit, ttl: cl.opts.ttl, hold: cl.opts.holdFrom(cl.grantedAt)}
	h.id, h.stores = cl.queued.handle()
	defer cl.releaseInBackground() // in case a hook panics
	cl.becomeEnding(ErrDetached)
	if err := cl.err(); !errors.Is(err, ErrDetached) {
		return handle{}, err
	}
	// This only has the backend let go, and must be over before the handle can be resumed here.
	_ = cl.releaseAndWait(context.Background(), callTimeout)
	return h, nil
}
