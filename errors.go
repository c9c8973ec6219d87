package anylock

import (
	"context"
	"errors"
	"fmt"

	"github.com/anylock/anylock/backend"
)

// The kinds of error, for [errors.Is].
var (
	// ErrBusy means that others hold the name or wait for it. A failure of the
	// store is never ErrBusy.
	ErrBusy = backend.ErrBusy
	// ErrLost means that a lease ended before it was unlocked, so another may hold
	// the name.
	ErrLost = backend.ErrLost
	// ErrReleased means that a lease ended because it was unlocked.
	ErrReleased = errors.New("lease released")
	// ErrDetached means that a lease ended because it was handed over. See [Client.Detach].
	ErrDetached = errors.New("lease detached")
	// ErrUnavailable means that the store did not answer, or failed. The client
	// removes whatever the call may have left there.
	ErrUnavailable = errors.New("store unavailable")
	// ErrDenied means that the store refused the credentials or a privilege.
	ErrDenied = backend.ErrDenied
	// ErrDeadlock means that the context belongs to a lease on the same name, so
	// the call would wait for itself. See [Reentrant].
	ErrDeadlock = errors.New("deadlock")
	// ErrInvalid means that a name, option or URL is wrong, or past a stated limit.
	ErrInvalid = backend.ErrInvalid
	// ErrClosed means that the client has been closed.
	ErrClosed = errors.New("client closed")
)

// classify makes every error from a store one of the kinds above.
func classify(err error) error {
	switch {
	case err == nil || backend.IsPermanent(err) || errors.Is(err, ErrBusy) || errors.Is(err, ErrLost) || errors.Is(err, ErrUnavailable):
		return err
	case errors.Is(err, context.DeadlineExceeded) || errors.Is(err, context.Canceled):
		// The deadline was the client's own. Callers must not take it for theirs.
		return fmt.Errorf("%w: no answer in time (%s)", ErrUnavailable, err.Error())
	default:
		return fmt.Errorf("%w: %w", ErrUnavailable, err)
	}
}

// interrupted is the error of a call that ctx ended. lastErr is what the call last met, if anything.
func interrupted(ctx context.Context, lastErr error) error {
	if lastErr == nil {
		return ctx.Err()
	}
	return fmt.Errorf("%w: %w", ctx.Err(), lastErr)
}

// wrapError says what went wrong where.
func (c *Client) wrapError(op, name string, err error) error {
	if err == nil {
		return nil
	}
	return &callError{op: op, name: name, store: c.info.Store, err: err}
}

// callError is put into words only when it is read, which most refusals under overload never are.
type callError struct {
	op, name, store string
	err             error
}

// Error quotes the name, so that its control characters reach no terminal, and cuts it short.
func (e *callError) Error() string {
	if e.name == "" {
		return fmt.Sprintf("anylock: %s on %s: %v", e.op, e.store, e.err)
	}
	return fmt.Sprintf("anylock: %s %.80q on %s: %v", e.op, e.name, e.store, e.err)
}

func (e *callError) Unwrap() error { return e.err }
