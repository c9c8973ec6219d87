package backend

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/anylock/anylock/internal/connstring"
)

// The length of a quarantine: what a URL means when it leaves that out, and its bounds.
const (
	DefaultQuarantine = 15 * time.Second
	MinQuarantine     = 100 * time.Millisecond
	MaxQuarantine     = 24 * time.Hour
)

// Quarantiner is a Backend whose store can forget claims in normal operation, as in
// a restart or a failover.
//
// The core trusts a lease for at most [Info.Quarantine] past its last renewal. So a
// store that grants nothing for that long after it may have forgotten never grants
// a name that is still held. That time is a quarantine.
//
// To notice a loss the store keeps a marker: which incarnation of the server this
// is, when its last quarantine began, and the longest quarantine that a client uses.
// Every request checks the marker in the same atomic step, and begins a quarantine
// if it is missing or names another incarnation. In a quarantine:
//
//   - Acquire stores nothing and returns a [QuarantineError]. No waiter is admitted.
//   - Renew of a ticket that holds reclaims a claim that is missing or waits: it makes
//     it a holder again, with the ticket's token.
//   - Release refuses its ID until the quarantine ends, and reports a missing claim as
//     live unless its ID had been released or replaced.
//   - Mark does its work, and returns its result together with a QuarantineError,
//     since a higher mark may yet be put back.
//
// A reclaim is refused with ErrLost if its ID was released or replaced, or if the
// claim has a successor. Of two holders, at least one exclusive, the one with the
// higher token is the successor: the other is refused, or removed. Other claims are
// refused only if those reclaimed in this quarantine leave no room for them.
//
// Renew of a waiter that arrived before the last quarantine began returns ErrLost, since
// later claims may have been granted and forgotten. It must not remove a claim that
// holds: the request may be a late one, from before the grant.
type Quarantiner interface {
	// SetQuarantine sets [Info.Quarantine], which starts as DefaultQuarantine. With
	// zero the backend ignores the marker. It is called before any request.
	SetQuarantine(length time.Duration)

	// LastLoss checks the marker, and returns a local time that is no earlier than the
	// start of the namespace's last quarantine, and later by about a round trip at
	// most. The time is zero if there has been none. The core then puts back the
	// marks and minimum holds that it knew. If only a part of the store answers, it
	// returns that part's time with an error.
	LastLoss(ctx context.Context, namespace string) (time.Time, error)
}

// QuarantineError says that the store grants nothing for now, since it may have
// forgotten leases that are still held.
type QuarantineError struct {
	// Cause says what happened, as in "the server has just started".
	Cause string
	// Left is how much longer the quarantine lasts.
	Left time.Duration
}

func (e *QuarantineError) Error() string {
	const step = 100 * time.Millisecond
	return fmt.Sprintf("%s, so it may have forgotten locks that are held, and is in quarantine for another %v; only on a throw-away server, where two holders do no harm, add quarantine=off to the URL",
		e.Cause, (e.Left + step - 1).Truncate(step))
}

// IsQuarantine reports whether err is a [QuarantineError].
func IsQuarantine(err error) bool {
	_, is := errors.AsType[*QuarantineError](err)
	return is
}

// IgnoreQuarantine returns err unless it is a [QuarantineError]. It is for a call
// that needs only the result which comes with one.
func IgnoreQuarantine(err error) error {
	if IsQuarantine(err) {
		return nil
	}
	return err
}

// parseQuarantine reads a URL's parameter. It returns a negative length for off.
func parseQuarantine(value string) (time.Duration, error) {
	switch strings.ToLower(value) {
	case "on", "true", "yes":
		return DefaultQuarantine, nil
	case "off", "false", "no":
		return -1, nil
	case "1":
		return 0, invalidURL("quarantine=1 could be a length or a switch; write 1s, or on")
	}
	length, err := connstring.Duration(value)
	if err == nil && length == 0 {
		return -1, nil
	}
	if err != nil || length < MinQuarantine || length > MaxQuarantine {
		return 0, invalidURL("quarantine=%q is neither off nor a duration from 100ms to 24h", value)
	}
	return length, nil
}
