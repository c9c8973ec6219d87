package casbackend

import (
	"context"
	"time"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/backend/kit"
	"github.com/anylock/anylock/backend/queue"
)

// idleFollow is the longest that follow goes without a read, and so outlasts its last waiter.
const idleFollow = 5 * time.Second

func (a *adapter) Wait(ctx context.Context, t backend.Ticket) (token int64) {
	n, done, err := a.use(t.Key)
	if err != nil {
		return 0
	}
	defer done()
	a.wakeups.Add(t.ID)
	defer a.wakeups.Remove(t.ID)

	a.mu.Lock()
	n.waiters[t.ID] = true
	if !n.following {
		n.following = true
		a.tasks.Go(func() { a.follow(n) })
	}
	a.mu.Unlock()
	n.signal() // the release may have come already

	token = a.wakeups.Wait(ctx, t.ID)
	a.mu.Lock()
	defer a.mu.Unlock()
	delete(n.waiters, t.ID)
	return token
}

func (n *name) signal() {
	select {
	case n.changed <- struct{}{}:
	default:
	}
}

// follow reads the record, for all the waiters of n, whenever it may have changed or a
// claim in it expires. It returns when it finds no waiter.
func (a *adapter) follow(n *name) {
	ctx, cancel := context.WithCancel(a.tasks.Context())
	defer cancel()
	a.tasks.Go(func() { a.watch(ctx, n) })

	pause := idleFollow
	for {
		select {
		case <-n.changed:
		case <-time.After(pause):
		case <-ctx.Done():
			return
		}
		a.mu.Lock()
		waited := len(n.waiters) > 0
		n.following = waited
		a.mu.Unlock()
		if !waited {
			return
		}
		pause = a.readForWaiters(ctx, n)
	}
}

// readForWaiters returns how long the next read can wait, if nothing is written.
func (a *adapter) readForWaiters(ctx context.Context, n *name) time.Duration {
	ctx, cancel := context.WithTimeout(ctx, batchTimeout)
	defer cancel()
	// In the lane, the read shares a write's round trips. It changes nothing itself.
	_, err := n.lane.Do(ctx, request{caller: ctx})
	a.mu.Lock()
	defer a.mu.Unlock()
	switch {
	case err != nil:
		return a.config.Poll
	case n.nextExpiry.IsZero():
		return idleFollow
	default:
		return min(time.Until(n.nextExpiry), idleFollow)
	}
}

// watch signals each write to the record. With no watch, or one that fails, it comes to polling.
func (a *adapter) watch(ctx context.Context, n *name) {
	for {
		if w, ok := a.store.(Watcher); ok {
			_ = w.Watch(ctx, n.key, n.signal) // the waiters' renewals report a store that fails
		}
		if !kit.Sleep(ctx, a.config.Poll) {
			return
		}
		n.signal()
	}
}

// wakeWaiters wakes those that no longer have to wait in r. It needs a.mu.
//
// Only what the store has is a grant. A waiter that is admitted because a claim has expired
// must renew, which writes that down: a late renewal of the other could yet come first.
func (a *adapter) wakeWaiters(n *name, r *record) {
	n.nextExpiry = time.Time{}
	if len(n.waiters) == 0 {
		return
	}
	for _, c := range r.queue.Holders() {
		if n.waiters[c.ID] {
			a.wakeups.Grant(c.ID, c.Token)
		}
	}
	live := r.queue
	if now := time.Now(); !now.Before(live.NextExpiry()) {
		live = queue.Restore(r.queue.Claims(), nil) // the record itself must not change
		live.Expire(now)
	}
	n.nextExpiry = live.NextExpiry()
	for id := range n.waiters {
		if !live.Waits(id) {
			a.wakeups.Wake(id)
		}
	}
}
