// Package gooselock lets one process at a time run the migrations of
// github.com/pressly/goose/v3, on any database and with the lock in any store.
// Give a [Locker] to goose.WithSessionLocker, and a [Context] to the provider's calls.
package gooselock

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/anylock/anylock"
)

// Locker is goose's lock.SessionLocker. Several providers may share one.
//
// If the lease is lost, the call's context ends. That rolls back the transaction in progress
// and starts no other, and goose's error matches [anylock.ErrLost].
type Locker struct {
	locks anylock.Locker
	name  string
	opts  []anylock.Option

	mu       sync.Mutex
	sessions map[*sql.Conn]session
}

type session struct {
	lease        anylock.Lease
	stopWatching func() bool
}

// New returns a locker of name. The lock is exclusive, whatever the client's defaults.
func New(locks anylock.Locker, name string, opts ...anylock.Option) *Locker {
	return &Locker{
		locks:    locks,
		name:     name,
		opts:     slices.Concat(opts, []anylock.Option{anylock.Permits(1)}),
		sessions: map[*sql.Conn]session{},
	}
}

type cancelKey struct{}

// Context returns the context for a provider's calls, such as Up. It ends with ctx, or when their
// lease is lost. goose gives a locker no other way to stop a migration, which could then run twice.
func Context(ctx context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancelCause(ctx)
	return context.WithValue(ctx, cancelKey{}, cancel), func() { cancel(nil) }
}

// SessionLock waits for the name, as [anylock.Locker.Lock] does. ctx must come from [Context].
func (l *Locker) SessionLock(ctx context.Context, conn *sql.Conn) error {
	cancel, ok := ctx.Value(cancelKey{}).(context.CancelCauseFunc)
	if !ok {
		return fmt.Errorf("gooselock: %w context: give the provider one from gooselock.Context, so that a lost lease can stop it", anylock.ErrInvalid)
	}
	lease, err := l.locks.Lock(ctx, l.name, l.opts...)
	if err != nil {
		return err
	}
	stopWatching := context.AfterFunc(lease.Context(), func() { cancel(lease.Err()) })

	l.mu.Lock()
	defer l.mu.Unlock()
	l.sessions[conn] = session{lease, stopWatching}
	return nil
}

// SessionUnlock frees the name. It returns [anylock.ErrLost] or [anylock.ErrClosed] if
// the lease did not last. A release that fails is no error: the work was done.
func (l *Locker) SessionUnlock(ctx context.Context, conn *sql.Conn) error {
	l.mu.Lock()
	s, held := l.sessions[conn]
	delete(l.sessions, conn)
	l.mu.Unlock()
	if !held {
		return fmt.Errorf("gooselock: %w call: the connection holds no lock", anylock.ErrInvalid)
	}

	s.stopWatching()
	err := s.lease.Unlock(ctx)
	if errors.Is(err, anylock.ErrLost) || errors.Is(err, anylock.ErrClosed) {
		return err
	}
	return nil
}
