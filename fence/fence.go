// Package fence is the resource's side of a lock: it refuses a holder that has
// been succeeded.
//
// A holder can be paused past its TTL and then go on as if it held the lock. So
// a guard keeps a fence for each resource, which is the highest token it has seen.
// It refuses a lower token and accepts an equal one, atomically with the work.
//
// [Guard] is for a resource in memory. Packages sqlfence, pgxfence, redisfence
// and httpfence are for resources elsewhere. Any guard works with a lock from any
// store, under three rules:
//
//   - Guard the reads that a write depends on, too.
//   - Use exclusive leases. Shared holders would refuse each other.
//   - Use one lock name for a resource, since tokens of two names are unrelated.
package fence

import (
	"context"
	"fmt"
	"strings"
	"sync"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/fence/internal/rule"
)

// ErrStale means that a later holder has reached the resource, and that the work
// was refused. Trying again with the same token cannot help.
var ErrStale = rule.ErrStale

const defaultMaxResources = 1_000_000

// Guard keeps fences in memory, so it suits resources that end with the process.
// The zero value is ready, and safe for concurrent use. It must not be copied.
type Guard struct {
	// MaxResources bounds the fences that are kept: a million if it is not
	// positive. Past it a new resource gets anylock.ErrInvalid, because dropping an
	// old fence would let a stale holder in. Set it before the first call.
	MaxResources int

	mu     sync.Mutex
	fences map[string]*fence
}

// fence is one resource's state. All but turn is guarded by Guard.mu.
type fence struct {
	turn      chan struct{} // held while a function runs
	highest   anylock.Token
	calls     int  // running or waiting
	forgotten bool // the last call removes the fence
}

// Do runs fn and returns its error, unless resource has seen a higher token: then
// it returns ErrStale. A resource is 1 to 512 arbitrary bytes.
//
// Functions for one resource run one at a time, so a successor waits for a stale
// function that had already started, and fn must not call Do for its own
// resource. ctx bounds that wait.
func (g *Guard) Do(ctx context.Context, resource string, token anylock.Token, fn func() error) error {
	f, err := g.enter(resource, token)
	if err != nil {
		return rule.Failed(resource, err)
	}
	defer g.leave(resource, f)

	select {
	case f.turn <- struct{}{}:
		defer func() { <-f.turn }()
	case <-ctx.Done():
	}
	if err := ctx.Err(); err != nil {
		return rule.Failed(resource, err)
	}

	// A successor may have come during the wait.
	g.mu.Lock()
	highest := f.highest
	g.mu.Unlock()
	if err := rule.Admit(token, highest); err != nil {
		return rule.Failed(resource, err)
	}
	return fn()
}

// Forget frees the fence of a resource that is gone for good: any token passes
// afterwards. It takes effect once the calls of Do for the resource have returned,
// and not at all if another comes first. Their functions may call it.
func (g *Guard) Forget(resource string) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if f := g.fences[resource]; f != nil && f.calls > 0 {
		f.forgotten = true
	} else {
		delete(g.fences, resource)
	}
}

// enter raises the fence before the call has its turn, so that stale calls that
// wait ahead of it are refused.
func (g *Guard) enter(resource string, token anylock.Token) (*fence, error) {
	if err := rule.Valid(resource, token); err != nil {
		return nil, err
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	f := g.fences[resource]
	if f == nil {
		if limit := g.limit(); len(g.fences) >= limit {
			return nil, fmt.Errorf("%w resource: the guard is full with %d; forget those that are gone, or raise MaxResources", anylock.ErrInvalid, limit)
		}
		if g.fences == nil {
			g.fences = map[string]*fence{}
		}
		f = &fence{turn: make(chan struct{}, 1)}
		// A resource cut from a request would otherwise keep all of that alive.
		g.fences[strings.Clone(resource)] = f
	}
	if err := rule.Admit(token, f.highest); err != nil {
		return nil, err
	}
	f.highest, f.forgotten = token, false
	f.calls++
	return f, nil
}

func (g *Guard) leave(resource string, f *fence) {
	g.mu.Lock()
	defer g.mu.Unlock()
	f.calls--
	if f.calls == 0 && f.forgotten {
		delete(g.fences, resource)
	}
}

func (g *Guard) limit() int {
	if g.MaxResources > 0 {
		return g.MaxResources
	}
	return defaultMaxResources
}
