package redisbackend

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/backend/kit"
)

const (
	// linger is how long a vote that is not exclusive outlives its TTL, and so the
	// longest that the answers behind such a grant may be apart. A holder's majority
	// shifts as nodes come and go; a count that took longer could miss it on all.
	linger = time.Second
	// maxSplitPause is the longest that a waiter sits on a minority of votes
	// without looking whether it should give way.
	maxSplitPause = 200 * time.Millisecond
	// tryRounds bounds the rounds of a try whose votes are split. Its pauses double from 1 ms.
	tryRounds = 9
)

// outcome is how a round ended.
type outcome struct {
	backend.Ticket
	// blocked is set if a majority names the same obstacle, so that no split is to blame.
	blocked bool
	// present is set if the claim may be on some node.
	present bool
}

func (r *redlock) request(op op, c backend.Claim) *request {
	if c.Limit != backend.Exclusive {
		c.TTL += linger
	}
	return &request{op: op, claim: c, stamp: nextStamp(), client: r.hints.client}
}

// try acquires at once or not at all. Rivals that split the votes queue for a
// moment, so that one of them wins.
func (r *redlock) try(ctx context.Context, c backend.Claim) (backend.Ticket, error) {
	place := nextStamp()
	got, err := r.round(ctx, opTry, c, place)
	for i := 0; err == nil && !got.Held && !got.blocked && i < tryRounds-1; i++ {
		if !kit.Sleep(ctx, time.Millisecond<<i) {
			return backend.Ticket{}, ctx.Err()
		}
		got, err = r.round(ctx, opJoin, c, place)
	}
	if err != nil || got.Held {
		return got.Ticket, err
	}
	if got.present {
		_, err = r.Release(ctx, c)
	}
	return backend.Ticket{}, cmp.Or(err, backend.ErrBusy)
}

// round asks every node for its vote. Only a claim that joins has a place to give.
func (r *redlock) round(ctx context.Context, op op, c backend.Claim, place int64) (outcome, error) {
	in := []status{statusHeld, statusWaiting, statusBusy}
	var req *request
	var start time.Time
	b := r.askInService(ctx, func() *broadcast {
		req, start = r.request(op, c), time.Now()
		req.place = place
		b := r.broadcast(req)
		b.awaitLive(ctx, func() bool {
			if c.Try {
				return b.has(statusHeld) || b.blocked() || b.failed()
			}
			return b.has(statusHeld) || !b.mayHave(statusHeld) && b.has(in...) || b.failed()
		})
		return b
	})
	switch {
	case b.has(in...):
	case op == opRenew && ctx.Err() == nil && b.has(statusHeld, statusWaiting, statusGone, statusQuarantined):
		r.hints.Remove(c.ID)
		return outcome{}, backend.ErrLost
	default:
		err := b.err(ctx, in...)
		if backend.IsQuarantine(err) && op != opRenew {
			r.withdraw(b, c)
		}
		return outcome{}, err
	}

	got := outcome{Ticket: backend.Ticket{Claim: c, Until: start.Add(c.TTL)}}
	if b.has(statusHeld) {
		if token, permit := r.grant(ctx, &b.tally, c); token > 0 {
			got.Held, got.Token = true, token
			r.hints.Remove(c.ID)
			if c.Limit > backend.Exclusive && permit > 0 {
				r.permits.Store(c.ID, permit)
			}
			holder := *r.request(opHold, c)
			holder.number, holder.permit = got.Token, permit
			r.restore(b, holder)
			return got, nil
		}
	}

	got.blocked, got.present = b.blocked(), b.count(statusBusy) < len(b.answers)
	switch {
	case !c.Try:
		r.hints.Recheck(c.ID, b.recheck(time.Now()))
		r.restore(b, *req)
	case got.blocked && !got.present:
		release := &request{op: opRelease, claim: c}
		b.followUp(release, func(a answer) bool { return a.status != statusBusy })
	}
	return got, nil
}

// withdraw takes c off the nodes that may have let it join, behind the call.
func (r *redlock) withdraw(b *broadcast, c backend.Claim) {
	r.hints.Remove(c.ID)
	release := &request{op: opRelease, claim: backend.Claim{Key: c.Key, ID: c.ID}}
	for node := range r.voters {
		refused := slices.ContainsFunc(b.answers, func(a answer) bool { return a.node == node && a.status == statusQuarantined })
		if !refused {
			r.ask(context.Background(), node, release, func(answer) {})
		}
	}
}

// restore brings the claim of req, which a majority has, to the nodes that say they lack it.
func (r *redlock) restore(b *broadcast, req request) {
	req.op = opRestore
	for _, a := range b.answers {
		req.place = max(req.place, a.place)
	}
	b.followUp(&req, func(a answer) bool { return a.status == statusGone || a.status == statusBusy })
}

// grant turns a majority of votes into a grant. The token is zero if it cannot.
// The permit is zero if the claim was counted instead.
func (r *redlock) grant(ctx context.Context, votes *tally, c backend.Claim) (token, permit int64) {
	if c.Limit != backend.Exclusive && !together(votes.with(statusHeld)) {
		return 0, 0
	}
	token, permit, granted := votes.elect()
	if granted {
		return token, permit
	}

	// The token is above the floors of one majority. It must raise those of
	// another before it is used, or the next holder could miss it.
	req := r.request(opConfirm, c)
	req.number, req.permit = token, permit
	b := r.broadcast(req)
	won := func() bool { return b.has(statusHeld) && (permit > 0 || b.fits(c)) }
	b.awaitLive(ctx, func() bool { return won() || !b.mayHave(statusHeld) })
	if !won() {
		return 0, 0
	}
	return token, permit
}
