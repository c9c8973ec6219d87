package postgres

import (
	"cmp"
	"context"
	"database/sql"
	_ "embed"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/jackc/pgx/v5/stdlib"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/backend/kit"
	"github.com/anylock/anylock/sqlbackend/internal/sqlstore"
)

var (
	//go:embed statements.sql
	statementsFile string
	statements     = sqlstore.ParseStatements(statementsFile)
)

type engine struct {
	channel string      // where this backend's waiters are told
	deaf    atomic.Bool // it has turned out that nothing can be heard there
	path    pathSource
	home    atomic.Pointer[string] // the schema that has the tables, once they are found
}

var (
	_ sqlstore.Notifier = (*engine)(nil)
	_ sqlstore.Locator  = (*engine)(nil)
)

// Apply sends one message of the simple protocol. The server reads all of it
// before it starts and commits without asking again, so a client that stalls
// holds no lock. And a pooler sees no prepared statement.
func (e *engine) Apply(ctx context.Context, db *sql.DB, ops []sqlstore.Op, seen sqlstore.Seen) (sqlstore.Answer, error) {
	home, err := e.Locate(ctx, db)
	if err != nil {
		return sqlstore.Answer{}, err
	}
	channel := e.channel
	if e.deaf.Load() {
		channel = ""
	}
	call := "SELECT " + home + ".anylock_apply_v2(" + sqlstore.Literal(ops) + ", '" + channel + "', " + seen.Arguments() + ")" +
		" FROM " + setPath(home)

	conn, err := db.Conn(ctx)
	if err != nil {
		return sqlstore.Answer{}, err
	}
	defer func() { _ = conn.Close() }()

	var answer []byte
	var native bool
	err = conn.Raw(func(driverConn any) (err error) {
		if c, ok := driverConn.(*stdlib.Conn); ok {
			native = true
			answer, err = commit(ctx, c.Conn().PgConn(), call)
		}
		return err
	})
	if err == nil && !native {
		// Not every driver takes two statements. Under a stricter isolation level,
		// the call fails when it meets another, and is retried.
		err = conn.QueryRowContext(ctx, call).Scan(&answer)
	}
	if state(err) == readOnly {
		discard(conn) // after a failover, a new connection may reach the new primary
	}
	if err != nil {
		return sqlstore.Answer{}, err
	}
	return sqlstore.ParseAnswer(answer, len(ops), seen)
}

// discard closes conn, even if it is borrowed from a pgxpool.
func discard(conn *sql.Conn) {
	_ = conn.Raw(func(driverConn any) error {
		if c, ok := driverConn.(*stdlib.Conn); ok {
			hangUp(c.Conn().PgConn())
		}
		return nil
	})
	sqlstore.Discard(conn)
}

// Create looks for the tables afresh, since another client may have made them elsewhere.
func (e *engine) Create(ctx context.Context, db *sql.DB) error {
	site, err := e.survey(ctx, db)
	if err != nil {
		return err
	}
	if site.hasTables {
		e.home.Store(&site.schema)
	}
	script := fmt.Sprintf(statements["serialise setup"], site.copies) + "\nSELECT " + setPath(identifier(site.schema)) + ";\n" + schema
	if !site.hasTables {
		script += "COMMENT ON TABLE anylock_claim IS " + literal(site.comment)
	}
	conn, err := db.Conn(ctx)
	if err != nil {
		return err
	}
	defer func() { _ = conn.Close() }()
	if _, err := conn.ExecContext(ctx, script); err != nil {
		if state(err) == readOnly {
			discard(conn)
		}
		return fmt.Errorf("in the schema %q: %w", site.schema, err)
	}
	e.home.Store(&site.schema)
	return nil
}

const readOnly = "25006"

// state returns the SQLSTATE of any driver's error, or "".
func state(err error) string {
	type serverError interface {
		error
		SQLState() string
	}
	if e, ok := errors.AsType[serverError](err); ok {
		return e.SQLState()
	}
	return ""
}

func (e *engine) Explain(err error) error {
	state := state(err)
	if state == "08P01" {
		state = cmp.Or(poolerState(err.Error()), state)
	}
	switch state {
	case "3F000", "42P01", "42883": // no such schema, table or function
		return fmt.Errorf("%w: %w", sqlstore.ErrNoSchema, err)
	case "40001", "40P01", "55P03": // stale snapshot, deadlock, lock timeout
		return fmt.Errorf("%w: %w", sqlstore.ErrConflict, err)
	case "28000", "28P01", "42501": // not let in, wrong password, no privilege
		return fmt.Errorf("%w: %w", backend.ErrDenied, err)
	case "3D000":
		return fmt.Errorf("%w: %w: create the database or name another", backend.ErrInvalid, err)
	case "42703", "42704", "22023": // somebody else's table, no such setting, a bad value for one
		return fmt.Errorf("%w: %w", backend.ErrInvalid, err)
	case readOnly:
		return fmt.Errorf("%w: locks need the primary", err)
	}
	if kit.IsCertificateError(err) && !gotPastTLS(err) {
		return kit.CertificateDenied(err)
	}
	// pgx gives a line for each attempt, so with one line there was no fallback to try.
	if text := err.Error(); strings.Contains(text, "server refused TLS connection") && !strings.Contains(text, "\n") {
		return fmt.Errorf("%w: %w: turn TLS on in the server or change sslmode", backend.ErrInvalid, err)
	}
	return err
}

// gotPastTLS reports whether one of several attempts reached a server and failed for
// another reason than its handshake, as the second does with sslmode=prefer.
func gotPastTLS(err error) bool {
	return slices.ContainsFunc(strings.Split(err.Error(), "\n\t")[1:], func(attempt string) bool {
		return !strings.Contains(attempt, "dial error") && !kit.IsCertificateError(errors.New(attempt))
	})
}

// poolerState tells PgBouncer's refusals apart, which all have one SQLSTATE.
func poolerState(message string) string {
	for text, state := range map[string]string{
		"authentication failed":         "28P01",
		"no such user":                  "28000",
		"SSL required":                  "28000",
		"no such database":              "3D000",
		`" does not exist`:              "3D000",
		"unsupported startup parameter": "42704",
	} {
		if strings.Contains(message, text) {
			return state
		}
	}
	return ""
}
