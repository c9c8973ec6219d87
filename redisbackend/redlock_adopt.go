package redisbackend

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/anylock/anylock/backend"
)

// Adopt makes sure that a majority has the claim, counting no node in quarantine. A listing and
// Replace make do with less, such as one node that missed an earlier Replace. From there, a
// renewal could reclaim its way to a majority while the claim's real holder is at work.
//
// The permit of a semaphore's holder is not known here, so the nodes count it instead.
func (r *redlock) Adopt(ctx context.Context, t backend.Ticket) error {
	b := r.broadcast(ctx, &request{op: opList, claim: backend.Claim{Key: t.Key}})
	b.awaitLive(ctx, b.failed)
	var trusted, quarantined, lacking int
	var left time.Duration
	for _, a := range b.answers {
		entries, err := decodeEntries(t.Name, a.reply)
		switch {
		case a.err != nil || err != nil:
		case !slices.ContainsFunc(entries, func(e backend.Entry) bool { return e.ID == t.ID && e.Held }):
			lacking++
		case a.recheck > 0:
			quarantined++
			left = max(left, a.recheck)
		default:
			trusted++
		}
	}
	majority := len(r.voters) - b.minority()
	switch {
	case trusted >= majority:
		return nil
	case lacking > b.minority():
		return backend.ErrLost
	case trusted+quarantined >= majority:
		return &backend.QuarantineError{Cause: "a node that has the claim has restarted or lost data", Left: left}
	default:
		return fmt.Errorf("only %d of the %d nodes show the claim, and %d do not answer", trusted+quarantined, len(r.voters), len(r.voters)-trusted-quarantined-lacking)
	}
}

func (r *redlock) Disown(t backend.Ticket) { r.forget(t.Claim) }
