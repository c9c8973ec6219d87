package mysql

import (
	"context"
	"database/sql"
	_ "embed"
	"errors"
	"fmt"
	"strings"

	"github.com/go-sql-driver/mysql"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/internal/refusal"
	"github.com/anylock/anylock/sqlbackend/internal/sqlstore"
)

var (
	//go:embed statements.sql
	statementsFile string
	statements     = sqlstore.ParseStatements(statementsFile)
)

type engine struct{}

// Apply sends one statement, which commits before it answers, so a client that
// stalls holds no lock. It has no parameters, which would cost a second round trip.
func (engine) Apply(ctx context.Context, db *sql.DB, ops []sqlstore.Op) ([]sqlstore.Result, error) {
	conn, err := db.Conn(ctx)
	if err != nil {
		return nil, err
	}
	defer func() { _ = conn.Close() }()

	var answer []byte
	err = sqlstore.QueryRow(ctx, conn, "CALL anylock_apply_v1("+sqlstore.Literal(ops)+")", &answer)
	if isReadOnly(err) {
		sqlstore.Discard(conn) // after a failover, a new connection may reach the new primary
	}
	if err != nil {
		return nil, err
	}
	return sqlstore.ParseResults(answer, len(ops))
}

// Create runs the statements of Schema one by one, as the client would.
func (engine) Create(ctx context.Context, db *sql.DB) error {
	conn, err := db.Conn(ctx)
	if err != nil {
		return err
	}
	defer sqlstore.Discard(conn) // its sql_mode changes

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

func isReadOnly(err error) bool {
	n := number(err)
	return n == 1290 || n == 1792 || n == 1836
}

func (engine) Explain(err error) error {
	switch number(err) {
	case 1146, 1305: // no such table, no such procedure
		return fmt.Errorf("%w: %w", sqlstore.ErrNoSchema, err)
	case 1020, 1205, 1213, 1412: // stale snapshot, lock timeout, deadlock, table just made
		return fmt.Errorf("%w: %w", sqlstore.ErrConflict, err)
	case 1045, 1130, 1698, 1820, 1862, 3118, 3159, 4151: // wrong password, host or transport; expired or locked account
		return fmt.Errorf("%w: %w", backend.ErrDenied, err)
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
	case refusal.OfCertificate(err):
		return refusal.Certificate(err)
	case errors.Is(err, mysql.ErrNoTLS), errors.Is(err, mysql.ErrCleartextPassword), errors.Is(err, mysql.ErrNativePassword),
		errors.Is(err, mysql.ErrOldPassword), errors.Is(err, mysql.ErrUnknownPlugin),
		strings.HasPrefix(err.Error(), "unknown collation"):
		return fmt.Errorf("%w: %w", backend.ErrInvalid, err)
	}
	return err
}

func (engine) Check(ctx context.Context, db *sql.DB) ([]backend.Warning, error) {
	var flushLog, syncBinlog, otherEngines int
	var binlog, autocommit bool
	var readOnly string // a number in some versions and a word in others
	err := sqlstore.QueryRow(ctx, db, statements["settings"], &flushLog, &binlog, &syncBinlog, &readOnly, &autocommit, &otherEngines)
	if err != nil {
		return nil, err
	}
	var warnings []backend.Warning
	warn := func(unsafe bool, problem, fix string) {
		if unsafe {
			warnings = append(warnings, backend.Warning{Problem: problem, Fix: fix})
		}
	}
	warn(flushLog == 0 || flushLog == 2,
		fmt.Sprintf("innodb_flush_log_at_trx_commit is %d, so a crash can forget locks that are held", flushLog),
		"set innodb_flush_log_at_trx_commit=1")
	warn(binlog && syncBinlog != 1,
		fmt.Sprintf("sync_binlog is %d, so a power cut can undo grants or keep them from replicas", syncBinlog),
		"set sync_binlog=1")
	warn(readOnly != "0" && readOnly != "OFF",
		"read_only is on, so this is likely a replica, whose locks the primary does not see",
		"name the primary")
	warn(!autocommit,
		"autocommit is off, so a read leaves a transaction open and the next request fails",
		"add autocommit=1 to the data source name")
	warn(otherEngines > 0,
		"anylock's tables do not all use InnoDB, so nothing keeps two claims from being granted at once",
		"run ALTER TABLE ... ENGINE=InnoDB on each")
	return warnings, nil
}
