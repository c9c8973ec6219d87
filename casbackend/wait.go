package casbackend

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"time"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/backend/kit"
	"github.com/anylock/anylock/backend/queue"
)

const (
	// idleFollow is the longest that follow goes without a read.
	idleFollow = 5 * time.Second
	// followLinger is how long follow outlasts its last waiter. On a busy name the next comes soon.
	followLinger = time.Second
)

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
// claim in it expires. It returns when there has been no waiter for a while.
func (a *adapter) follow(n *name) {
	ctx, cancel := context.WithCancel(a.tasks.Context())
	defer cancel()
	var watched atomic.Bool
	a.tasks.Go(func() { a.watch(ctx, n, &watched) })

	pause, lastWaited := idleFollow, time.Now()
	for {
		select {
		case <-n.changed:
		case <-time.After(pause):
		case <-ctx.Done():
			return
		}
		a.mu.Lock()
		waited := len(n.waiters) > 0
		following := waited || time.Since(lastWaited) < followLinger
		n.following = following
		a.mu.Unlock()
		if !following {
			return
		}
		pause = followLinger
		if waited {
			pause, lastWaited = a.readForWaiters(ctx, n, &watched), time.Now()
		}
	}
}

// readForWaiters returns how long the next read can wait, if no write is announced.
func (a *adapter) readForWaiters(ctx context.Context, n *name, watched *atomic.Bool) time.Duration {
	ctx, cancel := context.WithTimeout(ctx, batchTimeout)
	defer cancel()
	// In the lane, the read shares a write's round trips. It changes nothing itself.
	if _, err := n.lane.Do(ctx, request{caller: ctx}); err != nil {
		return a.config.PollInterval
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	pause := idleFollow
	if !watched.Load() {
		// A name that has just changed hands may soon do so again, and that matters most to the next in line.
		soonest := a.config.PollInterval / 100 * time.Duration(n.turn)
		pause = min(max(time.Since(n.movedAt)/4, soonest), a.config.PollInterval)
	}
	if n.nextExpiry.IsZero() {
		return pause
	}
	return min(time.Until(n.nextExpiry), pause)
}

// watch signals each write to the record, and keeps watched true for as long as it does.
func (a *adapter) watch(ctx context.Context, n *name, watched *atomic.Bool) {
	watcher, ok := a.store.(Watcher)
	for ok {
		err := watcher.Watch(ctx, n.key, func() {
			watched.Store(true)
			n.signal()
		})
		if watched.Swap(false) {
			n.signal()
		}
		// The waiters' renewals report a store that fails.
		ok = !errors.Is(err, errors.ErrUnsupported) && kit.Sleep(ctx, a.config.PollInterval)
	}
}

// wakeWaiters wakes those that no longer have to wait in r. It needs a.mu.
//
// Only what the store has is a grant. A waiter that is admitted because a claim has expired or a
// foreign holder has left must renew, which writes that down: the other could yet come first.
func (a *adapter) wakeWaiters(n *name, r *record) {
	n.nextExpiry = time.Time{}
	if len(n.waiters) == 0 {
		return
	}
	claims, holders := r.queue.Claims(), r.queue.Holders()
	for _, c := range holders {
		if n.waiters[c.ID] && !c.Granted.IsZero() && !r.inherited[c.ID] && a.markers.vouchFor(r) {
			a.wakeups.Grant(c.ID, c.Token)
		}
	}
	if len(claims) > 0 && claims[0].ID != n.firstID {
		n.firstID, n.movedAt = claims[0].ID, time.Now()
	}
	n.turn = 1 + max(slices.IndexFunc(claims[len(holders):], func(c queue.Claim) bool { return n.waiters[c.ID] }), 0)

	live := r.queue
	if now := time.Now(); !now.Before(live.NextExpiry()) {
		live = queue.Restore(claims, nil) // the record itself must not change
		live.Expire(now)
	}
	n.nextExpiry = live.NextExpiry()
	for id := range n.waiters {
		if !live.Waits(id) {
			a.wakeups.Wake(id)
		}
	}
}
