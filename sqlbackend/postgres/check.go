package postgres

import (
	"context"
	"database/sql"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/sqlbackend/internal/sqlstore"
)

func (e *engine) Check(ctx context.Context, c *sqlstore.Conn, quarantine bool) ([]backend.Warning, error) {
	site, err := e.survey(ctx, c)
	if err != nil {
		return nil, err
	}
	var commit string
	var fsync, autovacuum, standby, asynchronous, unlogged bool
	err = c.Query(ctx, statements["settings"], func(rows *sql.Rows) error {
		return rows.Scan(&fsync, &autovacuum, &commit, &standby, &asynchronous, &unlogged)
	}, site.schema)
	if err != nil {
		return nil, err
	}
	var warnings sqlstore.Warnings
	warnings.AddIf(!fsync,
		"fsync is off, so a power cut can forget "+sqlstore.AtRisk(quarantine),
		"set fsync=on")
	warnings.AddIf(commit == "off",
		"synchronous_commit is off; anylock turns it on for its own grants, but a crash can undo what a holder wrote, fences included",
		"set synchronous_commit=on")
	warnings.AddIf(unlogged,
		"anylock's tables are unlogged, so a crash forgets "+sqlstore.AtRisk(quarantine),
		"run ALTER TABLE ... SET LOGGED on each")
	warnings.AddIf(standby,
		"this server is a standby, which cannot grant locks",
		"name the primary, or list every server in the URL")
	warnings.AddIf(asynchronous && !quarantine,
		"replication is asynchronous and quarantine is off, so a failover can forget locks that are held",
		"remove quarantine=off, or set synchronous_standby_names")
	warnings.AddIf(!autovacuum,
		"autovacuum is off, so dead claims pile up and slow every request",
		"set autovacuum=on")
	return warnings, nil
}
