package main

import (
	"context"
	"crypto/rand"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
)

const (
	createLeases = `CREATE TABLE IF NOT EXISTS lease (name text PRIMARY KEY, owner text, expires timestamptz)`
	takeLease    = `INSERT INTO lease VALUES ($1, $2, now() + interval '15 s')
		ON CONFLICT (name) DO UPDATE SET owner = excluded.owner, expires = excluded.expires WHERE lease.expires < now()`
	dropLease = `DELETE FROM lease WHERE name = $1 AND owner = $2`
	countRows = `SELECT (SELECT count(*) FROM anylock_claim) + (SELECT count(*) FROM anylock_mark)`
)

// dialPostgres returns a pool with a connection for each goroutine of the widest load.
func dialPostgres(ctx context.Context, t target) (*pgxpool.Pool, error) {
	config, err := pgxpool.ParseConfig(t.url)
	if err != nil {
		return nil, err
	}
	config.MaxConns = spreadWidth
	return pgxpool.NewWithConfig(ctx, config)
}

func connectLeaseRow(ctx context.Context, t target) (client, error) {
	pool, err := dialPostgres(ctx, t)
	if err != nil {
		return client{}, err
	}
	if _, err := pool.Exec(ctx, createLeases); err != nil {
		pool.Close()
		return client{}, err
	}
	return client{
		lock: func(ctx context.Context, name string) (unlock, error) {
			owner := rand.Text()
			err := polling(func() (bool, error) {
				tag, err := pool.Exec(ctx, takeLease, name, owner)
				return tag.RowsAffected() == 1, err
			})
			return func(ctx context.Context) error {
				_, err := pool.Exec(ctx, dropLease, name, owner)
				return err
			}, err
		},
		close: pool.Close,
	}, nil
}

func connectAdvisory(ctx context.Context, t target) (client, error) {
	pool, err := dialPostgres(ctx, t)
	if err != nil {
		return client{}, err
	}
	return client{
		lock: func(ctx context.Context, name string) (unlock, error) {
			conn, err := pool.Acquire(ctx)
			if err != nil {
				return nil, err
			}
			if _, err := conn.Exec(ctx, `SELECT pg_advisory_lock(hashtextextended($1, 0))`, name); err != nil {
				conn.Release()
				return nil, err
			}
			return func(ctx context.Context) error {
				defer conn.Release()
				_, err := conn.Exec(ctx, `SELECT pg_advisory_unlock(hashtextextended($1, 0))`, name)
				return err
			}, nil
		},
		close: pool.Close,
	}, nil
}

func postgresSize(ctx context.Context, t target) (rows int, err error) {
	conn, err := pgx.Connect(ctx, t.url)
	if err != nil {
		return 0, err
	}
	defer conn.Close(ctx)
	err = conn.QueryRow(ctx, countRows).Scan(&rows)
	return rows, err
}
