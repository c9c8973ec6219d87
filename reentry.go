package anylock

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/anylock/anylock/backend"
)

// leaseContext is a context that ends with leases. It reads their clocks, so it
// is right before their timers fire, and it tells nested calls what is held.
type leaseContext struct {
	context.Context
	leases []*lease // by name
	// safeUntil is a time before which none of the leases runs out, or nil.
	safeUntil atomic.Pointer[time.Time]
}

// heldKey finds in a context the claim that a client has on a name.
type heldKey struct {
	client *Client
	name   string
}

func (c *leaseContext) Done() <-chan struct{} {
	c.poll()
	return c.Context.Done()
}

func (c *leaseContext) Err() error {
	c.poll()
	return c.Context.Err()
}

// poll ends the context if a lease has run out. Whatever else ends a lease ends the context too.
func (c *leaseContext) poll() {
	if until := c.safeUntil.Load(); until != nil && !hasPassed(*until) || c.Context.Err() != nil {
		return
	}
	until := time.Now().Add(maxTTL)
	for _, l := range c.leases {
		until = earlier(until, l.ValidUntil())
		_ = l.Err()
	}
	c.safeUntil.Store(&until)
}

func (c *leaseContext) Value(key any) any {
	if k, ok := key.(heldKey); ok {
		if l := c.find(k.name); l != nil && l.claim.client == k.client {
			return l.claim
		}
	}
	return c.Context.Value(key)
}

func (c *leaseContext) find(name string) *lease {
	at, ok := slices.BinarySearchFunc(c.leases, name, func(l *lease, name string) int { return strings.Compare(l.Name(), name) })
	if !ok {
		return nil
	}
	return c.leases[at]
}

// reenter returns a new handle if ctx comes from a live lease on name, and
// neither a lease nor an error if it does not.
func (c *Client) reenter(ctx context.Context, name string, o options) (*lease, error) {
	cl, _ := ctx.Value(heldKey{c, name}).(*claim)
	if cl == nil {
		return nil, nil
	}
	cl.mu.Lock()
	defer cl.mu.Unlock()
	switch held := cl.opts.limit; {
	case !cl.isLive() || len(cl.leases) == 0: // with none, Unlock is about to end it
		return nil, nil
	case o.limit != backend.Shared && (held == backend.Shared || held > o.limit):
		return nil, fmt.Errorf("%w: this context holds the name in a weaker mode, which cannot be upgraded", ErrDeadlock)
	case cl.detaching.Load() > 0:
		return nil, fmt.Errorf("%w: this context's lease on the name is being detached", ErrDeadlock)
	case !o.reentrant:
		return nil, fmt.Errorf("%w: this context already holds the name; pass Reentrant() to join that lease", ErrDeadlock)
	}
	return cl.newLease(ctx), nil
}
