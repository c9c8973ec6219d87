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
	// requestLife is how long a request goes on to the nodes that its caller did not wait for.
	requestLife = 4 * time.Second
	// silentAfter is how long a node may owe an answer before a split vote stops waiting for it.
	silentAfter = 250 * time.Millisecond
	// maxBacklog is how many requests may wait for a node that has been silent for a second.
	maxBacklog = 1000
)

var errBacklog = errors.New("it has stopped answering")

// quorum is the nodes of a Redlock.
type quorum struct {
	addrs  []string
	voters []*voter
	tasks  *kit.Tasks
}

// voter is a node, and what has been heard of it.
type voter struct {
	*node
	runID   atomic.Pointer[string]
	backlog atomic.Int64
	// owing is since when the node has had requests and answered none, or nil.
	owing atomic.Pointer[time.Time]
}

func newQuorum(clients []*redis.Client, config nodeConfig) *quorum {
	q := &quorum{tasks: kit.NewTasks()}
	for _, client := range clients {
		q.addrs, q.voters = append(q.addrs, client.Options().Addr), append(q.voters, &voter{node: newNode(client, config)})
	}
	return q
}

// drain gives the last releases time to reach the nodes that still answer.
func (q *quorum) drain() {
	busy := func(v *voter) bool { return v.backlog.Load() > 0 && v.silence() < silentAfter }
	for end := time.Now().Add(silentAfter); time.Now().Before(end) && slices.ContainsFunc(q.voters, busy); {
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
	if v.backlog.Load() >= maxBacklog && v.silence() > time.Second {
		done(answer{reply{err: errBacklog}, node})
		return
	}
	v.backlog.Add(1)
	if v.owing.Load() == nil {
		v.owing.Store(new(time.Now()))
	}
	ctx, cancel := context.WithTimeout(ctx, requestLife)
	v.lanes[req.lane].Go(ctx, req, func(r reply, err error) {
		defer v.backlog.Add(-1)
		cancel()
		r.err = explain(cmp.Or(err, r.err))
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
