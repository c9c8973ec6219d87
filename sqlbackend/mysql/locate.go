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
func (e *engine) Locate(context.Context, *sqlstore.Conn) (string, error) {
	return e.quotedDatabase(), nil
}

func (e *engine) quotedDatabase() string {
	return "`" + strings.ReplaceAll(*e.database.Load(), "`", "``") + "`"
}

// findDatabase learns the database of a user's pool, which has open sessions.
func (e *engine) findDatabase(ctx context.Context, lender *sqlstore.Lender, open int) error {
	if e.database.Load() != nil {
		return nil
	}
	name, err := startupDatabase(ctx, lender, open)
	if err == nil {
		e.database.CompareAndSwap(nil, &name)
	}
	return err
}

// startupDatabase asks a session that has never changed its database, since the driver
// does not show its data source name. If even new sessions have, that is how the pool
// or a proxy sets them up, and they have to agree.
func startupDatabase(ctx context.Context, lender *sqlstore.Lender, open int) (string, error) {
	const newSessions = 3
	var name string
	var agreed int
	for range open + newSessions {
		current, changed, err := sessionDatabase(ctx, lender)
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
func sessionDatabase(ctx context.Context, lender *sqlstore.Lender) (name string, changed bool, err error) {
	conn, err := lender.Borrow(ctx)
	if err != nil {
		return "", false, err
	}
	defer conn.Close()
	var database sql.NullString
	var version string
	if err := conn.QueryRow(ctx, statements["database"], &database, &version); err != nil {
		return "", false, err
	}
	if err := requireSupported(version); err != nil {
		return "", false, err
	}
	var uses int
	if err := conn.QueryRow(ctx, statements["uses"], new(string), &uses); err != nil {
		return "", false, err
	}
	if uses > 0 {
		conn.Discard()
	}
	return database.String, uses > 0, nil
}
