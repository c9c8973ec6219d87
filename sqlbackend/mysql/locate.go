package mysql

import (
	"context"
	"database/sql"
	"fmt"
	"strings"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/sqlbackend/internal/sqlstore"
)

// Locate returns the database in the data source name. The sessions of a user's pool
// may have left it with USE, and would get tables each.
func (e *engine) Locate(ctx context.Context, db *sql.DB) (string, error) {
	if e.database.Load() == nil {
		name, err := startupDatabase(ctx, db)
		if err != nil {
			return "", err
		}
		e.database.CompareAndSwap(nil, &name)
	}
	return "`" + strings.ReplaceAll(*e.database.Load(), "`", "``") + "`", nil
}

// startupDatabase asks a session that has never changed its database, since the driver
// does not show its data source name. If even new sessions have, that is how the pool
// or a proxy sets them up, and they have to agree.
func startupDatabase(ctx context.Context, db *sql.DB) (string, error) {
	const newSessions = 3
	var name string
	var agreed int
	for range db.Stats().OpenConnections + newSessions {
		current, changed, err := sessionDatabase(ctx, db)
		if err != nil {
			return "", err
		}
		if current != name {
			name, agreed = current, 0
		}
		agreed++
		if !changed {
			agreed = newSessions
			break
		}
	}
	if name == "" || agreed < newSessions {
		return "", fmt.Errorf("%w: the pool's sessions have no database in common: name one in the data source name", backend.ErrInvalid)
	}
	return name, nil
}

// sessionDatabase closes a session that has changed its database, so that the next call gets another.
func sessionDatabase(ctx context.Context, db *sql.DB) (name string, changed bool, err error) {
	conn, err := db.Conn(ctx)
	if err != nil {
		return "", false, err
	}
	defer func() { _ = conn.Close() }()
	var database sql.NullString
	if err := sqlstore.QueryRow(ctx, conn, statements["database"], &database); err != nil {
		return "", false, err
	}
	var uses int
	if err := sqlstore.QueryRow(ctx, conn, statements["uses"], new(string), &uses); err != nil {
		return "", false, err
	}
	if uses > 0 {
		sqlstore.Discard(conn)
	}
	return database.String, uses > 0, nil
}
