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
	p, highest, err := r.raise(ctx, k, n)
	if backend.DespiteQuarantine(err) != nil || highest == 0 {
		return 0, err
	}
	behind := func(a answer) bool { return a.err == nil && a.number < highest }
	if slices.ContainsFunc(p.answers, behind) {
		_, _, spreadErr := r.raise(ctx, k, highest)
		return highest, cmp.Or(spreadErr, err)
	}
	// Without this, marks would wear away as one node after another lost its data.
	p.follow(&request{op: opMark, claim: backend.Claim{Key: k}, number: highest}, behind)
	return highest, err
}

// raise returns a result with a quarantine's error too.
func (r *redlock) raise(ctx context.Context, k backend.Key, n int64) (p *poll, highest int64, err error) {
	p = r.pollInService(ctx, func() *poll {
		p := r.poll(&request{op: opMark, claim: backend.Claim{Key: k}, number: n})
		p.await(ctx, func() bool { return p.has(statusOK) || p.failed() })
		return p
	})
	if !p.has(statusOK) {
		err = p.failure(ctx, statusOK)
	}
	for _, a := range p.answers {
		highest = max(highest, a.number)
	}
	return p, highest, err
}

func (r *redlock) Marks(ctx context.Context, prefix backend.Key) iter.Seq2[backend.Mark, error] {
	return listMarks(ctx, r, prefix, r.scan)
}

// Unmark needs every node: one that kept the mark would spread it again.
func (r *redlock) Unmark(ctx context.Context, k backend.Key) error {
	r.drain() // a raise may still be on its way to the nodes that it did not wait for
	p := r.poll(&request{op: opUnmark, claim: backend.Claim{Key: k}})
	p.await(ctx, p.failed)
	switch {
	case p.count(statusOK) == len(r.voters):
		return nil
	case p.has(statusOK):
		return fmt.Errorf("every node must answer to remove a mark, or it comes back: %s", p.causes(statusOK))
	default:
		return p.failure(ctx, statusOK)
	}
}
