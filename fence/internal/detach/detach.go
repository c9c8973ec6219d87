// Package detach bounds the calls in which a driver ignores its context.
package detach

import (
	"context"
	"time"
)

// grace lets a call on a sound link finish, so that its caller learns how it went.
const grace = time.Second

// Run returns what call does, or ctx's error if call is still running a second after ctx
// has ended. call then goes on by itself. Until then, its panic is the caller's.
func Run(ctx context.Context, call func() error) error {
	if ctx.Done() == nil {
		return call()
	}
	var err error
	var panicked any
	done := make(chan struct{})
	go func() {
		defer close(done)
		defer func() { panicked = recover() }()
		err = call()
	}()

	select {
	case <-done:
	case <-ctx.Done():
		select {
		case <-done:
		case <-time.After(grace):
			return ctx.Err()
		}
	}
	if panicked != nil {
		panic(panicked)
	}
	return err
}
