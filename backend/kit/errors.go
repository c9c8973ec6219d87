package kit

import (
	"errors"

	"github.com/anylock/anylock/backend"
)

var (
	// ErrClosed is returned for a request made after Close.
	ErrClosed = errors.New("the backend is closed")
	// ErrNotSent matches the error of a request that never left its [Lane], or that its
	// [Pool] had no connection for.
	ErrNotSent = errors.New("the request was not sent")
)

// NoClaim makes an error that matches [ErrNotSent] match [backend.ErrNoClaim] too. Call it
// only on the error of the one request that stores a claim.
func NoClaim(err error) error {
	if errors.Is(err, ErrNotSent) {
		return tagged{err, backend.ErrNoClaim}
	}
	return err
}

// NotSent makes err match [ErrNotSent] too, and keeps its text. It returns nil for nil.
func NotSent(err error) error {
	if err == nil {
		return nil
	}
	return tagged{err, ErrNotSent}
}

// tagged is an error that matches one more target, and reads the same.
type tagged struct {
	error
	tag error
}

func (t tagged) Unwrap() error        { return t.error }
func (t tagged) Is(target error) bool { return target == t.tag }
