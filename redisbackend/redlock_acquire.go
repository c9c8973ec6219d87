package redisbackend

import (
	"context"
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
	// permitRounds bounds the further rounds in which the nodes are brought to give the same permit.
	// After that the claim is counted, which reads every holder.
	permitRounds = 8
)

// inQueue are the statuses of a node that has taken part in a round.
var inQueue = []status{statusHeld, statusWaiting, statusBusy}

// outcome is how a round ended.
type outcome struct {
	backend.Ticket
	// blocked is set if a majority names the same obstacle, so that no split is to blame.
	blocked bool
	// only is the round's broadcast, if the claim does not hold and nothing else has carried it.
	only *broadcast
}

func (r *redlock) request(op op, c backend.Claim) *request {
	if c.Limit != backend.Exclusive {
		c.TTL += linger
	}
	return &request{op: op, claim: c, stamp: nextStamp(), client: r.hints.client}
}

// try acquires at once or not at all. Rivals that split the votes queue for a
// moment, so that one of them wins.
func (r *redlock) try(ctx context.Context, c backend.Claim) (outcome, error) {
	place := nextStamp()
	got, err := r.round(ctx, opTry, c, place)
	for i := 0; err == nil && !got.Held && !got.blocked && i < tryRounds-1; i++ {
		if !kit.Sleep(ctx, time.Millisecond<<i) {
			return outcome{}, ctx.Err()
		}
		got, err = r.round(ctx, opJoin, c, place)
		got.only = nil
	}
	if err == nil && !got.Held {
		err = backend.ErrBusy
	}
	return got, err
}

// vote asks every node for its vote, until the answers decide something.
func (r *redlock) vote(ctx context.Context, req *request) *broadcast {
	b := r.broadcast(ctx, req)
	b.awaitLive(ctx, func() bool {
		switch {
		case b.has(statusHeld):
			return b.splitPermit() == 0
		case req.claim.Try:
			return b.blocked() || b.failed()
		}
		return !b.mayHave(statusHeld) && b.has(inQueue...) || b.failed()
	})
	return b
}

// round holds a vote. Only a claim that joins has a place to give.
func (r *redlock) round(ctx context.Context, op op, c backend.Claim, place int64) (outcome, error) {
	var req *request
	var start time.Time
	votes := 0
	vote := func(permit int64) *broadcast {
		req, start = r.request(op, c), time.Now()
		req.place, req.permit = place, permit
		if c.Limit == backend.Exclusive && !c.Try {
			r.announcements.expect(c.ID, req.stamp)
		}
		votes++
		if votes > 1 || c.Try && op == opJoin {
			r.rejoined.Store(c.ID, true)
		}
		return r.vote(ctx, req)
	}
	b := r.askInService(ctx, func() *broadcast { return vote(0) })
	for i := 0; i < permitRounds && b.splitPermit() > 0 && ctx.Err() == nil; i++ {
		b = vote(b.splitPermit())
	}
	var only *broadcast
	if votes == 1 {
		only = b
	}
	switch {
	case b.has(inQueue...):
	case op == opRenew && ctx.Err() == nil && b.has(statusHeld, statusWaiting, statusGone, statusQuarantined):
		r.stopWaiting(c.ID)
		return outcome{}, backend.ErrLost
	default:
		return outcome{only: only}, b.err(ctx, inQueue...)
	}

	got := outcome{Ticket: backend.Ticket{Claim: c, Until: start.Add(c.TTL)}}
	if b.has(statusHeld) {
		r.announcements.forget(c.ID) // grant may send more
		if token, permit := r.grant(ctx, &b.tally, c); token > 0 {
			got.Held, got.Token = true, token
			r.stopWaiting(c.ID)
			if c.Limit > backend.Exclusive && permit > 0 {
				r.permits.Store(c.ID, permit)
			}
			holder := *r.request(opHold, c)
			holder.number, holder.permit = got.Token, permit
			r.restore(b, holder)
			return got, nil
		}
	}

	if c.Try {
		got.blocked, got.only = b.blocked(), only
		return got, nil
	}
	r.hints.Recheck(c.ID, b.recheck(time.Now()))
	r.restore(b, *req)
	return got, nil
}

// restore brings the claim of req, which a majority has, to the nodes that say they lack it,
// or have given a holder another permit.
func (r *redlock) restore(b *broadcast, req request) {
	req.op = opRestore
	for _, a := range b.answers {
		req.place = max(req.place, a.place)
	}
	b.followUp(&req, func(a answer) bool {
		otherPermit := req.number > 0 && a.permit > 0 && req.permit > 0 && a.permit != req.permit
		return a.status == statusGone || a.status == statusBusy || otherPermit
	})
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
	b := r.broadcast(ctx, req)
	won := func() bool { return b.has(statusHeld) && (permit > 0 || b.fits(c)) }
	b.awaitLive(ctx, func() bool { return won() || !b.mayHave(statusHeld) })
	if !won() {
		return 0, 0
	}
	return token, permit
}
