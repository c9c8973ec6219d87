package redisbackend

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/backend/kit"
	"github.com/anylock/anylock/internal/claimid"
)

const (
	// lateWait is how long a node has to say that it refused a claim, before it is sent a release anyway.
	lateWait = 50 * time.Millisecond
	// releaseAgain is the pause before the releases that a node has missed are sent again.
	releaseAgain = 100 * time.Millisecond
)

// releaseOf returns a release, whose stamp is the token that it proposes for the next holder.
// With refuse, a node keeps the claim from joining again even if it finds it.
func releaseOf(k backend.Key, id string, refuse bool) *request {
	return &request{op: opRelease, claim: backend.Claim{Key: k, ID: id}, stamp: nextStamp(), number: bit(refuse)}
}

// forget drops what the client knows of c, and returns its release.
func (r *redlock) forget(c backend.Claim) *request {
	r.stopWaiting(c.ID)
	r.permits.Delete(c.ID)
	_, rejoined := r.rejoined.LoadAndDelete(c.ID)
	return releaseOf(c.Key, c.ID, rejoined)
}

func (r *redlock) Release(ctx context.Context, c backend.Claim) (bool, error) {
	if !claimid.Valid(c.ID) {
		return false, nil
	}
	b := r.broadcast(ctx, r.forget(c))
	b.awaitLive(ctx, func() bool { return b.has(statusOK) || b.has(statusGone) || b.failed() })
	if !b.has(statusOK, statusGone) {
		return false, b.err(ctx, statusOK, statusGone)
	}
	// A node that is down may be the one that completed the claim's majority.
	return b.count(statusOK) > 0 && b.count(statusGone) <= b.minority(), nil
}

// mayHaveJoined reports whether the request that a answers may have left its claim on the node.
func (a answer) mayHaveJoined() bool {
	return a.status != statusBusy && a.status != statusQuarantined && !errors.Is(a.err, kit.ErrNotSent)
}

// withdraw takes a claim that was refused off the nodes, since the core will not. only is the
// one broadcast that carried c, or nil if there were more. It waits for every live node but
// those whose answer to that has yet to come.
func (r *redlock) withdraw(ctx context.Context, c backend.Claim, only *broadcast) error {
	release := r.forget(c)
	b := r.newBroadcast(ctx)
	for node := range r.voters {
		if only == nil || slices.ContainsFunc(only.answers, func(a answer) bool { return a.node == node && a.mayHaveJoined() }) {
			b.ask(node, release)
		} else {
			b.deliver(answer{reply{status: statusGone}, node})
		}
	}
	if only != nil && only.pending() > 0 {
		r.withdrawLate(only, release)
	}
	b.awaitLive(ctx, func() bool { return false })
	if !b.answered() {
		return b.err(ctx, statusOK, statusGone)
	}
	return nil
}

// withdrawLate sends release, behind the call, to the nodes that have yet to answer b.
func (r *redlock) withdrawLate(b *broadcast, release *request) {
	r.withdrawals.Add(int64(b.pending()))
	done := func() { r.withdrawals.Add(-1) }
	time.AfterFunc(lateWait, b.abandon) // which answers for each node that has not
	b.followLate(func(a answer) {
		if a.mayHaveJoined() {
			r.tell(time.Now().Add(requestLife), a.node, release, done)
		} else {
			done()
		}
	})
}

// missedReleases are those that failed on one node. A caller that has its majority does not
// repeat them, and the vote would stay until it expired.
type missedReleases struct {
	mu sync.Mutex
	// until has when each no longer matters.
	until   map[releaseKey]time.Time
	sending bool
}

type releaseKey struct {
	backend.Key
	id string
}

// releaseLater sends the release of c to v until that works. Of a long outage it keeps the
// first, whose claims are the likeliest to be there.
func (q *quorum) releaseLater(v *voter, c backend.Claim) {
	m := &v.missed
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.until == nil {
		m.until = map[releaseKey]time.Time{}
	}
	if len(m.until) < maxBacklog {
		m.until[releaseKey{c.Key, c.ID}] = time.Now().Add(v.nodeWait)
	}
	if !m.sending {
		m.sending = true
		q.tasks.Go(func() {
			for kit.Sleep(q.tasks.Context(), releaseAgain) && v.sendMissed(q.tasks.Context()) {
			}
		})
	}
}

// sendMissed makes one try, and reports whether any are left.
func (v *voter) sendMissed(ctx context.Context) (more bool) {
	ctx, cancel := context.WithTimeout(ctx, callLinger)
	defer cancel()
	m := &v.missed
	if v.connect(ctx) == nil {
		m.mu.Lock()
		keys := slices.Collect(maps.Keys(m.until))
		m.mu.Unlock()
		_ = kit.Each(len(keys), func(i int) error {
			r := v.do(ctx, releaseOf(keys[i].Key, keys[i].id, true))
			if r.err == nil || backend.IsPermanent(explain(r.err)) {
				m.mu.Lock()
				defer m.mu.Unlock()
				delete(m.until, keys[i])
			}
			return nil
		})
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	maps.DeleteFunc(m.until, func(_ releaseKey, until time.Time) bool { return time.Now().After(until) })
	m.sending = len(m.until) > 0
	return m.sending
}
