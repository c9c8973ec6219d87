// Package backend is the contract between anylock and a store. It is for those
// who write an adapter; programs that take locks need only package anylock.
//
// A backend keeps, for each name, a queue of claims that expire. [Admitted]
// says which of them hold. Everything else is the core's job: it retries,
// renews, ends a lease before the store can, and cleans up after a failure.
// Package conformance tests that an adapter keeps this contract.
package backend

import (
	"context"
	"iter"
	"time"
)

// Backend is one store. Its methods are called concurrently, and each returns
// as soon as its context ends, whatever the store does.
//
// An error that matches [ErrBusy], [ErrLost], [ErrDenied] or [ErrInvalid] is
// definite, and so is a [QuarantineError]. Any other means that the request may
// have been carried out, or may be yet. No error shows a password.
//
// Backend will gain no method: what is new is an interface of its own, which an
// adapter may leave out. Those are [Replacer], [Adopter], [MarkLister] and [Quarantiner].
// The structs may gain fields, so fill them by name.
type Backend interface {
	// Acquire puts a claim at the back of its name's queue. If c.Try is set and
	// the claim would have to wait, it leaves nothing and returns ErrBusy.
	//
	// The core calls it once for an ID, and follows any error but ErrBusy, [ErrNoClaim]
	// and a QuarantineError with Release. So a driver must not resend a request that
	// may have arrived. If that Release came first, Acquire fails with any error but
	// ErrBusy.
	Acquire(ctx context.Context, c Claim) (Ticket, error)

	// Wait blocks until the waiter t may hold, or its context ends. It may return
	// early, and with a token of zero: the core then calls Renew to learn the truth.
	// To save that call, return the claim's token once the store has said that it
	// holds, as surely and durably as in an answer to Renew. The next Renew is then
	// given a ticket that holds, with that token.
	//
	// If the store fails, return zero. The core pauses after a Renew that fails,
	// but not after one that works, so a Wait that fails alone should pause first.
	//
	// It must not sleep through a release that came after the call that made t.
	// Either subscribe before that call, or subscribe and then read again.
	// Expiry announces nothing on most stores, so set a timer for it.
	Wait(ctx context.Context, t Ticket) (token int64)

	// Renew makes a claim last t.TTL from now, which may differ from the TTL it
	// had. A waiter learns here that it holds. If the claim has expired or is
	// gone, Renew returns ErrLost: only a [Quarantiner] ever brings one back. Unless
	// the TTL is shorter than before, no Renew, even one that fails or arrives late,
	// lets the store drop the claim before an earlier ticket's Until.
	//
	// t is the latest ticket returned for the claim. A call that was given up on
	// may still be running when the next one starts.
	Renew(ctx context.Context, t Ticket) (Ticket, error)

	// Release removes the claim c.ID and no other, wakes the waiters that this
	// admits, and reports whether the claim was live. It serves for unlocking,
	// giving up, cleaning up and, with only Key and ID set and from any client,
	// forcing. It may be repeated, and during a long outage it may never succeed.
	//
	// A Release can overtake its Acquire. If it finds no claim, it must see to it
	// that the Acquire does nothing if it arrives in the next five seconds. Whatever
	// it stores for that must be gone after Info.Grace.
	Release(ctx context.Context, c Claim) (wasLive bool, err error)

	// List yields the live claims that f selects: those of one name together and
	// in queue order. It ends after yielding an error.
	List(ctx context.Context, f Filter) iter.Seq2[Entry, error]

	// Mark raises the lasting mark of k to n and returns the highest value it has
	// had. With n zero it only reads, stores nothing, and sees every raise that
	// has returned. A mark is below 2^53 and has no bearing on the claims of k.
	// The empty name is valid here: its mark is the namespace's epoch.
	Mark(ctx context.Context, k Key, n int64) (int64, error)

	// Unmark removes the mark of k, if it has one.
	Unmark(ctx context.Context, k Key) error

	// Check reports the store's settings that could break a promise. It changes
	// nothing. A setting that it is not allowed to read is a warning too.
	Check(ctx context.Context) ([]Warning, error)

	// Info describes the store, without asking it.
	Info() Info

	// Close stops the backend's goroutines and closes the connections that it
	// opened, within about a second. It never closes a driver client that it was
	// given. Claims that are still there may be left to expire, and lasting ones must.
	Close() error
}

// MaxName is the length of the longest name, in bytes.
const MaxName = 512

// Key identifies a queue. Distinct keys never interact, unless one namespace is
// nested in the other.
type Key struct {
	// Namespace matches [A-Za-z0-9_./-]{0,128}. It may start with a slash, or be
	// just that, since etcd keys often do. After it no part between slashes is
	// empty, "." or "..".
	Namespace string
	// Name is 1 to MaxName arbitrary bytes.
	Name string
}

// Claim is one attempt to hold a name.
type Claim struct {
	Key
	// ID is 32 random lower-case hex digits, never used for another claim.
	ID string
	// Owner is up to 256 arbitrary bytes, kept only to be listed.
	Owner string
	// Limit is Exclusive, Shared or a semaphore's number of permits.
	Limit int
	// TTL is how long the claim outlives its last renewal, in whole milliseconds.
	TTL time.Duration
	// Try asks to hold at once or not at all.
	Try bool
	// Lasting asks that the claim, once it holds, last its whole TTL even if its client
	// closes or dies. It matters only to a store that ties claims to a session. An [Adopter]
	// may be asked first in a Renew, and the claim is lasting from then on.
	Lasting bool
	// Lost, if not nil, ends a holder's lease before its next renewal would. A
	// backend that learns that the claim is gone may call it, holding no lock.
	Lost func()
}

// Ticket is a claim's state after a call.
type Ticket struct {
	Claim
	// Held reports whether the claim holds. Once true, it stays true.
	Held bool
	// Token is a holder's number: positive, below 2^56 and fixed. Of two holders
	// of a name, at least one exclusive, the later has the greater number.
	Token int64
	// Until is the earliest local time at which the store can drop the claim.
	// Count it from a time.Now taken before sending a request that is known to
	// have restarted the store's timer. It may be short of the TTL; the core then
	// renews sooner.
	Until time.Time
}

// Filter selects one name, or with Prefix every name in the namespace that
// starts with Name.
type Filter struct {
	Key
	Prefix bool
}

// Entry is a claim as List shows it.
type Entry struct {
	Name, ID, Owner string
	// Token is zero for a waiter and for a foreign entry.
	Token int64
	Held  bool
	Limit int
	// Since is when the claim arrived and Expires when it lapses unless renewed.
	// Each is zero if unknown, which the conformance suite allows only of a
	// foreign entry.
	Since, Expires time.Time
	// Granted is when a holder came to hold, by the clock of Since. If it is zero, the core
	// shows Since in its place.
	Granted time.Time
	// Foreign marks another lock library's entry. It counts as exclusive, has no
	// ID, and is never removed.
	Foreign bool
}

// Warning is a setting that makes a store unsafe for locks.
type Warning struct {
	Problem string // what is set, and what it can cost
	Fix     string // what to change
}
