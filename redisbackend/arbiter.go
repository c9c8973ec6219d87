package redisbackend

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/anylock/anylock/backend"
)

// A primary that has been replaced does not know it, and would go on granting and
// renewing. So a client asks a majority of those who decide: the sentinels, or a Cluster's
// primaries. It uses a server only if they name it, and trusts a lease for a quarantine
// from when it asked them. No client can have begun to use a successor before that.

const (
	// askWait is how long an arbiter has to answer.
	askWait = 2 * time.Second
	// askAgain is the least time between two ballots.
	askAgain = 20 * time.Millisecond
)

// arbiters holds the latest ballot among servers whose answer is a T.
type arbiters[T any] struct {
	ask        func(context.Context, *redis.Client) (T, error)
	quarantine *quarantine

	mu     sync.Mutex
	latest *ballot[T]
}

// ballot is one question to every arbiter.
type ballot[T any] struct {
	ask   func(context.Context, *redis.Client) (T, error)
	began time.Time

	mu      sync.Mutex
	asked   map[string]bool // by address
	answers map[string]T    // likewise
	errs    []error
	changed chan struct{}
	stale   bool
}

// current returns a recent ballot. The caller includes the arbiters, since it may be new.
func (a *arbiters[T]) current() *ballot[T] {
	a.mu.Lock()
	defer a.mu.Unlock()
	life := min(cmp.Or(a.quarantine.length/10, time.Second), time.Second)
	if b := a.latest; b != nil && b.isStale() {
		life = min(life, askAgain)
	}
	if a.latest == nil || time.Since(a.latest.began) > life {
		a.latest = &ballot[T]{
			ask: a.ask, began: time.Now(), asked: map[string]bool{}, answers: map[string]T{}, changed: make(chan struct{}),
		}
	}
	return a.latest
}

// quorum is how many of n arbiters must agree.
func (a *arbiters[T]) quorum(n int) int {
	if a.quarantine.length == 0 {
		return 1
	}
	return n/2 + 1
}

// include asks each of clients, unless it has been asked.
func (b *ballot[T]) include(clients ...*redis.Client) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, client := range clients {
		if addr := client.Options().Addr; !b.asked[addr] {
			b.asked[addr] = true
			go b.collect(client, addr) // which ends when the client is closed, or after askWait
		}
	}
}

func (b *ballot[T]) collect(client *redis.Client, addr string) {
	ctx, cancel := context.WithTimeout(context.Background(), askWait)
	defer cancel()
	answer, err := promptly(ctx, func() (T, error) { return b.ask(ctx, client) })

	b.mu.Lock()
	defer b.mu.Unlock()
	if err != nil {
		b.errs = append(b.errs, fmt.Errorf("%s: %w", addr, explain(err)))
	} else {
		b.answers[addr] = answer
	}
	close(b.changed)
	b.changed = make(chan struct{})
}

// errUndecided means that too few arbiters agree.
var errUndecided = errors.New("too few agree on who the primary is")

// await returns once decided is content with the answers, or all have come.
func (b *ballot[T]) await(ctx context.Context, decided func(answers map[string]T) bool) error {
	for {
		b.mu.Lock()
		var err error
		done, changed := decided(b.answers), b.changed
		if !done && len(b.answers)+len(b.errs) == len(b.asked) {
			err, b.stale = b.failure(), true
		}
		b.mu.Unlock()
		if done || err != nil {
			return err
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return fmt.Errorf("%w: %w", errUndecided, ctx.Err())
		}
	}
}

// failure is permanent only if every error is. It needs b.mu.
func (b *ballot[T]) failure() error {
	for _, err := range b.errs {
		if !backend.IsPermanent(err) {
			return fmt.Errorf("%w (%s)", errUndecided, err.Error())
		}
	}
	if len(b.errs) == 0 {
		return errUndecided
	}
	return b.errs[0]
}

// expire has the next request ask again, since something may have changed.
func (b *ballot[T]) expire() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.stale = true
}

func (b *ballot[T]) isStale() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.stale
}
