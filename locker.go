// Package anylock is one distributed lock for Redis, Redlock, etcd, ZooKeeper, SQL,
// Kubernetes, NATS and S3. The store is a URL, and the promises are the same on every store.
//
// Import the adapter for your store, or package all for every one, then [Open]
// a client and call [Client.Do]:
//
//	err := client.Do(ctx, "orders:42", func(ctx context.Context, l anylock.Lease) error {
//		return charge(ctx, order, l.Token())
//	})
//
// A lock is a lease: it lasts a TTL, is renewed while its holder lives, and ends
// on the holder's side before the store can grant it to another. Nothing can
// stop a paused holder from going on afterwards, so each lease has a [Token],
// with which the resource refuses it: see package fence.
package anylock

import (
	"context"
	"time"
)

// Locker takes locks. [Client] is one.
type Locker interface {
	// Lock waits for name, in order of arrival. A name is 1 to 512 arbitrary bytes.
	//
	// ctx bounds the wait only; the lease's context keeps its values. When ctx ends
	// the wait, the error matches ctx.Err(), and also ErrBusy or ErrUnavailable if
	// that was the last thing seen. With the store out of reach for a TTL, Lock
	// returns ErrUnavailable.
	Lock(ctx context.Context, name string, opts ...Option) (Lease, error)

	// TryLock is Lock that does not wait. It returns ErrBusy if the name is held
	// or others wait for it, and ErrUnavailable within 5 s if the store is out of
	// reach.
	TryLock(ctx context.Context, name string, opts ...Option) (Lease, error)
}

// Lease is a held lock. Its methods are safe for concurrent use.
type Lease interface {
	// Name is the name that was locked.
	Name() string

	// Token is fixed for the lease. Of two leases on a name, at least one of them
	// exclusive, the later has the greater token.
	Token() Token

	// Renew makes the lease last another TTL. That happens by itself unless
	// ManualRenew was given. A lease that has ended stays so: Renew returns Err.
	Renew(ctx context.Context) error

	// Unlock ends the lease's context and then frees the name. It returns ErrLost
	// if the lease had been lost, and may be called twice. If ctx ends first, it
	// returns nil and the release goes on behind it, as it does after
	// ErrUnavailable.
	Unlock(ctx context.Context) error

	// Context ends with the lease, and its cause is Err.
	Context() context.Context

	// Err is nil while the lease is held, and then matches ErrLost, ErrReleased,
	// ErrDetached or ErrClosed. It reads the clock, so it is right just after a pause.
	Err() error

	// ValidUntil is when the lease will be lost unless it is renewed.
	ValidUntil() time.Time
}
