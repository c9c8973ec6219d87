package conformance

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"sync"
	"time"

	"github.com/anylock/anylock/backend"
)

// link is one host's way to the store. The methods are those of faultnet.Link.
type link interface {
	Cut()
	Blackhole()
	HoldRequests()
	HoldReplies()
	ClipReplies()
	Held() bool
	Strand()
	Deliver()
	Heal()
	Delay(time.Duration)
	Forget()
	Connections() int
}

// freeze stops the store until thaw is called or the case ends.
func (s *scene) freeze() (thaw func()) {
	if s.Freeze == nil {
		s.everyLink(link.Blackhole)
		return func() { s.everyLink(link.Heal) }
	}
	thawOnce := sync.OnceValue(s.Thaw)
	s.cleanUp(func() { _ = thawOnce() })
	s.must(s.Freeze())
	return func() { s.must(thawOnce()) }
}

func (s *scene) restart() {
	if s.Restart == nil {
		s.everyLink(link.Cut)
		s.everyLink(link.Heal)
		return
	}
	s.must(s.Restart(s.ctx))
}

func (s *scene) everyLink(f func(link)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, l := range s.links {
		f(l)
	}
}

// callLink is the link of a backend that has no connections. It does to calls
// what the proxy does to bytes.
type callLink struct {
	backend.Backend

	mu                        sync.Mutex
	changed                   *sync.Cond
	cut, held                 bool
	holdRequests, holdReplies bool
	delay                     time.Duration
	current                   *callConn
	stranded                  []*callConn
}

// callConn stands for the connection that a call was made on.
type callConn struct {
	broken         chan struct{}
	stranded, dead bool
}

var errBroken = errors.New("the link is broken")

func newCallLink(b backend.Backend) *callLink {
	l := &callLink{Backend: b, current: &callConn{broken: make(chan struct{})}}
	l.changed = sync.NewCond(&l.mu)
	return l
}

func (l *callLink) change(f func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	f()
	l.changed.Broadcast()
}

func (l *callLink) reconnect() {
	close(l.current.broken)
	l.current = &callConn{broken: make(chan struct{})}
}

func (l *callLink) hold(requests, replies bool) {
	l.change(func() { l.holdRequests, l.holdReplies, l.held = requests, replies, false })
}

func (l *callLink) Blackhole()    { l.hold(true, true) }
func (l *callLink) HoldRequests() { l.hold(true, false) }
func (l *callLink) HoldReplies()  { l.hold(false, true) }
func (l *callLink) ClipReplies()  { l.HoldReplies() }

func (l *callLink) Heal() {
	l.change(func() { l.cut, l.holdRequests, l.holdReplies = false, false, false })
}

func (l *callLink) Delay(d time.Duration) { l.change(func() { l.delay = d }) }

func (*callLink) Forget()          {}
func (*callLink) Connections() int { return 0 }

func (l *callLink) Held() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.held
}

func (l *callLink) Cut() {
	l.change(func() {
		for _, c := range append(l.stranded, l.current) {
			c.dead = true
		}
		l.cut = true
		l.reconnect()
	})
}

func (l *callLink) Strand() {
	l.change(func() {
		l.current.stranded, l.stranded = true, append(l.stranded, l.current)
		l.holdRequests, l.holdReplies = false, false
		l.reconnect()
	})
}

func (l *callLink) Deliver() {
	l.change(func() {
		for _, c := range l.stranded {
			c.stranded = false
		}
	})
}

// pass waits while *holding, and reports whether c lives.
func (l *callLink) pass(c *callConn, holding *bool) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.held = l.held || *holding
	for !c.dead && (*holding || c.stranded) {
		l.changed.Wait()
	}
	return !c.dead
}

// carry makes a call through the link. A request that was held back is carried
// out even if its caller has left.
func carry[T any](ctx context.Context, l *callLink, call func(context.Context) (T, error)) (T, error) {
	var none, result T
	l.mu.Lock()
	c, cut, delay := l.current, l.cut, l.delay
	faulty := l.holdRequests || l.holdReplies || delay > 0
	l.mu.Unlock()
	switch {
	case cut:
		return none, fmt.Errorf("%w: %w", errBroken, backend.ErrNoClaim)
	case !faulty:
		return call(ctx)
	}
	answer := make(chan error, 1)
	go func() {
		time.Sleep(delay)
		if l.pass(c, &l.holdRequests) {
			var err error
			result, err = call(context.WithoutCancel(ctx))
			time.Sleep(delay)
			if l.pass(c, &l.holdReplies) {
				answer <- err
			}
		}
	}()
	select {
	case err := <-answer:
		return result, err
	case <-c.broken:
		return none, errBroken
	case <-ctx.Done():
		return none, ctx.Err()
	}
}

func (l *callLink) Acquire(ctx context.Context, c backend.Claim) (backend.Ticket, error) {
	return carry(ctx, l, func(ctx context.Context) (backend.Ticket, error) { return l.Backend.Acquire(ctx, c) })
}

func (l *callLink) Renew(ctx context.Context, t backend.Ticket) (backend.Ticket, error) {
	return carry(ctx, l, func(ctx context.Context) (backend.Ticket, error) { return l.Backend.Renew(ctx, t) })
}

func (l *callLink) Release(ctx context.Context, c backend.Claim) (bool, error) {
	return carry(ctx, l, func(ctx context.Context) (bool, error) { return l.Backend.Release(ctx, c) })
}

// Replace, Adopt and Disown are called only by cases that need them of the backend.

func (l *callLink) Replace(ctx context.Context, k backend.Key, oldID, newID string) error {
	_, err := carry(ctx, l, func(ctx context.Context) (struct{}, error) {
		return struct{}{}, l.Backend.(backend.Replacer).Replace(ctx, k, oldID, newID)
	})
	return err
}

func (l *callLink) Adopt(ctx context.Context, t backend.Ticket) error {
	_, err := carry(ctx, l, func(ctx context.Context) (struct{}, error) {
		return struct{}{}, l.Backend.(backend.Adopter).Adopt(ctx, t)
	})
	return err
}

func (l *callLink) Disown(t backend.Ticket) { l.Backend.(backend.Adopter).Disown(t) }

func (l *callLink) Mark(ctx context.Context, k backend.Key, n int64) (int64, error) {
	return carry(ctx, l, func(ctx context.Context) (int64, error) { return l.Backend.Mark(ctx, k, n) })
}

func (l *callLink) List(ctx context.Context, f backend.Filter) iter.Seq2[backend.Entry, error] {
	list, err := carry(ctx, l, func(context.Context) (iter.Seq2[backend.Entry, error], error) { return l.Backend.List(ctx, f), nil })
	if err != nil {
		return func(yield func(backend.Entry, error) bool) { yield(backend.Entry{}, err) }
	}
	return list
}
