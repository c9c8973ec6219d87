// Package queries holds the SQL of the guards.
package queries

import (
	_ "embed"
	"strings"
)

// Set is the SQL for one kind of database.
type Set struct {
	// Probe fails if the table is missing. There is one where Create needs its
	// privilege even for a table that exists.
	Probe string
	// Create makes the table if it is missing.
	Create string
	// Raise takes a resource and a token, and locks the resource's row until the
	// transaction ends. It returns the highest token, unless there is a Read.
	Raise string
	// Read and Forget take a resource.
	Read, Forget string
}

var (
	//go:embed postgres.sql
	postgres string
	//go:embed mysql.sql
	mysql string
	//go:embed sqlite.sql
	sqlite string
)

// The SQL of each database.
var (
	Postgres = parse(postgres)
	MySQL    = parse(mysql)
	SQLite   = parse(sqlite)
)

// parse splits a file at its lines of the form "-- name: NAME".
func parse(file string) Set {
	named := map[string]string{}
	for part := range strings.SplitSeq(file, "-- name: ") {
		name, text, _ := strings.Cut(part, "\n")
		named[strings.TrimSpace(name)] = strings.TrimSpace(text)
	}
	return Set{Probe: named["probe"], Create: named["create"], Raise: named["raise"], Read: named["read"], Forget: named["forget"]}
}
