// Package tinybackend is the manual's example of an adapter. Its store is a few
// maps, and a mutex stands for the store's transaction.
package tinybackend

import (
	"context"
	"errors"
	"iter"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/anylock/anylock/backend"
)

// refusal is how long an ID that was released before it came stays refused.
const refusal = 5 * time.Second

var shared = &store{queues: map[backend.Key][]*claim{}, marks: map[backend.Key]int64{}, refused: map[string]bool{}}

func init() {
	backend.Register(func(u *backend.URL) (backend.Backend, error) { return shared, u.Allow() }, "tiny")
}

type store struct {
	mu      sync.Mutex
	last    int64 // one counter for all names, so that it outlives an idle one
	queues  map[backend.Key][]*claim
	marks   map[backend.Key]int64
	refused map[string]bool
}

type claim struct {
	backend.Ticket
	since   time.Time
	expiry  *time.Timer
	decided chan struct{} // closed when it holds or has gone
}

// update drops the claims of k that are expired or gone, and admits those that fit.
func (s *store) update(k backend.Key, gone *claim) []*claim {
	now := time.Now()
	queue := slices.DeleteFunc(s.queues[k], func(c *claim) bool {
		drop := c == gone || !now.Before(c.Until)
		if drop && !c.Held {
			close(c.decided)
		}
		return drop
	})
	limits := make([]int, len(queue))
	for i, c := range queue {
		limits[i] = c.Limit
	}
	for _, c := range queue[:backend.Admitted(limits)] {
		if !c.Held {
			c.Held = true
			close(c.decided)
		}
	}
	if s.queues[k] = queue; len(queue) == 0 {
		delete(s.queues, k)
	}
	return queue
}

func (s *store) find(c backend.Claim) *claim {
	queue := s.update(c.Key, nil)
	if at := slices.IndexFunc(queue, func(other *claim) bool { return other.ID == c.ID }); at >= 0 {
		return queue[at]
	}
	return nil
}

// after runs f as a transaction, d from now.
func (s *store) after(d time.Duration, f func()) *time.Timer {
	return time.AfterFunc(d, func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		f()
	})
}

func (s *store) Acquire(_ context.Context, bc backend.Claim) (backend.Ticket, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.refused[bc.ID] {
		return backend.Ticket{}, errors.New("the claim was released before it arrived")
	}
	s.last++
	c := &claim{since: time.Now(), decided: make(chan struct{})}
	c.Ticket = backend.Ticket{Claim: bc, Token: s.last, Until: c.since.Add(bc.TTL)}
	s.queues[c.Key] = append(s.queues[c.Key], c)
	if s.update(c.Key, nil); bc.Try && !c.Held {
		s.update(c.Key, c)
		return backend.Ticket{}, backend.ErrBusy
	}
	c.expiry = s.after(bc.TTL, func() { s.update(bc.Key, nil) })
	return c.Ticket, nil
}

func (s *store) Wait(ctx context.Context, t backend.Ticket) int64 {
	s.mu.Lock()
	c := s.find(t.Claim)
	s.mu.Unlock()
	if c != nil {
		select {
		case <-c.decided:
		case <-ctx.Done():
		}
	}
	return 0
}

func (s *store) Renew(_ context.Context, t backend.Ticket) (backend.Ticket, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	c := s.find(t.Claim)
	if c == nil {
		return backend.Ticket{}, backend.ErrLost
	}
	c.TTL, c.Until = t.TTL, time.Now().Add(t.TTL)
	c.expiry.Reset(t.TTL)
	return c.Ticket, nil
}

func (s *store) Release(_ context.Context, bc backend.Claim) (bool, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	c := s.find(bc)
	if c == nil {
		s.refused[bc.ID] = true
		s.after(refusal, func() { delete(s.refused, bc.ID) })
		return false, nil
	}
	c.expiry.Stop()
	s.update(c.Key, c)
	return true, nil
}

func (s *store) List(_ context.Context, f backend.Filter) iter.Seq2[backend.Entry, error] {
	s.mu.Lock()
	defer s.mu.Unlock()
	var entries []backend.Entry
	for k := range s.queues {
		if k != f.Key && (!f.Prefix || k.Namespace != f.Namespace || !strings.HasPrefix(k.Name, f.Name)) {
			continue
		}
		for _, c := range s.update(k, nil) {
			e := backend.Entry{Name: k.Name, ID: c.ID, Owner: c.Owner, Held: c.Held, Limit: c.Limit, Since: c.since, Expires: c.Until}
			if c.Held {
				e.Token = c.Token
			}
			entries = append(entries, e)
		}
	}
	return func(yield func(backend.Entry, error) bool) {
		slices.Values(entries)(func(e backend.Entry) bool { return yield(e, nil) })
	}
}

func (s *store) Mark(_ context.Context, k backend.Key, n int64) (int64, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if n > s.marks[k] {
		s.marks[k] = n
	}
	return s.marks[k], nil
}

func (s *store) Unmark(_ context.Context, k backend.Key) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.marks, k)
	return nil
}

func (*store) Check(context.Context) ([]backend.Warning, error) { return nil, nil }

func (*store) Info() backend.Info {
	return backend.Info{Store: "tiny://", Grace: refusal, Caveats: []backend.Caveat{backend.OneProcess}}
}

func (*store) Close() error { return nil }
