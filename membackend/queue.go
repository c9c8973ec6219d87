package membackend

import (
	"slices"
	"time"

	"github.com/anylock/anylock/backend"
)

// queue is the claims of one name, in order of arrival.
type queue struct {
	claims  []*claim
	held    int       // how many of the first claims hold
	soonest time.Time // no claim expires before this
}

type claim struct {
	backend.Claim
	token          int64
	since, expires time.Time
	held           bool
	woken          chan struct{} // a waiter's; closed when it holds or is removed
}

func (c *claim) ticket() backend.Ticket {
	t := backend.Ticket{Claim: c.Claim, Held: c.held, Until: c.expires}
	if c.held {
		t.Token = c.token
	}
	return t
}

func (c *claim) wake() {
	if !c.held && c.woken != nil {
		close(c.woken)
	}
}

func (q *queue) holders() []*claim { return q.claims[:q.held] }

func (q *queue) find(id string) *claim {
	if q != nil {
		if i := slices.IndexFunc(q.claims, func(c *claim) bool { return c.ID == id }); i >= 0 {
			return q.claims[i]
		}
	}
	return nil
}

func (q *queue) add(c *claim) {
	q.claims = append(q.claims, c)
	q.expire(c, c.expires)
	if q.admit(); !c.held {
		c.woken = make(chan struct{})
	}
}

func (q *queue) expire(c *claim, at time.Time) {
	if c.expires = at; q.soonest.IsZero() || at.Before(q.soonest) {
		q.soonest = at
	}
}

func (q *queue) remove(gone *claim) {
	q.drop(func(c *claim) bool { return c == gone })
}

func (q *queue) dropExpired(now time.Time) {
	if now.Before(q.soonest) {
		return
	}
	q.drop(func(c *claim) bool { return !now.Before(c.expires) })
	q.soonest = time.Time{}
	for _, c := range q.claims {
		q.expire(c, c.expires)
	}
}

func (q *queue) drop(gone func(*claim) bool) {
	q.claims = slices.DeleteFunc(q.claims, func(c *claim) bool {
		if !gone(c) {
			return false
		}
		if c.wake(); c.held {
			q.held--
		}
		return true
	})
	q.admit()
}

// admit grants the waiters that can hold, looking no further than the first that cannot.
func (q *queue) admit() {
	limits := make([]int, 0, 8)
	for n := q.held + 1; q.held < len(q.claims); n *= 2 {
		for _, c := range q.claims[len(limits):min(n, len(q.claims))] {
			limits = append(limits, c.Limit)
		}
		for admitted := backend.Admitted(limits); q.held < admitted; q.held++ {
			q.claims[q.held].wake()
			q.claims[q.held].held = true
		}
		if q.held < len(limits) {
			return
		}
	}
}
