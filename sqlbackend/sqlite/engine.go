package sqlite

import (
	"context"
	"database/sql"
	_ "embed"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"

	"modernc.org/sqlite"
	codes "modernc.org/sqlite/lib"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/sqlbackend/internal/sqlstore"
)

var (
	//go:embed statements.sql
	statementsFile string
	statements     = sqlstore.ParseStatements(statementsFile)
)

type engine struct {
	dial    func(context.Context) (*sqlstore.Conn, error)
	path    string      // empty over a user's handle
	checked atomic.Bool // the file behind a user's handle is fit
	pacer   pacer
}

func (e *engine) Dial(ctx context.Context) (*sqlstore.Conn, error) { return e.dial(ctx) }

func (e *engine) Apply(ctx context.Context, conn *sqlstore.Conn, ops []sqlstore.Op, _ sqlstore.Seen) (sqlstore.Answer, error) {
	answer := sqlstore.Answer{Results: make([]sqlstore.Result, len(ops))}
	run := func() error {
		tx := &transaction{conn: conn, blocked: map[string]bool{}}
		var version sql.NullInt64
		tx.row("format")(&version)
		if version.Int64 > sqlstore.Format {
			return sqlstore.ErrNewerFormat
		}
		for i, op := range ops {
			answer.Results[i] = apply(tx, op)
		}
		return tx.err
	}
	if slices.ContainsFunc(ops, writes) {
		return answer, e.write(ctx, conn, ops[0].Urgent, run)
	}
	// Every Ping and List reads a mark, and need not wait for the write lock.
	return answer, run()
}

func writes(op sqlstore.Op) bool { return op.Kind != sqlstore.Mark || op.Mark > 0 }

// Create refuses a database that has no file. Each connection of a pool can have
// one of its own, and with tables in each, every one would grant the same name.
func (e *engine) Create(ctx context.Context, conn *sqlstore.Conn) error {
	var file string
	if err := conn.QueryRowContext(ctx, statements["file"]).Scan(&file); err != nil {
		return err
	}
	if file == "" {
		return fmt.Errorf("%w: the database is in memory: open a file, or for locks within one process use memory://", backend.ErrInvalid)
	}
	return e.write(ctx, conn, false, func() error {
		_, err := conn.ExecContext(context.WithoutCancel(ctx), schema)
		return err
	})
}

func (e *engine) Explain(err error) error {
	if isBusy(err) {
		return fmt.Errorf("%w: %w", sqlstore.ErrConflict, err)
	}
	switch code(err) {
	case codes.SQLITE_ERROR:
		// SQLite has no code of its own for this, and does not translate its messages.
		if text := err.Error(); strings.Contains(text, "no such table") || strings.Contains(text, "no such index") {
			return fmt.Errorf("%w: %w", sqlstore.ErrNoSchema, err)
		}
		return fmt.Errorf("%w: %w", backend.ErrInvalid, err)
	case codes.SQLITE_NOTADB, codes.SQLITE_CORRUPT:
		return fmt.Errorf("%w: %w: give anylock a file of its own", backend.ErrInvalid, err)
	case codes.SQLITE_CANTOPEN:
		folder := filepath.Dir(e.path)
		if _, err := os.Stat(folder); err != nil && !errors.Is(err, fs.ErrPermission) {
			return fmt.Errorf("%w: the folder %q does not exist: create it", backend.ErrInvalid, folder)
		}
		if info, err := os.Stat(e.path); err == nil && info.IsDir() {
			return fmt.Errorf("%w: %q is a folder: name a file in it", backend.ErrInvalid, e.path)
		}
		if e.path != "" && mayWrite(folder, e.path, e.path+"-wal", e.path+"-shm") {
			return err // it may pass, as a lack of file descriptors does
		}
		fallthrough
	case codes.SQLITE_READONLY, codes.SQLITE_PERM, codes.SQLITE_AUTH:
		return fmt.Errorf("%w: %w: this user must be able to write the file and its folder", backend.ErrDenied, err)
	}
	return err
}

func (e *engine) Check(ctx context.Context, conn *sqlstore.Conn, _ bool) ([]backend.Warning, error) {
	var file, journal string
	var synchronous int
	if err := conn.QueryRowContext(ctx, statements["settings"]).Scan(&file, &journal, &synchronous); err != nil {
		return nil, err
	}
	if file == "" {
		return []backend.Warning{{Problem: "the database is in memory, so no other process sees its locks", Fix: "open a file"}}, nil
	}
	const full = 2
	var warnings sqlstore.Warnings
	warnings.AddIf(journal != "wal",
		"journal_mode is "+journal+", so a long read holds up renewals",
		"set PRAGMA journal_mode=WAL")
	warnings.AddIf(synchronous < full,
		"synchronous is below FULL, so a power cut can forget a mark and let Once run a tick again",
		"set PRAGMA synchronous=FULL on every connection")
	return warnings, nil
}

// code returns the primary result code of err, or zero.
func code(err error) int {
	if e, ok := errors.AsType[*sqlite.Error](err); ok {
		return e.Code() & 0xff
	}
	return 0
}

func isBusy(err error) bool {
	c := code(err)
	return c == codes.SQLITE_BUSY || c == codes.SQLITE_LOCKED || c == codes.SQLITE_PROTOCOL
}
