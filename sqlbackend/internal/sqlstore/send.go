package sqlstore

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/anylock/anylock/backend/kit"
)

const (
	// maxBatch keeps a transaction short, since renewals may be waiting for its locks.
	maxBatch = 128
	// maxRenewals is more, since on a long link the batches in flight bound how many leases can be kept.
	maxRenewals = 256

	// sendWindow is how long a batch with claims may wait to be sent. It is below Tombstone, so
	// that no retry outlives the bar on a released ID.
	sendWindow = 5 * time.Second
	// linger bounds a request that nobody waits for. To end it costs its connection.
	linger = 15 * time.Second
	// maxLockedPause is the longest pause between two tries at a row that a stranger has locked.
	maxLockedPause = 100 * time.Millisecond
)

var (
	errLocked  = errors.New("another transaction has locked one of the name's rows")
	errTooLate = errors.New("it waited too long for a connection or for other transactions")
)

// lanes keep apart what must not wait behind a flood of something else.
type lanes struct{ takes, drops, requests, renewals, releases, marks *kit.Lane[Op, Result] }

func (s *store) newLanes() lanes {
	lane := func(priority kit.Priority, config kit.LaneConfig[Op, Result]) *kit.Lane[Op, Result] {
		if s.NoNetwork {
			config.Depth = 1 // there is no link to fill, and one writer at a time
		}
		config.Linger = linger
		config.Ready = func(ctx context.Context) (context.Context, error) { return s.pool.Hold(ctx, priority) }
		config.Send = func(ctx context.Context, ops []Op) ([]Result, error) { return s.send(ctx, priority, ops) }
		return kit.NewLane(config)
	}
	return lanes{
		takes:    lane(kit.PriorityNormal, kit.LaneConfig[Op, Result]{Max: maxBatch, Depth: 3}),
		drops:    lane(kit.PriorityNormal, kit.LaneConfig[Op, Result]{Max: maxBatch, Depth: 3}),
		requests: lane(kit.PriorityNormal, kit.LaneConfig[Op, Result]{Max: maxBatch, Depth: 3}),
		releases: lane(kit.PriorityNormal, kit.LaneConfig[Op, Result]{Max: maxBatch, Depth: 3}),
		renewals: lane(kit.PriorityUrgent, kit.LaneConfig[Op, Result]{Max: maxRenewals, Depth: 4}),
		// The core asks for two marks at once, which is no reason for a second connection.
		marks: lane(kit.PriorityNormal, kit.LaneConfig[Op, Result]{Max: maxBatch, Stall: time.Second}),
	}
}

func (l lanes) of(op Op) *kit.Lane[Op, Result] {
	switch {
	case op.Quick && op.Kind == Release:
		return l.drops
	case op.Quick:
		return l.takes
	case op.Kind == Mark || op.Kind == Unmark:
		return l.marks
	case op.Kind == Renew && op.Urgent:
		return l.renewals
	case op.Kind == Release && op.Urgent:
		return l.releases
	default:
		return l.requests
	}
}

func (l lanes) close() {
	for _, lane := range []*kit.Lane[Op, Result]{l.takes, l.drops, l.requests, l.renewals, l.releases, l.marks} {
		lane.Close()
	}
}

// do sends op. While a stranger has locked one of its rows, it waits outside the lanes.
func (s *store) do(ctx context.Context, op Op) (Result, error) {
	for pause := time.Millisecond; ; pause = min(2*pause, maxLockedPause) {
		r, err := s.lanes.of(op).Do(ctx, op)
		op.Quick = false
		if r.Outcome == Untried {
			continue
		}
		if r.Outcome != Locked {
			return r, err
		}
		if !kit.Sleep(ctx, pause) {
			return Result{}, fmt.Errorf("%w: %w", ctx.Err(), errLocked)
		}
		op.SkipLocked = true
	}
}

// send applies ops in the order of their stripes, so that two batches cannot
// deadlock. Those of one queue keep their order.
func (s *store) send(ctx context.Context, priority kit.Priority, ops []Op) ([]Result, error) {
	order := make([]int, len(ops))
	for i := range order {
		order[i] = i
	}
	slices.SortStableFunc(order, func(a, b int) int { return cmp.Compare(ops[a].Stripe, ops[b].Stripe) })
	sorted := make([]Op, len(ops))
	for i, from := range order {
		sorted[i] = ops[from]
	}

	answer, err := s.apply(ctx, priority, sorted)
	if err != nil {
		return nil, err
	}
	s.marker.remember(answer.Marker)
	s.written.raise()
	results := make([]Result, len(ops))
	for i, r := range answer.Results {
		r.marker = answer.Marker
		results[order[i]] = r
		// Done here and in order, since a later op may have admitted this very waiter.
		op := sorted[i]
		if op.Kind == Acquire && r.Outcome == Waiting {
			s.waiters.join(op.ID, r.Value)
		}
		if r.Admitted != 0 {
			s.waiters.wakeThrough(op.Queue, r.Admitted)
		}
	}
	return results, nil
}

// apply sends a sorted batch, and sends it again if it is known to have done nothing.
func (s *store) apply(ctx context.Context, priority kit.Priority, ops []Op) (answer Answer, err error) {
	start := time.Now()
	acquires := slices.ContainsFunc(ops, func(op Op) bool { return op.Kind == Acquire || op.Kind == Try })
	late := false
	err = s.withSchema(ctx, priority, func(ctx context.Context, c *Conn) (err error) {
		late = acquires && time.Since(start) > sendWindow
		if late {
			return nil
		}
		answer, err = s.Engine.Apply(ctx, c, ops, s.marker.seen(s.quarantine))
		if err != nil {
			for i := range ops {
				ops[i].SkipLocked = true // for the retry, in case one op is to blame
			}
		}
		// A commit that is cancelled while it waits for a standby reports success.
		return cmp.Or(err, ctx.Err())
	})
	if late {
		return Answer{}, fmt.Errorf("%w: %w", kit.ErrNotSent, errTooLate)
	}
	return answer, err
}
