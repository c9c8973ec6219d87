package trial

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"time"

	_ "github.com/go-sql-driver/mysql" // for sql.Open
	_ "github.com/jackc/pgx/v5/stdlib" // likewise

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/internal/lab/worker"
	"github.com/anylock/anylock/internal/testenv/servers"
)

var errNoHolder = errors.New("the server has no holder")

const expireHolder = "UPDATE anylock_claim SET expires = 0 WHERE turn = 0"

func expirePostgres(ctx context.Context, _ string, n *servers.Node) error {
	return changeOneRow(ctx, "pgx", postgresURL(n), expireHolder)
}

func expireMariaDB(ctx context.Context, _ string, n *servers.Node) error {
	return changeOneRow(ctx, "mysql", mariaDBSource(n), expireHolder)
}

// expireByForce is for a store whose clients find a claim expired, by the server's clock, and remove it.
func expireByForce(ctx context.Context, url string, _ *servers.Node) error {
	return removeHolder(ctx, url)
}

// promotePostgres does not let pg_promote wait. Its snapshot could hold up the very replay
// that it waits for, until the server cancelled it.
func promotePostgres(ctx context.Context, n *servers.Node) error {
	if err := changeOneRow(ctx, "pgx", postgresURL(n), "SELECT WHERE pg_promote(wait => false)"); err != nil {
		return err
	}
	return retry(ctx, func() error {
		return changeOneRow(ctx, "pgx", postgresURL(n), "SELECT WHERE NOT pg_is_in_recovery()")
	})
}

func postgresURL(n *servers.Node) string {
	return "postgres://postgres@" + n.Addr + "/postgres?sslmode=disable"
}

func mariaDBSource(n *servers.Node) string { return "root@tcp(" + n.Addr + ")/anylock" }

func demoteMariaDB(ctx context.Context, n *servers.Node) error {
	db, err := sql.Open("mysql", mariaDBSource(n))
	if err != nil {
		return err
	}
	defer db.Close()
	_, err = db.ExecContext(ctx, "SET GLOBAL read_only = 1")
	return err
}

// awaitTables returns a step that waits until a replica has what the first client set up.
// Promoted before that, it would be a new database and not one that is behind.
func awaitTables(driver, source string) func(context.Context) error {
	return func(ctx context.Context) error {
		db, err := sql.Open(driver, source)
		if err != nil {
			return err
		}
		defer db.Close()
		return retry(ctx, func() error {
			return db.QueryRowContext(ctx, "SELECT 1 FROM anylock_claim WHERE queue = 'marker' LIMIT 1").Scan(new(int))
		})
	}
}

// retry calls try until it succeeds or ctx ends.
func retry(ctx context.Context, try func() error) error {
	for {
		err := try()
		if err == nil {
			return nil
		}
		select {
		case <-ctx.Done():
			return fmt.Errorf("%w; last: %w", context.Cause(ctx), err)
		case <-time.After(20 * time.Millisecond):
		}
	}
}

func changeOneRow(ctx context.Context, driver, source, statement string) error {
	db, err := sql.Open(driver, source)
	if err != nil {
		return err
	}
	defer db.Close()
	result, err := db.ExecContext(ctx, statement)
	if err != nil {
		return err
	}
	if rows, err := result.RowsAffected(); rows != 1 {
		return errors.Join(errors.New("no effect: "+statement), err)
	}
	return nil
}

// removeHolder does to the holder's claim what its expiry would.
func removeHolder(ctx context.Context, url string) error {
	client, err := anylock.Open(ctx, url)
	if err != nil {
		return err
	}
	defer client.Close()
	entries, err := client.Inspect(ctx, worker.Name)
	if err != nil {
		return err
	}
	if len(entries) == 0 || !entries[0].Held {
		return errNoHolder
	}
	return client.ForceRelease(ctx, worker.Name, entries[0].ID)
}
