// Package casbackend makes a whole adapter of a store that has records with
// compare-and-swap. The store's driver needs four calls, and may add a watch.
//
// A name's queue is one record. The backend reads it, changes it by package queue, and
// writes it back if its version is unchanged. The requests that one client has for a
// name share a write.
//
// A record says how long each claim had left when it was written, and each client counts
// that down on its own clock. So no two clocks are ever compared.
package casbackend

import (
	"context"
	"errors"
	"iter"
	"time"

	"github.com/anylock/anylock/backend"
)

// ErrConflict is what Put and Delete return if the record does not have the version
// that they were given, or is missing. It means that nothing was changed.
var ErrConflict = errors.New("the record has changed")

// ErrDisconnected is what a [Conn] wraps around a failure after which it is of no more use.
var ErrDisconnected = errors.New("the connection is closed")

// Store is a driver. Its methods are called concurrently, and each returns as soon as its
// context ends. Errors are as for [backend.Backend]: wrap ErrDenied or ErrInvalid around
// a failure that time cannot mend.
//
// A write that has returned must be durable, unless [Config.Forgets] is set. A write whose
// outcome is unknown must not be sent again, since a conflict with itself would be taken for
// a failure. The backend never changes a value that it has passed or been given, so a driver
// need not copy one.
type Store interface {
	// Get reads a record, and sees every write that has returned. If there is none,
	// it returns a Record that has only a Counter.
	Get(ctx context.Context, key Key) (Record, error)

	// Put writes a record if it has w.Version or, if that is empty, does not exist. It returns
	// the new version.
	//
	// A queue's version must never repeat, even after its record has been deleted: a count
	// that starts again would give two holders. No two values of a queue are the same, so a
	// hash of the value will do.
	Put(ctx context.Context, key Key, w Write) (newVersion string, err error)

	// Delete removes a record if it has the given version.
	Delete(ctx context.Context, key Key, version string) error

	// Keys yields, in any order, the key of each record that has prefix's kind and
	// namespace, and a name that starts with prefix's. It ends after yielding an error.
	Keys(ctx context.Context, prefix Key) iter.Seq2[Key, error]
}

// Watcher is a Store that can announce writes. Without it, waiters poll.
type Watcher interface {
	// Watch calls changed once it is subscribed, and then after each write to the record,
	// until it fails or ctx ends. changed does not block. A Store that turns out to have no
	// watch returns [errors.ErrUnsupported].
	Watch(ctx context.Context, key Key, changed func()) error
}

// Checker is a Store with settings that could break a promise.
type Checker interface {
	// Check is [backend.Backend.Check].
	Check(ctx context.Context) ([]backend.Warning, error)
}

// Key identifies a record. Distinct keys must be distinct records. The name is arbitrary
// bytes, which kit.Escape makes fit for a path. It is empty for the mark of a namespace's epoch.
type Key struct {
	backend.Key
	Kind Kind
}

// Kind says what a record holds.
type Kind string

// A name can have a queue and a mark. A store that forgets also has one marker, whose
// namespace and name are empty.
const (
	KindQueue  Kind = "queue"
	KindMark   Kind = "mark"
	KindMarker Kind = "marker"
)

// Record is the answer to Get.
type Record struct {
	// Value may be empty even if there is a Version, as when only another lock library has
	// written the record.
	Value []byte
	// Version is empty if there is no record.
	Version string
	// Age is how long ago Put was called for this version. It may be too low, but never too
	// high. It lets a new client see at once that a dead holder's time is up; with an
	// Age of zero, each client has to watch the claim for all of its TTL. An Age that comes
	// from a wall clock needs the caveat [backend.ServerClock].
	Age time.Duration
	// Counter is what tokens are made of. It is read during the call. It stays below 2^46,
	// never falls, even in a restart, and rises with each write to the store or each
	// millisecond. A revision will do. So will the store's clock in milliseconds, with
	// the same caveat.
	Counter int64
	// Foreign is set if another lock library has taken a queue's record, and not given it back.
	Foreign *Foreign
	// Incarnation is needed only with [Config.Forgets], and only for the marker, even a missing one. It
	// is a text that changes whenever the store may have lost a write, and never comes back.
	Incarnation string
}

// Foreign is another lock library's hold. It counts as exclusive, and goes ahead of every claim.
type Foreign struct {
	Owner string
	// Renewal is a text that changes whenever the hold is taken or renewed.
	Renewal string
	// Left is how long the hold lasts unless it is renewed. It may be too high, but never too low.
	Left time.Duration
}

// Write is what Put is given. A driver needs only Value and Version.
type Write struct {
	Value []byte
	// Version is the one that the record must have.
	Version string
	// KeepFor, unless zero, is how long after the call the store may drop the record. It need
	// not: the backend deletes what is idle.
	KeepFor time.Duration
	// Holders is who holds a queue's name once this is written, for a store that shows that to
	// people or to another library. Its times are on this client's clock. If the holder is
	// Foreign, its hold must be left as it is. Any other foreign hold has run out.
	Holders []backend.Entry
}

// Config describes a store. Any field may be left out.
type Config struct {
	// Name and Caveats are for [backend.Info].
	Name    string
	Caveats []backend.Caveat
	// MaxAgeLag is the most by which a Record's Age is too low. If Age is always zero, give the
	// longest TTL in use.
	MaxAgeLag time.Duration
	// MaxClaims is the most holders and waiters of one name, by default 500. Each change
	// rewrites them all, and each client that waits reads them all.
	MaxClaims int
	// MaxBytes is the longest value that the store takes, by default a million bytes. A claim
	// takes about 120 bytes and its owner.
	MaxBytes int
	// PollInterval is the longest that a client with no watch goes without reading a queue that it
	// waits in. It reads sooner while the name changes hands. The default is 100 ms.
	PollInterval time.Duration
	// ScanInterval is how often a client looks for the records that dead clients have left in its
	// namespaces, until it finds none. The default is a minute. If it is negative, no client looks.
	ScanInterval time.Duration
	// Forgets says that the store can lose a write that it has acknowledged. The backend is then
	// a [backend.Quarantiner]. Records need an Incarnation and an Age, and their Counter must be
	// the store's clock. A version may repeat in another incarnation. None that has lost a write may take
	// another within 100 ms of the last answer of the one before, except on another [Conn].
	Forgets bool
}
