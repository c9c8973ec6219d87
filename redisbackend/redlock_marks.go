package redisbackend

import (
	"cmp"
	"context"
	"fmt"
	"iter"
	"slices"

	"github.com/anylock/anylock/backend"
)

// Mark returns a value only once a majority has it, so that no later call can return less.
func (r *redlock) Mark(ctx context.Context, k backend.Key, n int64) (int64, error) {
	b, highest, err := r.raise(ctx, k, n)
	if backend.IgnoreQuarantine(err) != nil || highest == 0 {
		return 0, err
	}
	behind := func(a answer) bool { return a.err == nil && a.number < highest }
	if slices.ContainsFunc(b.answers, behind) {
		_, _, spreadErr := r.raise(ctx, k, highest)
		return highest, cmp.Or(spreadErr, err)
	}
	// Without this, marks would wear away as one node after another lost its data.
	b.followUp(&request{op: opMark, claim: backend.Claim{Key: k}, number: highest}, behind)
	return highest, err
}

// raise returns a result with a quarantine's error too.
func (r *redlock) raise(ctx context.Context, k backend.Key, n int64) (b *broadcast, highest int64, err error) {
	b = r.askInService(ctx, func() *broadcast {
		b := r.broadcast(ctx, &request{op: opMark, claim: backend.Claim{Key: k}, number: n})
		b.await(ctx, func() bool { return b.has(statusOK) || b.failed() })
		return b
	})
	if !b.has(statusOK) {
		err = b.err(ctx, statusOK)
	}
	for _, a := range b.answers {
		highest = max(highest, a.number)
	}
	return b, highest, err
}

func (r *redlock) Marks(ctx context.Context, prefix backend.Key) iter.Seq2[backend.Mark, error] {
	return listMarks(ctx, r, prefix, r.scan)
}

// Unmark needs every node: one that kept the mark would spread it again.
func (r *redlock) Unmark(ctx context.Context, k backend.Key) error {
	r.drain() // a raise may still be on its way to the nodes that it did not wait for
	b := r.broadcast(ctx, &request{op: opUnmark, claim: backend.Claim{Key: k}})
	b.await(ctx, b.failed)
	switch {
	case b.count(statusOK) == len(r.voters):
		return nil
	case b.has(statusOK):
		return fmt.Errorf("every node must answer to remove a mark, or it comes back: %s", b.causes(statusOK))
	default:
		return b.err(ctx, statusOK)
	}
}
