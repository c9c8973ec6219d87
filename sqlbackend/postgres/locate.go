package postgres

import (
	"cmp"
	"context"
	"database/sql"
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/sqlbackend/internal/sqlstore"
)

// A session's search path can depend on its role and on what it ran before, so
// clients that went by it would get tables each and not exclude each other. A backend
// finds its schema once, by rules that give every session the same, and names it in
// each query.

// chosenComment is on tables that were made where a connection string said. They
// are another store to a client whose path does not lead there.
const chosenComment = "anylock: placed by search_path"

// A pathSource returns the search path in the connection string, or "".
type pathSource func(context.Context, *sql.DB) (string, error)

func configuredPath(cfg *pgx.ConnConfig) pathSource {
	path := cfg.RuntimeParams["search_path"]
	if path == "" && strings.Contains(cfg.RuntimeParams["options"], "search") {
		return startupPath // the server knows best how to read its options
	}
	return func(context.Context, *sql.DB) (string, error) { return path, nil }
}

func startupPath(ctx context.Context, db *sql.DB) (path string, err error) {
	err = sqlstore.QueryRow(ctx, db, statements["startup path"], &path)
	return path, err
}

// site is where the tables are, or are to be made.
type site struct {
	schema    string
	hasTables bool
	chosen    bool // by the connection string
	copies    int  // how many schemas have tables
}

// candidate is a row of the statement "schemas".
type candidate struct {
	name, comment           string
	position                int // on the session's path, from 1
	hasTables, own, mayMake bool
}

func (e *engine) Locate(ctx context.Context, db *sql.DB) (string, error) {
	if e.home.Load() == nil {
		site, err := e.survey(ctx, db)
		if err != nil {
			return "", err
		}
		if !site.hasTables {
			return "", sqlstore.ErrNoSchema
		}
		e.home.CompareAndSwap(nil, &site.schema)
	}
	return identifier(*e.home.Load()), nil
}

func (e *engine) survey(ctx context.Context, db *sql.DB) (site, error) {
	path, err := e.path(ctx, db)
	if err != nil {
		return site{}, err
	}
	names := parsePath(path)
	if slices.Contains(names, "$user") {
		names = nil // it depends on the role, so it chooses nothing
	}
	schemas, common, err := candidates(ctx, db, names)
	if err != nil {
		return site{}, err
	}

	var home candidate
	if len(names) > 0 {
		home, err = chosenHome(schemas, names)
	} else {
		home, err = defaultHome(schemas, common)
	}
	s := site{schema: home.name, hasTables: home.hasTables, chosen: len(names) > 0}
	for _, c := range schemas {
		if c.hasTables {
			s.copies++
		}
	}
	return s, err
}

// candidates also reports whether the session's path is the one that every role gets.
func candidates(ctx context.Context, db *sql.DB, names []string) (schemas []candidate, common bool, err error) {
	list, _ := json.Marshal(append([]string{}, names...)) // strings cannot fail
	rows, err := db.QueryContext(ctx, statements["schemas"], string(list))
	if err != nil {
		return nil, false, err
	}
	defer func() { _ = rows.Close() }()
	for rows.Next() {
		var c candidate
		if err := rows.Scan(&c.name, &c.hasTables, &c.comment, &c.position, &c.own, &c.mayMake, &common); err != nil {
			return nil, false, err
		}
		schemas = append(schemas, c)
	}
	return schemas, common, rows.Err()
}

// chosenHome returns the first of the named schemas that has tables, or else the
// first that exists.
func chosenHome(schemas []candidate, names []string) (candidate, error) {
	var path []candidate
	for _, name := range names {
		if i := slices.IndexFunc(schemas, func(c candidate) bool { return c.name == name }); i >= 0 {
			path = append(path, schemas[i])
		}
	}
	if len(path) == 0 {
		return candidate{}, errNoUsableSchema
	}
	return path[max(slices.IndexFunc(path, func(c candidate) bool { return c.hasTables }), 0)], nil
}

// defaultHome returns the database's one set of tables, on the session's path or not.
// Of several, it takes only those that cannot be this role's or session's alone.
func defaultHome(schemas []candidate, commonPath bool) (candidate, error) {
	var path []candidate
	var withTables []string
	var found candidate
	for _, c := range schemas {
		if c.position > 0 {
			path = append(path, c)
		}
		if c.hasTables && (c.position > 0 || c.comment != chosenComment) {
			withTables, found = append(withTables, c.name), c
		}
	}
	slices.SortFunc(path, func(a, b candidate) int { return cmp.Compare(a.position, b.position) })

	switch len(withTables) {
	case 0:
		if len(path) == 0 {
			return candidate{}, errNoUsableSchema
		}
		return path[max(slices.IndexFunc(path, func(c candidate) bool { return c.name == "public" && c.mayMake }), 0)], nil
	case 1:
		return found, nil
	}
	first := slices.IndexFunc(path, func(c candidate) bool { return c.hasTables })
	if first >= 0 && (path[first].name == "public" || commonPath && !path[first].own) {
		return path[first], nil
	}
	return candidate{}, fmt.Errorf("%w: the schemas %q each have anylock's tables, and locks in one do not exclude those in another: "+
		"add search_path=SCHEMA to the URL or connection string, with the same schema for all clients that share names",
		backend.ErrInvalid, withTables)
}

var errNoUsableSchema = fmt.Errorf("%w: no schema on the search path exists: set search_path to one that this role may use", backend.ErrInvalid)

var pathElement = regexp.MustCompile(`"(?:[^"]|"")*"|[^\s,]+`)

// parsePath reads a search path as the server does.
func parsePath(path string) (names []string) {
	for _, element := range pathElement.FindAllString(path, -1) {
		if quoted, ok := strings.CutPrefix(element, `"`); ok {
			names = append(names, strings.ReplaceAll(strings.TrimSuffix(quoted, `"`), `""`, `"`))
		} else {
			names = append(names, strings.Map(lowerASCII, element))
		}
	}
	return names
}

func lowerASCII(r rune) rune {
	if 'A' <= r && r <= 'Z' {
		return r + 'a' - 'A'
	}
	return r
}

// setPath returns a call that makes bare names find a quoted schema, until the transaction ends.
func setPath(schema string) string {
	return "set_config('search_path', " + literal(schema+", pg_temp") + ", true)"
}

func identifier(name string) string { return pgx.Identifier{name}.Sanitize() }

// literal quotes text, whatever standard_conforming_strings says.
func literal(text string) string {
	return "E'" + strings.ReplaceAll(strings.ReplaceAll(text, `\`, `\\`), "'", "''") + "'"
}
