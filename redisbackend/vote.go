package redisbackend

import (
	"cmp"
	"context"
	"math"
	"slices"
	"strconv"
	"time"

	"github.com/anylock/anylock/backend"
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
		select {
		case <-time.After(time.Millisecond << i):
		case <-ctx.Done():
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
	p := r.pollInService(ctx, func() *poll {
		req, start = r.request(op, c), time.Now()
		req.place = place
		p := r.poll(req)
		p.awaitLive(ctx, func() bool {
			if c.Try {
				return p.has(statusHeld) || p.blocked() || p.failed()
			}
			beaten := p.count(statusHeld)+p.pending() < r.majority()
			return p.has(statusHeld) || beaten && p.has(in...) || p.failed()
		})
		return p
	})
	switch {
	case p.has(in...):
	case op == opRenew && ctx.Err() == nil && p.has(statusHeld, statusWaiting, statusGone, statusQuarantined):
		r.hints.Remove(c.ID)
		return outcome{}, backend.ErrLost
	default:
		err := p.failure(ctx, in...)
		if backend.IsQuarantine(err) && op != opRenew {
			r.withdraw(p, c)
		}
		return outcome{}, err
	}

	got := outcome{Ticket: backend.Ticket{Claim: c, Until: start.Add(c.TTL)}}
	if p.has(statusHeld) {
		var permit int64
		if got.Token, permit = r.elect(ctx, p, c); got.Token > 0 {
			got.Held = true
			r.hints.Remove(c.ID)
			if c.Limit > backend.Exclusive && permit > 0 {
				r.permits.Store(c.ID, permit)
			}
			holder := *r.request(opHold, c)
			holder.number, holder.permit = got.Token, permit
			r.restore(p, holder)
			return got, nil
		}
	}

	got.blocked, got.present = p.blocked(), p.count(statusBusy) < len(p.answers)
	switch {
	case !c.Try:
		r.hints.Recheck(c.ID, p.recheck())
		r.restore(p, *req)
	case got.blocked && !got.present:
		release := &request{op: opRelease, claim: c}
		p.follow(release, func(a answer) bool { return a.status != statusBusy })
	}
	return got, nil
}

// withdraw takes c off the nodes that may have let it join, behind the call.
func (r *redlock) withdraw(p *poll, c backend.Claim) {
	r.hints.Remove(c.ID)
	release := &request{op: opRelease, claim: backend.Claim{Key: c.Key, ID: c.ID}}
	for _, v := range r.voters {
		refused := slices.ContainsFunc(p.answers, func(a answer) bool { return a.from == v && a.status == statusQuarantined })
		if !refused {
			r.ask(context.Background(), v, release, func(answer) {})
		}
	}
}

// restore brings the claim of req, which a majority has, to the nodes that say they lack it.
func (r *redlock) restore(p *poll, req request) {
	req.op = opRestore
	for _, a := range p.answers {
		req.place = max(req.place, a.place)
	}
	p.follow(&req, func(a answer) bool { return a.status == statusGone || a.status == statusBusy })
}

// elect turns a majority of votes into a grant. The token is zero if it cannot.
// The permit is zero if the claim was counted instead.
func (r *redlock) elect(ctx context.Context, p *poll, c backend.Claim) (token, permit int64) {
	votes := p.votes()
	if c.Limit != backend.Exclusive && !together(votes) {
		return 0, 0
	}
	for _, vote := range votes {
		samePermit, sameBoth := 0, 0
		for _, other := range votes {
			if other.permit == vote.permit && vote.permit > 0 {
				samePermit++
				if other.number == vote.number {
					sameBoth++
				}
			}
		}
		if sameBoth >= r.majority() {
			return vote.number, vote.permit
		}
		if samePermit >= r.majority() {
			permit = vote.permit
		}
		token = max(token, vote.number)
	}

	// The token is above the floors of one majority. It must raise those of
	// another before it is used, or the next holder could miss it.
	req := r.request(opConfirm, c)
	req.number, req.permit = token, permit
	second := r.poll(req)
	won := func() bool { return second.has(statusHeld) && (permit > 0 || r.fits(c, second.votes())) }
	second.awaitLive(ctx, func() bool { return won() || second.count(statusHeld)+second.pending() < r.majority() })
	if !won() {
		return 0, 0
	}
	return token, permit
}

// fits applies the admission rule to c and every holder that a majority of
// votes lists. Each claim that is counted has its own votes before it reads the
// others', so the last one of any set sees them all.
func (r *redlock) fits(c backend.Claim, votes []answer) bool {
	// Any majority will do, so leave out the nodes with the most votes astray.
	slices.SortFunc(votes, func(a, b answer) int { return cmp.Compare(len(a.rows), len(b.rows)) })
	votes = votes[:r.majority()]

	others, least := map[string]bool{}, int64(cmp.Or(c.Limit, math.MaxInt))
	for _, vote := range votes {
		for row := range slices.Chunk(vote.rows, 2) {
			capacity, _ := strconv.ParseInt(row[1], 10, 64)
			others[row[0]], least = true, min(least, capacity)
		}
	}
	return int64(len(others)) < least && together(votes)
}

// together reports whether all votes were cast within linger of each other.
func together(votes []answer) bool {
	first := slices.MinFunc(votes, func(a, b answer) int { return a.sent.Compare(b.sent) })
	last := slices.MaxFunc(votes, func(a, b answer) int { return a.received.Compare(b.received) })
	return last.received.Sub(first.sent) < linger
}

func (p *poll) votes() []answer {
	return slices.DeleteFunc(slices.Clone(p.answers), func(a answer) bool { return a.status != statusHeld })
}

// blocked reports whether a majority names the same obstacle.
func (p *poll) blocked() bool {
	for _, a := range p.answers {
		same := 0
		for _, b := range p.answers {
			if len(a.rows) > 0 && slices.Equal(a.rows, b.rows) {
				same++
			}
		}
		if same >= p.majority() {
			return true
		}
	}
	return false
}

// recheck returns how long the waiter can sleep after this round.
func (p *poll) recheck() time.Duration {
	soonest := time.Hour
	for _, a := range p.answers {
		switch a.status {
		case statusWaiting:
			soonest = min(soonest, a.recheck)
		case statusHeld:
			// A rival with an earlier place is likely to be on its way only at first.
			age := time.Since(time.UnixMicro(a.place))
			soonest = min(soonest, max(age/4, time.Millisecond), maxSplitPause)
		default:
		}
	}
	return soonest
}
