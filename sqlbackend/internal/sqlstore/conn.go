package sqlstore

import (
	"crypto/tls"
	"database/sql"
	"database/sql/driver"
	"errors"
	"fmt"
	"net"
	"strings"
	"sync"
	"time"
	"weak"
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

var (
	handlesMu sync.Mutex
	handles   = map[weak.Pointer[sql.DB]]int{}
)

// Unnamed names a store that is known only by a user's handle, which does not
// tell where it leads. Handles are numbered in the order of their first use, so
// that a label of metrics is the same after a restart.
func Unnamed(scheme string, db *sql.DB) string {
	handlesMu.Lock()
	defer handlesMu.Unlock()
	handle := weak.Make(db)
	if handles[handle] == 0 {
		handles[handle] = len(handles) + 1
	}
	return fmt.Sprintf("%s://#%d", scheme, handles[handle])
}

// Discard closes conn instead of returning it to its pool.
func Discard(conn *sql.Conn) {
	_ = conn.Raw(func(any) error { return driver.ErrBadConn })
}

// CertificateRefused reports whether either side of a TLS handshake refused the other.
func CertificateRefused(err error) bool {
	if _, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		return true
	}
	// This is how crypto/tls reports an alert from the server.
	op, ok := errors.AsType[*net.OpError](err)
	return ok && op.Op == "remote error" && strings.Contains(op.Err.Error(), "certificate")
}
