package redisbackend

import (
	"context"
	"fmt"
	"sync"

	"github.com/anylock/anylock/backend"
)

// ballot is one question to several servers, whose answer is a T.
type ballot[T any] struct {
	// ctx ends the questions that have no answer yet.
	ctx context.Context

	mu      sync.Mutex
	asked   map[string]bool // by address
	answers map[string]T    // likewise
	errs    []error
	changed chan struct{}
}

func newBallot[T any](ctx context.Context) *ballot[T] {
	return &ballot[T]{ctx: ctx, asked: map[string]bool{}, answers: map[string]T{}, changed: make(chan struct{})}
}

// include asks each of arbiters, unless it has been asked.
func (b *ballot[T]) include(arbiters ...*arbiter[T]) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, a := range arbiters {
		if !b.asked[a.server.addr] {
			b.asked[a.server.addr] = true
			go b.collect(a)
		}
	}
}

func (b *ballot[T]) collect(a *arbiter[T]) {
	answer, err := a.ask(b.ctx)

	b.mu.Lock()
	defer b.mu.Unlock()
	if err != nil {
		b.errs = append(b.errs, fmt.Errorf("%s: %w", a.server.addr, explain(err)))
	} else {
		b.answers[a.server.addr] = answer
	}
	close(b.changed)
	b.changed = make(chan struct{})
}

// await returns once decided is content with the answers, or all have come.
func (b *ballot[T]) await(ctx context.Context, decided func(answers map[string]T) bool) error {
	for {
		b.mu.Lock()
		var err error
		done, changed := decided(b.answers), b.changed
		if !done && len(b.answers)+len(b.errs) == len(b.asked) {
			err = b.failure()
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
		switch {
		case backend.IsPermanent(err):
		case len(b.answers) == 0:
			return fmt.Errorf("none has answered (%s)", err.Error())
		default:
			return fmt.Errorf("%w (%s)", errUndecided, err.Error())
		}
	}
	if len(b.errs) == 0 {
		return errUndecided
	}
	return b.errs[0]
}
