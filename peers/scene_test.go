//go:build linux

package peers

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/anylock/anylock"
)

// patience bounds a case, far above what it takes on a loaded machine.
const patience = 3 * time.Minute

// A scene is one anylock client and one peer.
type scene struct {
	*testing.T
	ctx   context.Context
	locks *anylock.Client
	name  string
	peer  peer
	// refused is set when the peer finds the lock taken, and cleared when it unlocks.
	refused atomic.Bool
}

func (s *scene) must(what string, err error) {
	s.Helper()
	if err != nil {
		s.Fatalf("%s: %v", what, err)
	}
}

// until polls a condition.
func (s *scene) until(met func() (bool, error)) error {
	for {
		if ok, err := met(); ok || err != nil {
			return err
		}
		select {
		case <-s.ctx.Done():
			return s.ctx.Err()
		case <-time.After(2 * time.Millisecond):
		}
	}
}

// withPeer runs f while the peer holds its key.
func (s *scene) withPeer(f func() error) error {
	err := s.until(func() (bool, error) {
		err := s.peer.lock(s.ctx)
		if errors.Is(err, errRefused) {
			s.refused.Store(true)
			return false, nil
		}
		return true, err
	})
	if err != nil {
		return fmt.Errorf("the peer's lock: %w", err)
	}
	if err := f(); err != nil {
		return err
	}
	s.refused.Store(false)
	if err := s.peer.unlock(s.ctx); err != nil {
		return fmt.Errorf("the peer's unlock: %w", err)
	}
	return nil
}

// withAnylock runs f while anylock holds the name.
func (s *scene) withAnylock(f func() error, opts ...anylock.Option) error {
	lease, err := s.locks.Lock(s.ctx, s.name, opts...)
	if err != nil {
		return err
	}
	return errors.Join(f(), lease.Unlock(s.ctx))
}

// met reports whether one side has run into the other: the peer was refused, or
// both are in the name's queue.
func (s *scene) met() (bool, error) {
	if s.refused.Load() {
		return true, nil
	}
	entries, err := s.locks.Inspect(s.ctx, s.name)
	return slices.ContainsFunc(entries, func(e anylock.Entry) bool { return e.Foreign != entries[0].Foreign }), err
}

// start runs f beside the test.
func start(f func() error) <-chan error {
	done := make(chan error, 1)
	go func() { done <- f() }()
	return done
}

// finish waits for what start began. Some peers heed no context.
func (s *scene) finish(what string, done <-chan error) {
	s.Helper()
	select {
	case err := <-done:
		s.must(what, err)
	case <-s.ctx.Done():
		s.must(what, s.ctx.Err())
	}
}

// staysBlocked fails unless what start began runs into the holder, and is still
// waiting d later.
func (s *scene) staysBlocked(who string, done <-chan error, d time.Duration) {
	s.Helper()
	s.must("waiting until "+who+" asks", s.until(func() (bool, error) {
		if len(done) > 0 {
			return true, nil
		}
		return s.met()
	}))
	time.Sleep(d)
	if len(done) > 0 {
		s.Fatalf("%s did not wait for the holder; its error: %v", who, <-done)
	}
}

func nothing() error { return nil }
