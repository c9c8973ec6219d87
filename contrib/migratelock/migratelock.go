// Package migratelock lets one process at a time run the migrations of
// github.com/golang-migrate/migrate/v4, with the lock in any store. Several of that
// tool's drivers, such as SQLite's, lock only within one process.
package migratelock

import (
	"context"
	"errors"
	"io"
	"math"
	"slices"

	"github.com/golang-migrate/migrate/v4"
	"github.com/golang-migrate/migrate/v4/database"
	"github.com/golang-migrate/migrate/v4/source"

	"github.com/anylock/anylock"
)

// New is [migrate.NewWithInstance] for a Migrate that holds name while it works, and
// the database's own lock within that. The lock is exclusive, whatever the client's defaults.
//
// New calls open while it holds name. Opening a driver takes the database's own lock, and
// would otherwise fail or hang while another process migrates.
//
// ctx and [anylock.WithMaxWait] bound each wait. Leave LockTimeout as New sets it: when that
// runs out, golang-migrate abandons the wait without ending it, and never frees what it gets.
//
// If the lease is lost, the migration in progress finishes and no other starts. The error
// matches [anylock.ErrLost]. To try again, make a new Migrate.
func New(ctx context.Context, locks anylock.Locker, name string, src source.Driver, open func() (database.Driver, error), opts ...anylock.Option) (*migrate.Migrate, error) {
	opts = slices.Concat(opts, []anylock.Option{anylock.Permits(1)})
	acquire := func() (anylock.Lease, error) { return locks.Lock(ctx, name, opts...) }
	lease, err := acquire()
	if err != nil {
		return nil, err
	}
	db, err := open()
	_ = lease.Unlock(context.Background()) // nothing has been migrated under it, so a loss does no harm
	if err != nil {
		return nil, err
	}
	m, err := migrate.NewWithInstance("source", src, "database", &driver{Driver: db, acquire: acquire})
	if err != nil {
		return nil, errors.Join(err, db.Close())
	}
	m.LockTimeout = math.MaxInt64
	return m, nil
}

// driver adds a lease to a driver's lock. Migrate calls its methods one at a time.
type driver struct {
	database.Driver
	acquire func() (anylock.Lease, error)
	lease   anylock.Lease // nil unless it is locked
}

func (d *driver) Lock() error {
	lease, err := d.acquire()
	if err != nil {
		return err
	}
	// The driver's own lock, where it has one, keeps out programs that do not use anylock.
	if err := d.Driver.Lock(); err != nil {
		return errors.Join(err, release(lease))
	}
	d.lease = lease
	return nil
}

func (d *driver) Unlock() error {
	lease := d.lease
	if lease == nil {
		return database.ErrNotLocked
	}
	d.lease = nil
	return errors.Join(d.Driver.Unlock(), release(lease))
}

// release returns an error only if the lease did not last. The client sees to a release that fails.
func release(lease anylock.Lease) error {
	err := lease.Unlock(context.Background())
	if errors.Is(err, anylock.ErrLost) || errors.Is(err, anylock.ErrClosed) {
		return err
	}
	return nil
}

// held returns nil while the lease lasts.
func (d *driver) held() error {
	if d.lease == nil {
		return database.ErrNotLocked
	}
	return d.lease.Err()
}

// SetVersion is called with dirty before each migration, and without it afterwards. The
// second call goes ahead after a loss if the mark is still there: that has kept other
// processes out, and to leave it would call for a repair by hand.
func (d *driver) SetVersion(version int, dirty bool) error {
	if err := d.held(); err != nil && (dirty || !d.isDirtyAt(version)) {
		return err
	}
	return d.Driver.SetVersion(version, dirty)
}

func (d *driver) isDirtyAt(version int) bool {
	current, dirty, err := d.Version()
	return err == nil && dirty && current == version
}

func (d *driver) Run(migration io.Reader) error {
	if err := d.held(); err != nil {
		return err
	}
	return d.Driver.Run(migration)
}

func (d *driver) Drop() error {
	if err := d.held(); err != nil {
		return err
	}
	return d.Driver.Drop()
}
