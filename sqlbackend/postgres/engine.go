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
	"github.com/anylock/anylock/internal/refusal"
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
}

// Apply sends one message of the simple protocol. The server reads all of it
// before it starts and commits without asking again, so a client that stalls
// holds no lock. And a pooler sees no prepared statement.
func (e *engine) Apply(ctx context.Context, db *sql.DB, ops []sqlstore.Op) ([]sqlstore.Result, error) {
	channel := e.channel
	if e.deaf.Load() {
		channel = ""
	}
	call := "SELECT anylock_apply_v1(" + sqlstore.Literal(ops) + ", '" + channel + "')"

	conn, err := db.Conn(ctx)
	if err != nil {
		return nil, err
	}
	defer func() { _ = conn.Close() }()

	var answer []byte
	var native bool
	err = conn.Raw(func(driverConn any) error {
		c, ok := driverConn.(*stdlib.Conn)
		if native = ok; !native {
			return nil
		}
		results, err := c.Conn().PgConn().Exec(ctx, "SET TRANSACTION ISOLATION LEVEL READ COMMITTED; "+call).ReadAll()
		if err == nil {
			answer = results[1].Rows[0][0]
		}
		return err
	})
	if err == nil && !native {
		// Not every driver takes two statements. Under a stricter isolation level,
		// the call fails when it meets another, and is retried.
		err = conn.QueryRowContext(ctx, call).Scan(&answer)
	}
	if state(err) == readOnly {
		sqlstore.Discard(conn) // after a failover, a new connection may reach the new primary
	}
	if err != nil {
		return nil, err
	}
	return sqlstore.ParseResults(answer, len(ops))
}

func (e *engine) Create(ctx context.Context, db *sql.DB) error {
	_, err := db.ExecContext(ctx, statements["serialise setup"]+"\n"+schema)
	return err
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
	case "42P01", "42883": // no such table, no such function
		return fmt.Errorf("%w: %w", sqlstore.ErrNoSchema, err)
	case "40001", "40P01", "55P03": // stale snapshot, deadlock, lock timeout
		return fmt.Errorf("%w: %w", sqlstore.ErrConflict, err)
	case "28000", "28P01", "42501": // not let in, wrong password, no privilege
		return fmt.Errorf("%w: %w", backend.ErrDenied, err)
	case "3D000":
		return fmt.Errorf("%w: %w: create the database or name another", backend.ErrInvalid, err)
	case "3F000":
		return fmt.Errorf("%w: %w: set search_path to a schema that this role may use", backend.ErrInvalid, err)
	case "42703", "42704", "22023": // somebody else's table, no such setting, a bad value for one
		return fmt.Errorf("%w: %w", backend.ErrInvalid, err)
	case readOnly:
		return fmt.Errorf("%w: locks need the primary", err)
	}
	if refusal.OfCertificate(err) && !gotPastTLS(err) {
		return refusal.Certificate(err)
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
		return !strings.Contains(attempt, "dial error") && !refusal.OfCertificate(errors.New(attempt))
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
