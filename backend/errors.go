package backend

import "errors"

// The definite errors. Package anylock exports the same values. An adapter wraps
// one to add the cause: fmt.Errorf("%w: %w", backend.ErrDenied, err).
var (
	// ErrBusy means that a claim with Try set would have had to wait. A failure of
	// the store is never ErrBusy.
	ErrBusy = errors.New("busy")
	// ErrLost means that the claim has expired or is gone.
	ErrLost = errors.New("lease lost")
	// ErrDenied means that the store refused the credentials or a privilege, or
	// that either side refused the other's certificate.
	ErrDenied = errors.New("access denied")
	// ErrInvalid means that the request or the set-up is wrong, or past a stated
	// limit, so that trying again will not help.
	ErrInvalid = errors.New("invalid")
)

// ErrNoClaim is for an Acquire that failed without sending anything that could store its
// claim. The core then sends no Release, so the backend must keep nothing for that ID.
var ErrNoClaim = errors.New("no claim was made")

// IsPermanent reports whether err matches ErrDenied or ErrInvalid, which time cannot mend.
func IsPermanent(err error) bool { return errors.Is(err, ErrDenied) || errors.Is(err, ErrInvalid) }
