// Package sqlite keeps locks in an SQLite file, for the processes of one host.
// It needs no server and no cgo. Importing it registers sqlite:// URLs:
//
//	sqlite:///var/lib/myapp/locks.db
package sqlite

import (
	"context"
	"database/sql"
	_ "embed"
	"fmt"
	"net/url"
	"path"
	"strings"
	"time"

	"modernc.org/sqlite"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/backend/kit"
	"github.com/anylock/anylock/sqlbackend/internal/sqlstore"
)

// Schema returns the SQL that creates anylock's tables. A backend runs it when it
// finds them missing, and it is safe to run again.
func Schema() string { return schema }

//go:embed schema.sql
var schema string

func init() { backend.Register(open, "sqlite") }

// New returns a backend over db, which must use the driver modernc.org/sqlite
// on a file, and should be in WAL mode. The backend never closes db.
func New(db *sql.DB) backend.Backend {
	lender := sqlstore.NewLender(db)
	c := config("sqlite://"+kit.ClientName(db), &engine{dial: lender.Borrow})
	c.Size = min(c.Size, lender.Size())
	return sqlstore.New(c)
}

func config(name string, e *engine) sqlstore.Config {
	return sqlstore.Config{
		Engine: e, Statements: statements, NoNetwork: true, Size: 3, Name: name,
		Caveats: []backend.Caveat{backend.StoppedWriterBlocks, backend.ServerClock},
		MinPoll: 2 * time.Millisecond, MaxPoll: 50 * time.Millisecond,
	}
}

func open(u *backend.URL) (backend.Backend, error) {
	switch pragma := strings.ToLower(u.Params["_pragma"]); {
	case len(u.Hosts) > 0 || u.User != "" || u.Password != "":
		return nil, fmt.Errorf("%w URL: sqlite:// takes an absolute path, as in sqlite:///var/lib/myapp/locks.db, "+
			"since with a relative one, processes in different folders would not exclude each other", backend.ErrInvalid)
	case u.Path == "" || strings.ContainsRune(u.Path, 0):
		return nil, fmt.Errorf("%w URL: sqlite:// needs a file, as in sqlite:///var/lib/myapp/locks.db", backend.ErrInvalid)
	case u.Path == "/:memory:":
		return nil, fmt.Errorf("%w URL: for locks within one process, use memory://", backend.ErrInvalid)
	case strings.Contains(pragma, "journal_mode") && !strings.Contains(pragma, "wal"):
		// Each new connection would wait for all the others to close.
		return nil, fmt.Errorf("%w URL: the file is kept in WAL mode, so _pragma cannot set another", backend.ErrInvalid)
	case strings.HasSuffix(u.Params["vfs"], "-none"):
		return nil, fmt.Errorf("%w URL: this vfs takes no file locks, so a name could have two holders", backend.ErrInvalid)
	}
	if err := u.Allow("_pragma", "vfs"); err != nil {
		return nil, err
	}
	params := url.Values{"_journal_mode": {"WAL"}, "_synchronous": {"FULL"}, "_error_rc": {"true"}}
	for key, value := range u.Params {
		params.Set(key, value)
	}
	plain, err := sqlite.NewConnector(dsn(u.Path, params))
	if err != nil {
		return nil, fmt.Errorf("%w URL: %w", backend.ErrInvalid, err)
	}

	db := sqlstore.Open(connector{Connector: plain, path: u.Path, vfs: u.Params["vfs"]})
	dial := func(ctx context.Context) (*sqlstore.Conn, error) { return sqlstore.Dial(ctx, db) }
	c := config("sqlite://"+path.Clean(u.Path), &engine{dial: dial, path: u.Path})
	c.Close = db.Close
	return sqlstore.New(c), nil
}
