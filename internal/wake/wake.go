// Package wake carries a store's hints to the waiters of one process.
package wake

import (
	"context"
	"sync"
	"time"
)

// Board holds a place for each waiter, by claim ID. A hint that comes between
// two waits is kept for the next. The zero Board is ready to use.
type Board struct {
	mu     sync.Mutex
	places map[string]*place
}

type place struct {
	hint chan struct{}

	// Guarded by Board.mu.
	recheck time.Time
	token   int64
}

// Add makes a place for id. Call it before sending the claim, so that no hint
// can come too early.
func (b *Board) Add(id string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.places == nil {
		b.places = map[string]*place{}
	}
	b.places[id] = &place{hint: make(chan struct{}, 1)}
}

// Remove gives up the place of id, if it has one.
func (b *Board) Remove(id string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	delete(b.places, id)
}

// Wake ends the current or next wait of id, if it has a place.
func (b *Board) Wake(id string) { b.Grant(id, 0) }

// Grant is Wake for a waiter that is known to hold. Its wait returns token.
func (b *Board) Grant(id string, token int64) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if p := b.places[id]; p != nil {
		p.token = max(p.token, token)
		p.wake()
	}
}

// WakeAll wakes every waiter, for when hints may have been lost.
func (b *Board) WakeAll() {
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, p := range b.places {
		p.wake()
	}
}

// Recheck makes later waits of id end d from now, which is when something that
// blocks it can expire.
func (b *Board) Recheck(id string, d time.Duration) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if p := b.places[id]; p != nil {
		p.recheck = time.Now().Add(d)
	}
}

// Wait blocks until id is woken, its recheck is due, or ctx ends. It returns the
// token of a Grant, or zero.
func (b *Board) Wait(ctx context.Context, id string) (token int64) {
	var hint <-chan struct{}
	var due <-chan time.Time
	b.mu.Lock()
	if p := b.places[id]; p != nil {
		hint = p.hint
		if !p.recheck.IsZero() {
			due = time.After(time.Until(p.recheck))
		}
	}
	b.mu.Unlock()

	select {
	case <-hint:
	case <-due:
	case <-ctx.Done():
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	if p := b.places[id]; p != nil {
		token, p.token = p.token, 0
	}
	return token
}

func (p *place) wake() {
	select {
	case p.hint <- struct{}{}:
	default:
	}
}
