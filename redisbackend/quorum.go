package redisbackend

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/backend/kit"
)

const (
	// requestLife is how long a request goes on to the nodes that its caller did not wait for,
	// unless the caller would have waited longer.
	requestLife = 4 * time.Second
	// silentAfter is how long a node may owe an answer before a split vote stops waiting for it.
	silentAfter = 250 * time.Millisecond
	// drainWait is how long Close waits for the last releases.
	drainWait = 500 * time.Millisecond
	// maxBacklog is how many requests may wait for a node that has been silent for a second.
	maxBacklog = 1000
)

var errBacklog = errors.New("it has stopped answering")

// quorum is the nodes of a Redlock.
type quorum struct {
	addrs  []string
	voters []*voter
	tasks  *kit.Tasks
	// withdrawals counts the nodes that may yet turn out to have a claim that was refused.
	withdrawals atomic.Int64
}

// voter is a node, and what has been heard of it.
type voter struct {
	*node
	runID   atomic.Pointer[string]
	backlog atomic.Int64
	// owing is since when the node has had requests and answered none, or nil.
	owing  atomic.Pointer[time.Time]
	missed missedReleases
}

func newQuorum(servers []*redis.Options, config nodeConfig) *quorum {
	q := &quorum{tasks: kit.NewTasks()}
	for _, opts := range servers {
		q.addrs, q.voters = append(q.addrs, opts.Addr), append(q.voters, &voter{node: newNode(opts.Addr, opts, config)})
	}
	return q
}

// drain gives the last releases time to reach the nodes that still answer.
func (q *quorum) drain() {
	busy := func(v *voter) bool { return v.backlog.Load() > 0 && v.silence() < silentAfter }
	for start := time.Now(); time.Since(start) < drainWait; {
		if q.withdrawals.Load() == 0 && !slices.ContainsFunc(q.voters, busy) {
			return
		}
		time.Sleep(time.Millisecond)
	}
}

func (q *quorum) close() {
	for _, v := range q.voters {
		v.close()
	}
	q.tasks.Stop()
}

func (v *voter) silence() time.Duration {
	if since := v.owing.Load(); since != nil {
		return time.Since(*since)
	}
	return 0
}

// ask sends req to one node in the background, and passes its answer to done.
func (q *quorum) ask(ctx context.Context, node int, req *request, done func(answer)) {
	v := q.voters[node]
	if req.lane != holders && v.backlog.Load() >= maxBacklog && v.silence() > time.Second {
		if req.op == opRelease {
			q.releaseLater(v, req.claim)
		}
		done(answer{reply{err: kit.NotSent(errBacklog)}, node})
		return
	}
	v.backlog.Add(1)
	if v.owing.Load() == nil {
		v.owing.Store(new(time.Now()))
	}
	v.lanes[req.lane].Go(ctx, req, func(r reply, err error) {
		defer v.backlog.Add(-1)
		r.err = explain(cmp.Or(err, r.err))
		if r.err != nil && req.op == opRelease && !backend.IsPermanent(r.err) {
			q.releaseLater(v, req.claim)
		}
		if r.err == nil {
			v.owing.Store(nil)
			if known := v.runID.Load(); r.server.runID != "" && (known == nil || *known != r.server.runID) {
				v.runID.Store(new(r.server.runID))
			}
			// Checked before the answer counts, so that no server ever votes twice.
			if err := q.checkDistinct(); err != nil {
				r = reply{err: err}
			}
		}
		done(answer{r, node})
	})
}

// tell is ask for a request that nobody waits for.
func (q *quorum) tell(deadline time.Time, node int, req *request, done func()) {
	ctx, cancel := context.WithDeadline(context.Background(), deadline)
	q.ask(ctx, node, req, func(answer) {
		cancel()
		done()
	})
}

// checkDistinct returns an error if two addresses have turned out to be one server.
func (q *quorum) checkDistinct() error {
	for i, a := range q.voters {
		for j, b := range q.voters[:i] {
			if x, y := a.runID.Load(), b.runID.Load(); x != nil && y != nil && *x == *y {
				return fmt.Errorf("%w: the Redlock nodes %s and %s are one server, listed twice", backend.ErrInvalid, q.addrs[j], q.addrs[i])
			}
		}
	}
	return nil
}
