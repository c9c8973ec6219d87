package trial

import (
	"context"
	"database/sql"
	"errors"
	"time"

	_ "github.com/go-sql-driver/mysql" // for sql.Open
	_ "github.com/jackc/pgx/v5/stdlib" // likewise
	"github.com/redis/go-redis/v9"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/internal/lab/worker"
	"github.com/anylock/anylock/internal/servers"
)

var errNoHolder = errors.New("the server has no holder")

const (
	lockKey      = backend.DefaultNamespace + ":" + worker.Name
	expireHolder = "UPDATE anylock_claim SET expires = 0 WHERE turn = 0"
)

// awaitVotes returns a step that waits until the first count of the Redlock nodes
// have the lock key, and the others lack it.
func awaitVotes(nodes []*servers.Node, count int) func(context.Context) error {
	return func(ctx context.Context) error {
		for i, n := range nodes {
			if err := awaitVote(ctx, n, i < count); err != nil {
				return err
			}
		}
		return nil
	}
}

func awaitVote(ctx context.Context, n *servers.Node, want bool) error {
	client := redis.NewClient(&redis.Options{Addr: n.Addr})
	defer client.Close()
	for {
		if has, err := client.Do(ctx, "EXISTS", lockKey).Bool(); err != nil || has == want {
			return err
		}
		time.Sleep(10 * time.Millisecond)
	}
}

func expireRedis(ctx context.Context, n *servers.Node) error {
	client := redis.NewClient(&redis.Options{Addr: n.Addr})
	defer client.Close()
	found, err := client.Do(ctx, "PEXPIRE", lockKey, 0).Bool()
	if err == nil && !found {
		return errNoHolder
	}
	return err
}

func expirePostgres(ctx context.Context, n *servers.Node) error {
	return changeOneRow(ctx, "pgx", postgresURL(n), expireHolder)
}

func expireMariaDB(ctx context.Context, n *servers.Node) error {
	return changeOneRow(ctx, "mysql", "root@tcp("+n.Addr+")/anylock", expireHolder)
}

func expireZooKeeper(ctx context.Context, n *servers.Node) error {
	return removeHolder(ctx, "zk://"+n.Addr)
}

func promotePostgres(ctx context.Context, n *servers.Node) error {
	return changeOneRow(ctx, "pgx", postgresURL(n), "SELECT WHERE pg_promote()")
}

func postgresURL(n *servers.Node) string {
	return "postgres://postgres@" + n.Addr + "/postgres?sslmode=disable"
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
