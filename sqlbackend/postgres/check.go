package postgres

import (
	"context"
	"database/sql"

	"github.com/anylock/anylock/backend"
)

func (e *engine) Check(ctx context.Context, db *sql.DB) ([]backend.Warning, error) {
	var commit string
	var fsync, autovacuum, standby, asynchronous, unlogged, private bool
	err := db.QueryRowContext(ctx, statements["settings"]).
		Scan(&fsync, &autovacuum, &commit, &standby, &asynchronous, &unlogged, &private)
	if err != nil {
		return nil, err
	}
	var warnings []backend.Warning
	warn := func(unsafe bool, problem, fix string) {
		if unsafe {
			warnings = append(warnings, backend.Warning{Problem: problem, Fix: fix})
		}
	}
	warn(!fsync,
		"fsync is off, so a power cut can forget locks that are held",
		"set fsync=on")
	warn(commit == "off",
		"synchronous_commit is off; anylock turns it on for its own grants, but a crash can undo what a holder wrote, fences included",
		"set synchronous_commit=on")
	warn(unlogged,
		"anylock's tables are unlogged, so a crash empties them",
		"run ALTER TABLE ... SET LOGGED on each")
	warn(standby,
		"this server is a standby, which cannot grant locks",
		"name the primary, or list every server in the URL")
	warn(asynchronous,
		"replication is asynchronous, so a failover can forget locks that are held",
		"set synchronous_standby_names, or wait for the longest TTL before a promoted standby serves")
	warn(!autovacuum,
		"autovacuum is off, so dead claims pile up and slow every request",
		"set autovacuum=on")
	warn(private,
		`anylock's tables are in this role's own schema, found through "$user", so other roles would make their own and not exclude this one`,
		"give every role the same search_path")
	return warnings, nil
}
