package mysql

import (
	"context"
	"database/sql"
	"fmt"
	"time"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/sqlbackend/internal/sqlstore"
)

// verifyEvery is how often a backend looks at the tables' engine, which costs more than a request.
const verifyEvery = time.Minute

// requireInnoDB refuses tables without row locks and transactions. It comes after Locate.
func (e *engine) requireInnoDB(ctx context.Context, q sqlstore.Querier) error {
	var others int
	if err := sqlstore.QueryRow(ctx, q, fmt.Sprintf(statements["other engines"], *e.database.Load()), &others); err != nil {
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

func (e *engine) Check(ctx context.Context, db *sql.DB, quarantine bool) ([]backend.Warning, error) {
	if _, err := e.Locate(ctx, db); err != nil {
		return nil, err
	}
	if err := e.requireInnoDB(ctx, db); err != nil {
		return nil, err
	}
	var flushLog, syncBinlog int
	var binlog, autocommit bool
	if err := sqlstore.QueryRow(ctx, db, statements["settings"], &flushLog, &binlog, &syncBinlog, &autocommit); err != nil {
		return nil, err
	}
	var readOnly bool
	if err := sqlstore.QueryRow(ctx, db, statements["read only"], &readOnly); err != nil {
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
