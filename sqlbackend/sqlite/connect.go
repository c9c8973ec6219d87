package sqlite

import (
	"context"
	"database/sql/driver"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/url"
	"path/filepath"
	"time"

	"modernc.org/sqlite"
	codes "modernc.org/sqlite/lib"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/backend/kit"
	"github.com/anylock/anylock/sqlbackend/internal/sqlstore"
)

// shareWait is how long another user is given to share a log that it has just made.
const shareWait = time.Second

// connector opens connections that can write the file and its log: the -wal and
// -shm files beside it. SQLite itself falls back to reading without a word, and
// makes a log that belongs to whoever came first.
//
// Only SQLite may open the file or its -shm. To close either by other means would
// drop this process's locks on it.
type connector struct {
	driver.Connector
	path, vfs string
}

// dsn is a file: URI, since nothing else can carry a path with a question mark.
func dsn(path string, params url.Values) string {
	return (&url.URL{Scheme: "file", Path: path, RawQuery: params.Encode()}).String()
}

func (c connector) Connect(ctx context.Context) (driver.Conn, error) {
	file, err := c.inspect(ctx)
	if err != nil {
		return nil, err
	}
	deadline := time.Now().Add(shareWait)
	for {
		conn, err := c.openLog(ctx)
		shareLog(file)
		if !isRefused(err) {
			return conn, err
		}
		// The next try shows whether this helped.
		_ = c.takeOverLog(ctx, file)
		if time.Now().After(deadline) {
			return nil, fmt.Errorf("its -wal and -shm files cannot be made, or are another user's: %w", err)
		}
		if !kit.Sleep(ctx, 5*time.Millisecond+rand.N(20*time.Millisecond)) {
			return nil, ctx.Err()
		}
	}
}

// inspect refuses a file that is unfit, before anything is made beside it. It returns
// the path without symbolic links, which is where SQLite keeps the log.
func (c connector) inspect(ctx context.Context) (file string, err error) {
	conn, err := c.openBare(ctx)
	if err != nil {
		return "", err
	}
	defer func() { _ = conn.Close() }()
	readOnly, err := conn.(interface{ IsReadOnly(string) (bool, error) }).IsReadOnly("main")
	if err != nil {
		return "", err
	}
	if readOnly {
		return "", fmt.Errorf("%w: this user must be able to write the file and its folder", backend.ErrDenied)
	}
	file, err = filepath.EvalSymlinks(c.path)
	if err != nil {
		file = c.path // a vfs may have names of its own
	}
	return file, checkFile(file)
}

// openBare opens the file and reads nothing, so it leaves the log alone.
func (c connector) openBare(ctx context.Context) (driver.Conn, error) {
	params := url.Values{"_error_rc": {"true"}}
	if c.vfs != "" {
		params.Set("vfs", c.vfs)
	}
	bare, err := sqlite.NewConnector(dsn(c.path, params))
	if err != nil {
		return nil, err
	}
	return bare.Connect(ctx)
}

// openLog returns a connection that has the log open for writing.
func (c connector) openLog(ctx context.Context) (driver.Conn, error) {
	conn, err := c.Connector.Connect(ctx)
	if err != nil {
		return nil, err
	}
	// This checkpoint does nothing and waits for nobody, but a reader is refused it.
	if err := execOn(conn, "PRAGMA schema_version; PRAGMA wal_checkpoint(NOOP)"); err != nil {
		return nil, errors.Join(err, conn.Close())
	}
	return conn, nil
}

// takeOverLog makes this user's a log that another has left behind. It fails while
// any connection, of any process, has the log open.
func (c connector) takeOverLog(ctx context.Context, file string) error {
	conn, err := c.openBare(ctx)
	if err != nil {
		return err
	}
	defer func() { _ = conn.Close() }()
	// In this mode a read locks a WAL database until Close, and needs no -shm.
	if err := execOn(conn, "PRAGMA locking_mode = EXCLUSIVE; PRAGMA schema_version"); err != nil {
		return err
	}
	return replaceLog(file)
}

func execOn(conn driver.Conn, statements string) error {
	_, err := conn.(driver.ExecerContext).ExecContext(context.Background(), statements, nil)
	return err
}

func isRefused(err error) bool {
	return code(err) == codes.SQLITE_READONLY || code(err) == codes.SQLITE_CANTOPEN
}

// checkHandle checks the file behind a user's handle, which no connector has seen.
// Outside WAL mode the locks are on the file itself, so any way to it will do.
func (e *engine) checkHandle(ctx context.Context, conn *sqlstore.Conn) error {
	if e.path != "" || e.checked.Load() {
		return nil
	}
	var file, journal string
	var synchronous int
	if err := conn.QueryRowContext(ctx, statements["settings"]).Scan(&file, &journal, &synchronous); err != nil {
		return err
	}
	if journal == "wal" {
		if err := checkFile(file); err != nil {
			return err
		}
	}
	e.checked.Store(true)
	return nil
}
