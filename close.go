package anylock

import (
	"fmt"
	"maps"
	"slices"
	"time"
)

const (
	// maxClaims bounds one client's leases, waits and clean-ups together.
	maxClaims = 250_000
	// How long Close waits for running functions, and then for the store.
	closeFunctions = 5 * time.Second
	closeReleases  = 2 * time.Second
)

// Close ends every lease and wait with ErrClosed, and stops all renewals. It gives
// running functions 5 s to return and the store 2 s to free the names, and then closes
// the backend. A name that could not be freed is free after its TTL.
//
// A function that runs on keeps its name until it returns or its lease's ValidUntil
// has passed. Close does not wait for that, and the backend closes afterwards.
//
// To let holders finish first, call [Client.Shutdown].
func (c *Client) Close() error { return c.close() }

func (c *Client) closeOnce() (err error) {
	defer func() { err = c.releaseAndClose(c.allClaims()) }() // even if a hook panics
	c.endAll()
	return nil
}

// endAll ends every lease and wait.
func (c *Client) endAll() {
	c.mu.Lock()
	c.closed.Store(true)
	c.mu.Unlock()
	c.stopServing()

	for _, cl := range c.allClaims() {
		defer cl.becomeEnding(ErrClosed) // deferred, so that a hook which panics keeps no other lease from ending
		cl.interruptWait()
	}
}

func (c *Client) isServing() bool { return c.serving.Err() == nil }

func (c *Client) allClaims() []*claim {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Collect(maps.Keys(c.claims))
}

func (c *Client) releaseAndClose(claims []*claim) error {
	c.awaitFunctions()
	var idle, running []*claim
	for _, cl := range claims {
		if cl.functions.Load() > 0 || c.holdersAtWork.Load() && cl.currentPhase() == ending {
			running = append(running, cl)
		} else {
			idle = append(idle, cl)
			cl.releaseInBackground()
		}
	}
	awaitGone(idle, closeReleases)
	if len(running) == 0 {
		return c.closeStore()
	}

	// On a store that ties claims to a session, closing the backend would free their names.
	go func() {
		for _, cl := range running {
			awaitGone([]*claim{cl}, time.Until(cl.storeDeadline())+closeReleases)
		}
		_ = c.closeStore() // nobody is left to tell
	}()
	return nil
}

func (c *Client) closeStore() error {
	c.stop()
	c.unfinished.Wait()
	return c.wrapError("close", "", c.store.close())
}

func awaitGone(claims []*claim, limit time.Duration) {
	timeout := time.After(limit)
	for _, cl := range claims {
		select {
		case <-cl.done:
		case <-timeout:
			return
		}
	}
}

func (c *Client) awaitFunctions() {
	done := make(chan struct{})
	go func() {
		c.functions.Wait()
		close(done)
	}()
	select {
	case <-done:
	case <-time.After(closeFunctions):
	}
}

// register counts a claim until its call of unregister, so that Close can end it.
func (c *Client) register(cl *claim) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	switch {
	case c.closed.Load() || !c.isServing():
		return ErrClosed
	case len(c.claims) >= maxClaims:
		return fmt.Errorf("%w: one client holds or waits for at most %d locks", ErrInvalid, maxClaims)
	}
	c.claims[cl] = struct{}{}
	c.unfinished.Add(1)
	return nil
}

func (c *Client) unregister(cl *claim) {
	c.mu.Lock()
	delete(c.claims, cl)
	c.mu.Unlock()
	c.unfinished.Done()
}

// beginFunction counts a function that runs under leases until its call of endFunction.
// It reports false if the client is closed.
func (c *Client) beginFunction(leases []*lease) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closed.Load() {
		return false
	}
	c.functions.Add(1)
	for _, l := range leases {
		l.claim.functions.Add(1)
	}
	return true
}

func (c *Client) endFunction(leases []*lease) {
	for _, l := range leases {
		l.claim.functions.Add(-1)
	}
	c.functions.Done()
}
