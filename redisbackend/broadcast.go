package redisbackend

import (
	"cmp"
	"context"
	"time"
)

// broadcast is one request to every node. One goroutine uses it at a time.
type broadcast struct {
	tally
	quorum *quorum
	inbox  chan answer
	// ctx carries the requests. It outlives a caller that has its majority, but not
	// one that gave up: its retry would queue behind requests that nobody awaits.
	ctx     context.Context
	abandon context.CancelFunc
}

func (q *quorum) broadcast(req *request) *broadcast {
	b := q.newBroadcast()
	for node := range q.voters {
		q.ask(b.ctx, node, req, b.deliver)
	}
	return b
}

// newBroadcast returns a broadcast to which the caller must deliver an answer of each node.
func (q *quorum) newBroadcast() *broadcast {
	b := &broadcast{tally: tally{q.addrs, make([]answer, 0, len(q.addrs))}, quorum: q, inbox: make(chan answer, len(q.addrs))}
	b.ctx, b.abandon = context.WithCancel(context.Background())
	return b
}

func (b *broadcast) deliver(a answer) { b.inbox <- a }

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
	mend := func(a answer) {
		if needs(a) {
			b.quorum.ask(b.ctx, a.node, req, func(answer) {})
		}
	}
	for _, a := range b.answers {
		mend(a)
	}
	if pending := b.pending(); pending > 0 {
		b.quorum.tasks.Go(func() {
			for range pending {
				mend(<-b.inbox)
			}
		})
	}
}

// err says why no majority answered with one of wanted.
func (b *broadcast) err(ctx context.Context, wanted ...status) error {
	return cmp.Or(b.quorum.checkDistinct(), b.failure(ctx.Err(), wanted...))
}
