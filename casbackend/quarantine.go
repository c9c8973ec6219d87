package casbackend

import (
	"cmp"
	"slices"
	"time"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/backend/queue"
)

// This file has what a quarantine does to one record. [backend.Quarantiner] has the rules.

// inherit takes over a record that was last written under another marker. Its waiters
// leave. Its holders stay, although their release may have been forgotten.
func (r *record) inherit() {
	holders := r.queue.Holders()
	r.queue = queue.Restore(holders, r.queue.Refused())
	for _, c := range holders {
		r.inherited[c.ID] = true
	}
	// The writer may not have heard of the loss yet. It may then have renewed a lease, or
	// written over a reclaimed one under a version that has come again.
	r.quarantineEnd = later(r.quarantineEnd, r.written.Add(r.marker.longest))
}

// quarantineLeft returns how much longer the name grants nothing.
func (r *record) quarantineLeft(now time.Time) time.Duration {
	if r.marker == nil {
		return 0
	}
	return max(later(r.marker.end, r.quarantineEnd).Sub(now), 0)
}

// quarantined returns a [backend.QuarantineError], or nil if the name grants.
func (r *record) quarantined(now time.Time) error {
	if left := r.quarantineLeft(now); left > 0 {
		return r.marker.quarantineError(left)
	}
	return nil
}

// refuse keeps id from being reclaimed in this quarantine.
func (r *record) refuse(id string, now time.Time) {
	refused := r.queue.Refused()
	if refused == nil {
		refused = map[string]time.Time{}
	}
	refused[id] = now.Add(max(r.quarantineLeft(now), queue.RefusalTime))
	r.queue = queue.Restore(r.queue.Claims(), refused)
}

func (r *record) refuses(id string) bool { return !r.queue.Refused()[id].IsZero() }

// reclaim makes a holder again of t, which the queue lacks, unless it may not come back.
// In a quarantine a queue has only holders.
func (r *record) reclaim(t backend.Ticket, now time.Time) {
	if r.refuses(t.ID) {
		return
	}
	kept := []queue.Claim{{Claim: t.Claim, Token: t.Token, Since: now, Granted: now, Expires: now.Add(t.TTL)}}
	var doubtful []queue.Claim
	for _, other := range r.queue.Claims() {
		excludes := t.Limit == backend.Exclusive || other.Limit == backend.Exclusive
		switch {
		case other.Token == t.Token: // it has been given another ID
			return
		case excludes && other.Token > t.Token:
			return
		case excludes: // t is its successor
		case r.inherited[other.ID]:
			doubtful = append(doubtful, other)
		default:
			kept = append(kept, other)
		}
	}
	if backend.Admitted(limitsOf(kept)) < len(kept) {
		return
	}
	// One that finds no room now, and is alive, will be reclaimed in its turn.
	slices.SortFunc(doubtful, func(a, b queue.Claim) int { return cmp.Compare(b.Token, a.Token) })
	claims := append(kept, doubtful...)
	claims = claims[:backend.Admitted(limitsOf(claims))]
	slices.SortFunc(claims, func(a, b queue.Claim) int { return cmp.Compare(a.Token, b.Token) })

	r.queue = queue.Restore(claims, r.queue.Refused())
	r.lastToken = max(r.lastToken, t.Token)
	r.renewals[t.ID] = now.UnixMilli() // a count that it has not had before
}

func limitsOf(claims []queue.Claim) []int {
	limits := make([]int, len(claims))
	for i, c := range claims {
		limits[i] = c.Limit
	}
	return limits
}
