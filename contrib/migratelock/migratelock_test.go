package migratelock_test

import (
	"errors"
	"testing"

	"github.com/golang-migrate/migrate/v4/database"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/contrib/migratelock"
	"github.com/anylock/anylock/membackend"
)

// MySQL's driver gives up on its own lock after 10 s, and takes that lock as it opens.
func TestDriverIsOpenedUnderTheLock(t *testing.T) {
	locks, err := anylock.New(membackend.New())
	if err != nil {
		t.Fatal(err)
	}
	defer locks.Close()

	_, err = migratelock.New(t.Context(), locks, "migrations", nil, func() (database.Driver, error) {
		_, err := locks.TryLock(t.Context(), "migrations")
		return nil, errors.Join(err, errors.New("no database"))
	})
	if !errors.Is(err, anylock.ErrBusy) {
		t.Errorf("the name was free while the driver opened: %v", err)
	}
	if _, err := locks.TryLock(t.Context(), "migrations"); err != nil {
		t.Errorf("the name is not free after a failure: %v", err)
	}
}
