package redisbackend

import (
	"context"
	"sync"
	"time"

	"github.com/anylock/anylock/backend"
)

// announcementsApart is how long a waiter that has heard of a vote waits to hear of a majority.
// After that it holds a round.
const announcementsApart = 5 * time.Millisecond

// announcements are the votes that nodes have told waiters of. A release proposes a token for the
// exclusive waiter that it admits. If a majority announces the same, that is a grant.
//
// A round can give a vote back. So a vote counts only if the node had seen the waiter's last round.
type announcements struct {
	mu   sync.Mutex
	byID map[string]*announced
}

type announced struct {
	stamp  int64         // of the last round
	tokens map[int]int64 // by node
}

// expect is called before each round of a waiter, and forgets what came before.
func (as *announcements) expect(id string, stamp int64) {
	as.mu.Lock()
	defer as.mu.Unlock()
	as.byID[id] = &announced{stamp: stamp}
}

func (as *announcements) forget(id string) {
	as.mu.Lock()
	defer as.mu.Unlock()
	delete(as.byID, id)
}

func (as *announcements) add(node int, m hint) {
	as.mu.Lock()
	defer as.mu.Unlock()
	a := as.byID[m.id]
	if a == nil || a.stamp != m.stamp || m.token == 0 {
		return
	}
	if a.tokens == nil {
		a.tokens = map[int]int64{}
	}
	a.tokens[node] = m.token
}

// leading returns the token that most nodes have announced, and how many have.
func (as *announcements) leading(id string) (token int64, votes int) {
	as.mu.Lock()
	defer as.mu.Unlock()
	a := as.byID[id]
	if a == nil {
		return 0, 0
	}
	counts := map[int64]int{}
	for _, t := range a.tokens {
		counts[t]++
		if counts[t] > votes {
			token, votes = t, counts[t]
		}
	}
	return token, votes
}

// hear passes on a node's hint. Its vote counts only once the node is known not to be listed twice.
func (r *redlock) hear(node int, m hint) {
	if r.voters[node].runID.Load() != nil && r.checkDistinct() == nil {
		r.announcements.add(node, m)
	}
	r.hints.Wake(m.id)
}

func (r *redlock) Wait(ctx context.Context, t backend.Ticket) int64 {
	r.hints.wait(ctx, t)
	ctx, cancel := context.WithTimeout(ctx, announcementsApart)
	defer cancel()
	for {
		token, votes := r.announcements.leading(t.ID)
		if votes > len(r.voters)/2 {
			r.stopWaiting(t.ID)
			return token
		}
		if votes == 0 || ctx.Err() != nil {
			return 0
		}
		r.hints.Recheck(t.ID, announcementsApart)
		r.hints.wait(ctx, t)
	}
}

func (r *redlock) stopWaiting(id string) {
	r.hints.Remove(id)
	r.announcements.forget(id)
}
