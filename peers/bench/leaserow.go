package main

import (
	"context"
	"crypto/rand"
	"database/sql"
	"errors"
	"strings"
)

// A leaseRow is a lock that is one row with an owner and an expiry, over database/sql.
type leaseRow struct {
	driver       string
	dataSource   func(target) string
	connections  int
	create, take string
}

var mariaDB = leaseRow{
	driver:      "mysql",
	dataSource:  func(t target) string { return "root@tcp(" + t.addrs[0] + ")/anylock?interpolateParams=true" },
	connections: spreadWidth,
	create:      `CREATE TABLE IF NOT EXISTS lease (name varchar(64) PRIMARY KEY, owner varchar(32), expires datetime(6))`,
	take: `INSERT INTO lease VALUES (?, ?, NOW(6) + INTERVAL 15 SECOND) ON DUPLICATE KEY UPDATE
		owner = IF(expires < NOW(6), VALUES(owner), owner), expires = IF(expires < NOW(6), VALUES(expires), expires)`,
}

var sqlite = leaseRow{
	driver: "sqlite",
	dataSource: func(t target) string {
		return strings.TrimPrefix(t.url, "sqlite://") + "?_pragma=busy_timeout(10000)&_pragma=journal_mode(WAL)&_pragma=synchronous(FULL)"
	},
	connections: 1, // more would sleep while another writes
	create:      `CREATE TABLE IF NOT EXISTS lease (name text PRIMARY KEY, owner text, expires integer)`,
	take: `INSERT INTO lease VALUES (?, ?, unixepoch() + 15)
		ON CONFLICT (name) DO UPDATE SET owner = excluded.owner, expires = excluded.expires WHERE expires < unixepoch()`,
}

func (l leaseRow) connect(ctx context.Context, t target) (client, error) {
	db, err := sql.Open(l.driver, l.dataSource(t))
	if err != nil {
		return client{}, err
	}
	db.SetMaxOpenConns(l.connections)
	db.SetMaxIdleConns(l.connections)
	if _, err := db.ExecContext(ctx, l.create); err != nil {
		return client{}, errors.Join(err, db.Close())
	}
	return client{
		lock: func(ctx context.Context, name string) (unlock, error) {
			owner := rand.Text()
			err := polling(func() (bool, error) {
				result, err := db.ExecContext(ctx, l.take, name, owner)
				if err != nil {
					return false, err
				}
				changed, err := result.RowsAffected()
				return changed > 0, err
			})
			return func(ctx context.Context) error {
				_, err := db.ExecContext(ctx, `DELETE FROM lease WHERE name = ? AND owner = ?`, name, owner)
				return err
			}, err
		},
		close: func() { _ = db.Close() },
	}, nil
}

func (l leaseRow) size(ctx context.Context, t target) (rows int, err error) {
	db, err := sql.Open(l.driver, l.dataSource(t))
	if err != nil {
		return 0, err
	}
	defer db.Close()
	err = db.QueryRowContext(ctx, countRows).Scan(&rows)
	return rows, err
}
