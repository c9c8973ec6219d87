package sqlstore

import (
	"database/sql"
	"database/sql/driver"
	"time"
)

// Pool returns a pool of up to n connections, which close when they have been
// idle for a minute.
func Pool(connector driver.Connector, n int) *sql.DB {
	db := sql.OpenDB(connector)
	db.SetMaxOpenConns(n)
	db.SetMaxIdleConns(n)
	db.SetConnMaxIdleTime(time.Minute)
	return db
}

// Discard closes conn instead of returning it to its pool.
func Discard(conn *sql.Conn) {
	_ = conn.Raw(func(any) error { return driver.ErrBadConn })
}
