package kit

import (
	"context"
	"sync"
	"time"
)

// Wakeups carries a store's hints to the waiters of this process, by claim ID. A hint
// that comes between two waits is kept for the next. The zero value is ready to use.
type Wakeups struct {
	mu      sync.Mutex
	waiters map[string]*waiter
}

type waiter struct {
	hint chan struct{}

	// Guarded by Wakeups.mu.
	recheck time.Time
	token   int64
}

// Add registers the waiter id. Call it before sending the claim, so that no hint
// can come too early.
func (ws *Wakeups) Add(id string) {
	ws.mu.Lock()
	defer ws.mu.Unlock()
	if ws.waiters == nil {
		ws.waiters = map[string]*waiter{}
	}
	ws.waiters[id] = &waiter{hint: make(chan struct{}, 1)}
}

// Remove forgets id, if it is registered, and ends its wait.
func (ws *Wakeups) Remove(id string) {
	ws.mu.Lock()
	defer ws.mu.Unlock()
	if w := ws.waiters[id]; w != nil {
		w.wake()
		delete(ws.waiters, id)
	}
}

// Wake ends the current or next wait of id, if it is registered.
func (ws *Wakeups) Wake(id string) { ws.Grant(id, 0) }

// Grant is Wake for a waiter that is known to hold. Its wait returns token.
func (ws *Wakeups) Grant(id string, token int64) {
	ws.mu.Lock()
	defer ws.mu.Unlock()
	if w := ws.waiters[id]; w != nil {
		w.token = max(w.token, token)
		w.wake()
	}
}

// WakeAll wakes every waiter, for when hints may have been lost.
func (ws *Wakeups) WakeAll() {
	ws.mu.Lock()
	defer ws.mu.Unlock()
	for _, w := range ws.waiters {
		w.wake()
	}
}

// Recheck makes later waits of id end d from now, which is when something that
// blocks it can expire.
func (ws *Wakeups) Recheck(id string, d time.Duration) {
	ws.mu.Lock()
	defer ws.mu.Unlock()
	if w := ws.waiters[id]; w != nil {
		w.recheck = time.Now().Add(d)
	}
}

// Wait blocks until id is woken, its recheck is due, or ctx ends. It returns the
// token of a Grant, or zero.
func (ws *Wakeups) Wait(ctx context.Context, id string) (token int64) {
	var hint <-chan struct{}
	var due <-chan time.Time
	ws.mu.Lock()
	if w := ws.waiters[id]; w != nil {
		hint = w.hint
		if !w.recheck.IsZero() {
			due = time.After(time.Until(w.recheck))
		}
	}
	ws.mu.Unlock()

	select {
	case <-hint:
	case <-due:
	case <-ctx.Done():
	}
	ws.mu.Lock()
	defer ws.mu.Unlock()
	if w := ws.waiters[id]; w != nil {
		token, w.token = w.token, 0
	}
	return token
}

func (w *waiter) wake() {
	select {
	case w.hint <- struct{}{}:
	default:
	}
}
