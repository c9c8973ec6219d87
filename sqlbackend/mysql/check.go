package mysql

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/sqlbackend/internal/sqlstore"
)

// verifyEvery is how often a backend looks at the tables' engine, which costs more than a request.
const verifyEvery = time.Minute

func (e *engine) Upkeep(ctx context.Context, conn *sqlstore.Conn) error {
	if at := e.verified.Load(); at != nil && time.Since(*at) < verifyEvery {
		return nil
	}
	return e.requireInnoDB(ctx, conn)
}

// requireSupported refuses a server that only speaks MySQL's protocol.
func requireSupported(version string) error {
	if strings.Contains(version, "-TiDB-") {
		return fmt.Errorf("%w: the server is TiDB (%s), which is not supported: it has no stored procedures", backend.ErrInvalid, version)
	}
	return nil
}

// requireInnoDB refuses tables without row locks and transactions.
func (e *engine) requireInnoDB(ctx context.Context, conn *sqlstore.Conn) error {
	var version string
	var others int
	if err := conn.QueryRow(ctx, fmt.Sprintf(statements["other engines"], *e.database.Load()), &version, &others); err != nil {
		return err
	}
	if err := requireSupported(version); err != nil {
		return err
	}
	if others > 0 {
		e.verified.Store(nil)
		return fmt.Errorf("%w: anylock's tables do not all use InnoDB, so two claims could be granted at once: "+
			"run ALTER TABLE ... ENGINE=InnoDB on each", backend.ErrInvalid)
	}
	e.verified.Store(new(time.Now()))
	return nil
}

func (e *engine) Check(ctx context.Context, conn *sqlstore.Conn, quarantine bool) ([]backend.Warning, error) {
	if err := e.requireInnoDB(ctx, conn); err != nil {
		return nil, err
	}
	var flushLog, syncBinlog int
	var binlog, autocommit bool
	if err := conn.QueryRow(ctx, statements["settings"], &flushLog, &binlog, &syncBinlog, &autocommit); err != nil {
		return nil, err
	}
	var readOnly bool
	if err := conn.QueryRow(ctx, statements["read only"], &readOnly); err != nil {
		return nil, err
	}

	var warnings sqlstore.Warnings
	warnings.AddIf(flushLog == 0 || flushLog == 2,
		fmt.Sprintf("innodb_flush_log_at_trx_commit is %d, so a crash can forget %s", flushLog, sqlstore.AtRisk(quarantine)),
		"set innodb_flush_log_at_trx_commit=1")
	warnings.AddIf(binlog && syncBinlog != 1,
		fmt.Sprintf("sync_binlog is %d, so a power cut can forget %s", syncBinlog, sqlstore.AtRisk(quarantine)),
		"set sync_binlog=1")
	warnings.AddIf(readOnly,
		"read_only is on, so this is likely a replica, which cannot grant locks",
		"name the primary")
	warnings.AddIf(!autocommit,
		"autocommit is off, so a read leaves a transaction open and the next request fails",
		"add autocommit=1 to the data source name")
	return warnings, nil
}
