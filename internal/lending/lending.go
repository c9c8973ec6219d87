// Package lending gives anylock serve what only it needs of the core: leases that are held by
// another process, which renews them by their handles and ends them by its own clock.
package lending

import (
	"context"
	"time"
)

// From returns the Lender of an *anylock.Client, whose claims then outlast it. It is called
// before the client is used. The core sets it.
var From func(client any) Lender

// Lender keeps nothing for a loan, so any Lender on the store can renew it and end it.
type Lender interface {
	// Lend ends an anylock.Lease here, and leaves its claim to whoever has the handle.
	Lend(lease any) (handle string, validUntil time.Time, err error)
	// Renew makes the claim last another TTL.
	Renew(ctx context.Context, r Renewal) (validUntil time.Time, err error)
	// Unlock returns ErrLost if the claim was gone.
	Unlock(ctx context.Context, r Release) error
}

// Renewal is what Renew is given.
type Renewal struct {
	Handle string
	// Reclaim says that the caller still counts the lease as held, and will take no answer after its
	// end. A store that has forgotten the claim then takes it back, with Owner.
	Reclaim bool
	Owner   string
	// Last says that the claim is handed over, and that nobody may renew it for a while.
	Last bool
}

// Release is what Unlock is given.
type Release struct {
	Handle      string
	LiftMinHold bool
	// Done, unless zero, is a tick that has been run under the lease.
	Done time.Time
}
