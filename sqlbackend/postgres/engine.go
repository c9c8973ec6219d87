package postgres

import (
	"cmp"
	"context"
	"crypto/rand"
	"database/sql"
	_ "embed"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"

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
	source   source
	own      *sql.DB          // the connections that source makes
	lender   *sqlstore.Lender // the user's pool, if there is one
	template *template        // if that is a *sql.DB
	alive    context.Context  // until close
	cut      context.CancelFunc

	path pathSource
	home atomic.Pointer[string] // the schema that has the tables, once they are found

	vacuums  bool
	released atomic.Int64 // claims, since the last VACUUM

	channel     string // where this backend's waiters are told
	wake        atomic.Pointer[func(id string, durable bool)]
	mustConfirm atomic.Bool // the server has announced an admission that may not be durable
}

// newEngine returns one that has yet to be given a source.
func newEngine(path pathSource) *engine {
	e := &engine{channel: "anylock_" + strings.ToLower(rand.Text()), path: path, vacuums: true}
	e.own = sqlstore.Open(connector{e})
	e.alive, e.cut = context.WithCancel(context.Background())
	return e
}

func (e *engine) close() error {
	defer e.cut()
	return e.own.Close()
}

var (
	_ sqlstore.Server   = (*engine)(nil)
	_ sqlstore.Notifier = (*engine)(nil)
	_ sqlstore.Locator  = (*engine)(nil)
	_ sqlstore.Keeper   = (*engine)(nil)
)

// Apply sends one message of the simple protocol. The server reads all of it
// before it starts and commits without asking again, so a client that stalls
// holds no lock. And a pooler sees no prepared statement.
func (e *engine) Apply(ctx context.Context, c *sqlstore.Conn, ops []sqlstore.Op, seen sqlstore.Seen) (sqlstore.Answer, error) {
	e.countReleases(ops)
	home, err := e.Locate(ctx, c)
	if err != nil {
		return sqlstore.Answer{}, err
	}
	s, own := c.Session.(*session)
	if own && s.mayGoQuickly(ops, home) {
		return e.applyQuickly(ctx, c, s, ops, seen)
	}
	channel := e.channel
	if !canListen(c) {
		channel = ""
	}
	call := "SELECT " + home + ".anylock_apply_v2(" + sqlstore.Literal(ops) + ", '" + channel + "', " + seen.Arguments() + ")" +
		" FROM " + setPath(home)

	var answer []byte
	if conn := native(c.Conn); conn != nil {
		answer, err = commit(ctx, conn.PgConn(), c.Comment+begin+call)
	} else {
		// Not every driver takes two statements. Under a stricter isolation level,
		// the call fails when it meets another, and is retried.
		err = c.QueryRow(ctx, call, &answer)
	}
	if err != nil {
		return sqlstore.Answer{}, err
	}
	if !own {
		return sqlstore.ParseAnswer(answer, len(ops), seen)
	}
	s.home = cmp.Or(s.home, home)
	return s.parseAnswer(answer, len(ops), seen)
}

// Create looks for the tables afresh, since another client may have made them elsewhere.
func (e *engine) Create(ctx context.Context, c *sqlstore.Conn) error {
	site, err := e.survey(ctx, c)
	if err != nil {
		return err
	}
	if site.hasTables {
		e.home.Store(&site.schema)
	} else if err := requireNoSubscriber(ctx, c, site.schema); err != nil {
		return err
	}
	script := fmt.Sprintf(statements["serialise setup"], site.copies) + "\nSELECT " + setPath(identifier(site.schema)) + ";\n" + schema
	if !site.hasTables {
		script += "COMMENT ON TABLE anylock_claim IS " + literal(site.comment)
	}
	if _, err := c.ExecContext(ctx, script); err != nil {
		return fmt.Errorf("in the schema %q: %w", site.schema, err)
	}
	e.home.Store(&site.schema)
	return nil
}

// requireNoSubscriber refuses to make tables that would be published at once. A subscriber that
// lacks them stops at their first row, for all its tables, and a publication cannot leave any out.
func requireNoSubscriber(ctx context.Context, c *sqlstore.Conn, schema string) error {
	var publications []string
	err := c.Query(ctx, statements["publications"], func(rows *sql.Rows) error {
		publications = append(publications, "")
		return rows.Scan(&publications[len(publications)-1])
	}, schema)
	if err != nil || len(publications) == 0 {
		return err
	}
	return fmt.Errorf("%w: the publication %q would send them to subscribers, which stop at a table that they lack: "+
		"run the adapter's Schema and TRUNCATE anylock_format, anylock_claim on each subscriber, and then run Schema here; or use another database",
		backend.ErrInvalid, publications[0])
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
		e.doubtTemplate()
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
