package migrations_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"sync/atomic"
	"testing/fstest"

	"github.com/golang-migrate/migrate/v4"
	migratedb "github.com/golang-migrate/migrate/v4/database"
	migratesqlite "github.com/golang-migrate/migrate/v4/database/sqlite"
	"github.com/golang-migrate/migrate/v4/source/iofs"
	"github.com/pressly/goose/v3"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/contrib/gooselock"
	"github.com/anylock/anylock/contrib/migratelock"
)

const name = "migrations"

// A tool applies those of the statements that db has not had, each as one migration.
type tool func(ctx context.Context, locks anylock.Locker, db *sql.DB, statements []string, opts ...anylock.Option) error

var tools = map[string]tool{"goose": withGoose, "migrate": withMigrate}

func withGoose(ctx context.Context, locks anylock.Locker, db *sql.DB, statements []string, opts ...anylock.Option) error {
	files := fstest.MapFS{}
	for i, statement := range statements {
		text := "-- +goose Up\n" + statement + ";"
		files[fmt.Sprintf("%d_step.sql", i+1)] = &fstest.MapFile{Data: []byte(text)}
	}
	locker := gooselock.New(locks, name, opts...)
	provider, err := goose.NewProvider(goose.DialectSQLite3, db, files, goose.WithSessionLocker(locker))
	if err != nil {
		return err
	}
	ctx, cancel := gooselock.Context(ctx)
	defer cancel()
	gooseContext.Store(&ctx)
	_, err = provider.Up(ctx)
	return err
}

// gooseContext is the context of goose's last call.
var gooseContext atomic.Pointer[context.Context]

func withMigrate(ctx context.Context, locks anylock.Locker, db *sql.DB, statements []string, opts ...anylock.Option) error {
	files := fstest.MapFS{}
	for i, statement := range statements {
		files[fmt.Sprintf("%d_step.up.sql", i+1)] = &fstest.MapFile{Data: []byte(statement)}
	}
	src, err := iofs.New(files, ".")
	if err != nil {
		return err
	}
	open := func() (migratedb.Driver, error) { return migratesqlite.WithInstance(db, &migratesqlite.Config{}) }
	m, err := migratelock.New(ctx, locks, name, src, open, opts...)
	if err != nil {
		return err
	}
	if err := m.Up(); !errors.Is(err, migrate.ErrNoChange) {
		return err
	}
	return nil
}
