package mysql

import (
	"context"
	_ "embed"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"time"

	"github.com/go-sql-driver/mysql"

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
	connect  func(context.Context) (*sqlstore.Conn, error)
	database atomic.Pointer[string]    // the one that has the tables, once it is known
	verified atomic.Pointer[time.Time] // when the tables were last seen to use InnoDB
}

var (
	_ sqlstore.Server  = (*engine)(nil)
	_ sqlstore.Locator = (*engine)(nil)
	_ sqlstore.Keeper  = (*engine)(nil)
)

// Apply sends one statement, which commits before it answers, so a client that
// stalls holds no lock. It has no parameters, which would cost a second round trip.
func (e *engine) Apply(ctx context.Context, conn *sqlstore.Conn, ops []sqlstore.Op, seen sqlstore.Seen) (sqlstore.Answer, error) {
	if e.verified.Load() == nil {
		if err := e.requireInnoDB(ctx, conn); err != nil {
			return sqlstore.Answer{}, err
		}
	}

	var answer []byte
	err := conn.QueryRow(ctx, "CALL "+e.quotedDatabase()+".anylock_apply_v2("+sqlstore.Literal(ops)+", "+seen.Arguments()+")", &answer)
	if err != nil {
		return sqlstore.Answer{}, err
	}
	return sqlstore.ParseAnswer(answer, len(ops), seen)
}

// Create runs the statements of Schema one by one, as the client would.
func (e *engine) Create(ctx context.Context, conn *sqlstore.Conn) error {
	conn.Spoil() // its database and sql_mode change

	// read_only does not stop an administrator, whose tables would break replication.
	var readOnly bool
	if err := conn.QueryRow(ctx, statements["read only"], &readOnly); err != nil {
		return err
	}
	if readOnly {
		return errReadOnly
	}
	if _, err := conn.ExecContext(ctx, "USE "+e.quotedDatabase()); err != nil {
		return err
	}
	_, script, _ := strings.Cut(schema, "DELIMITER //")
	parts := strings.Split(script, " //")
	for _, statement := range parts[:len(parts)-1] { // the last resets the delimiter
		_, err := conn.ExecContext(ctx, statement)
		if n := number(err); err != nil && n != 1050 && n != 1304 { // unless another process just made it
			return err
		}
	}
	return nil
}

// number returns the server's error number, or zero.
func number(err error) uint16 {
	if e, ok := errors.AsType[*mysql.MySQLError](err); ok {
		return e.Number
	}
	return 0
}

var errReadOnly = errors.New("the server is read_only: locks need the primary")

func isReadOnly(err error) bool {
	n := number(err)
	return n == 1290 || n == 1792 || n == 1836
}

func (*engine) Explain(err error) error {
	switch number(err) {
	case 1146, 1305: // no such table, no such procedure
		return fmt.Errorf("%w: %w", sqlstore.ErrNoSchema, err)
	case 1020, 1205, 1213, 1412: // stale snapshot, lock timeout, deadlock, table just made
		return fmt.Errorf("%w: %w", sqlstore.ErrConflict, err)
	case 1045, 1130, 1698, 1820, 1862, 3118, 3159, 4151: // wrong password, host or transport; expired or locked account
		return fmt.Errorf("%w: %w", backend.ErrDenied, err)
	case 1524: // MySQL picks a plugin at random for a user that it does not know
		return fmt.Errorf("%w: %w: there is no such user, or it needs another authentication plugin", backend.ErrDenied, err)
	case 1044, 1142, 1143, 1227, 1370: // no privilege
		return fmt.Errorf("%w: %w", backend.ErrDenied, err)
	case 1046, 1049:
		return fmt.Errorf("%w: %w: name a database that exists", backend.ErrInvalid, err)
	case 1064:
		return fmt.Errorf("%w: %w: anylock needs MySQL 8.0.29 or MariaDB 10.11, or later", backend.ErrInvalid, err)
	case 1665:
		return fmt.Errorf("%w: %w: set binlog_format to ROW or MIXED", backend.ErrInvalid, err)
	case 1054, 1115, 1193, 1231, 1273, 1298: // somebody else's table, a bad setting in the URL
		return fmt.Errorf("%w: %w", backend.ErrInvalid, err)
	}
	switch {
	case isReadOnly(err):
		return fmt.Errorf("%w: locks need the primary", err)
	case kit.IsCertificateError(err):
		return kit.CertificateDenied(err)
	case errors.Is(err, mysql.ErrNoTLS), errors.Is(err, mysql.ErrCleartextPassword), errors.Is(err, mysql.ErrNativePassword),
		errors.Is(err, mysql.ErrOldPassword), errors.Is(err, mysql.ErrUnknownPlugin),
		strings.HasPrefix(err.Error(), "unknown collation"):
		return fmt.Errorf("%w: %w", backend.ErrInvalid, err)
	}
	return err
}
