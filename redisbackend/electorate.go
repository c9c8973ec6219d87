package redisbackend

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/anylock/anylock/backend"
)

const (
	// pollLife is how long a request goes on to the nodes that its caller did not wait for.
	pollLife = 4 * time.Second
	// patience is how long a node may owe an answer before a split vote stops waiting for it.
	patience = 250 * time.Millisecond
	// maxBacklog is how many requests may wait for a node that has been silent for a second.
	maxBacklog = 1000
)

var errBacklog = errors.New("it has stopped answering")

// electorate is the nodes of a Redlock.
type electorate struct {
	voters []*voter
	// minority is the most nodes that a majority can do without.
	minority int

	mu     sync.RWMutex
	closed bool
	tasks  sync.WaitGroup
}

// voter is a node, and what has been heard of it.
type voter struct {
	*node
	addr    string
	runID   atomic.Pointer[string]
	backlog atomic.Int64
	// owing is since when the node has had requests and answered none, or nil.
	owing atomic.Pointer[time.Time]
}

func newElectorate(clients []*redis.Client, config nodeConfig) *electorate {
	e := &electorate{minority: (len(clients) - 1) / 2}
	for _, client := range clients {
		e.voters = append(e.voters, &voter{node: newNode(client, config), addr: client.Options().Addr})
	}
	return e
}

func (e *electorate) majority() int { return len(e.voters) - e.minority }

// spawn runs f in a goroutine that close waits for.
func (e *electorate) spawn(f func()) {
	e.mu.RLock()
	defer e.mu.RUnlock()
	if e.closed {
		go f() // its requests fail at once
	} else {
		e.tasks.Go(f)
	}
}

// drain gives the last releases time to reach the nodes that still answer.
func (e *electorate) drain() {
	busy := func(v *voter) bool { return v.backlog.Load() > 0 && v.silence() < patience }
	for end := time.Now().Add(patience); time.Now().Before(end) && slices.ContainsFunc(e.voters, busy); {
		time.Sleep(time.Millisecond)
	}
}

func (e *electorate) close() {
	e.mu.Lock()
	e.closed = true
	e.mu.Unlock()
	for _, v := range e.voters {
		v.close()
	}
	e.tasks.Wait()
}

func (v *voter) silence() time.Duration {
	if since := v.owing.Load(); since != nil {
		return time.Since(*since)
	}
	return 0
}

// ask sends req to one node in the background, and passes its answer to done.
func (e *electorate) ask(ctx context.Context, v *voter, req *request, done func(answer)) {
	if v.backlog.Load() >= maxBacklog && v.silence() > time.Second {
		done(answer{reply{err: errBacklog}, v})
		return
	}
	v.backlog.Add(1)
	if v.owing.Load() == nil {
		v.owing.Store(new(time.Now()))
	}
	ctx, cancel := context.WithTimeout(ctx, pollLife)
	v.lanes[req.lane].Go(ctx, req, func(r reply, err error) {
		defer v.backlog.Add(-1)
		cancel()
		if r.err = explain(cmp.Or(err, r.err)); r.err == nil {
			v.owing.Store(nil)
			if known := v.runID.Load(); r.server.runID != "" && (known == nil || *known != r.server.runID) {
				v.runID.Store(new(r.server.runID))
			}
			// Checked before the answer counts, so that no server ever votes twice.
			if err := e.twins(); err != nil {
				r = reply{err: err}
			}
		}
		done(answer{r, v})
	})
}

// twins returns an error if two addresses have turned out to be one server.
func (e *electorate) twins() error {
	for i, a := range e.voters {
		for _, b := range e.voters[:i] {
			if x, y := a.runID.Load(), b.runID.Load(); x != nil && y != nil && *x == *y {
				return fmt.Errorf("%w: the Redlock nodes %s and %s are one server, listed twice", backend.ErrInvalid, b.addr, a.addr)
			}
		}
	}
	return nil
}
