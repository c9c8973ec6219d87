package redisbackend

import (
	"cmp"
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/anylock/anylock/backend/kit"
)

// broadcast is one request to every node. One goroutine uses it at a time.
type broadcast struct {
	tally
	quorum *quorum
	inbox  chan answer
	// ctx carries the requests. It outlives a caller that has its majority, but not
	// one that gave up: its retry would queue behind requests that nobody awaits.
	ctx       context.Context
	abandon   context.CancelFunc
	delivered atomic.Int64
}

func (q *quorum) broadcast(ctx context.Context, req *request) *broadcast {
	b := q.newBroadcast(ctx)
	for node := range q.voters {
		b.ask(node, req)
	}
	return b
}

// newBroadcast returns a broadcast to which the caller must deliver an answer of each node.
func (q *quorum) newBroadcast(ctx context.Context) *broadcast {
	b := &broadcast{tally: tally{q.addrs, make([]answer, 0, len(q.addrs))}, quorum: q, inbox: make(chan answer, len(q.addrs))}
	life := requestLife
	if deadline, ok := ctx.Deadline(); ok {
		life = max(life, time.Until(deadline))
	}
	b.ctx, b.abandon = context.WithTimeout(context.Background(), life)
	return b
}

func (b *broadcast) ask(node int, req *request) {
	b.quorum.ask(b.ctx, node, req, b.deliver)
}

func (b *broadcast) deliver(a answer) {
	b.inbox <- a
	if b.delivered.Add(1) == int64(cap(b.inbox)) {
		b.abandon() // which frees its timer
	}
}

// await takes answers until decided, until all have come, or until ctx ends.
func (b *broadcast) await(ctx context.Context, decided func() bool) {
	for b.pending() > 0 && !decided() {
		select {
		case a := <-b.inbox:
			b.answers = append(b.answers, a)
		case <-ctx.Done():
			b.abandon()
			return
		}
	}
}

// awaitLive is await, but once a majority has answered it does not wait for
// nodes that have fallen silent.
func (b *broadcast) awaitLive(ctx context.Context, decided func() bool) {
	b.await(ctx, func() bool {
		return decided() || len(b.answers)-b.count(statusFailed, statusQuarantined) >= b.majority()
	})
	for ctx.Err() == nil && !decided() && (len(b.inbox) > 0 || b.untilSilent() > 0) {
		select {
		case a := <-b.inbox:
			b.answers = append(b.answers, a)
		case <-time.After(b.untilSilent()):
		case <-ctx.Done():
		}
	}
}

// untilSilent returns how long it is until every node that has not answered counts as silent.
func (b *broadcast) untilSilent() (longest time.Duration) {
	for node, v := range b.quorum.voters {
		if !b.heard(node) {
			longest = max(longest, silentAfter-v.silence())
		}
	}
	return longest
}

// followUp sends req to each node whose answer, already come or still to come,
// needs it. It ends the caller's use of b.
func (b *broadcast) followUp(req *request, needs func(answer) bool) {
	// Any later, and a node may have forgotten that the claim was released meanwhile.
	deadline := time.Now().Add(requestLife)
	mend := func(a answer) {
		if needs(a) {
			b.quorum.tell(deadline, a.node, req, func() {})
		}
	}
	for _, a := range b.answers {
		mend(a)
	}
	b.followLate(mend)
}

// followLate passes f the answers that are still to come. It ends the caller's use of b.
func (b *broadcast) followLate(f func(answer)) {
	pending := b.pending()
	if pending == 0 {
		return
	}
	b.quorum.tasks.Go(func() {
		for range pending {
			f(<-b.inbox)
		}
	})
}

// unsent ends the requests, and reports whether none of them had left.
func (b *broadcast) unsent() bool {
	b.abandon()
	b.await(context.Background(), func() bool { return false })
	return b.countIf(func(a *answer) bool { return errors.Is(a.err, kit.ErrNotSent) }) == len(b.addrs)
}

// err says why no majority answered with one of wanted.
func (b *broadcast) err(ctx context.Context, wanted ...status) error {
	return cmp.Or(b.quorum.checkDistinct(), b.failure(ctx.Err(), wanted...))
}
