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
// finds its schema once, and names it in each query. It refuses where another client
// with its connection string may be using other tables.

// Comments on anylock_claim say how its schema was picked. Tables from [Schema] or from
// the first release have none.
const (
	// chosenComment marks another store, to a client whose path does not lead there.
	chosenComment = "anylock: placed by search_path"
	// defaultComment marks the store of every client that names no schema.
	defaultComment = "anylock: placed by default"
)

// A pathSource returns the search path in the connection string, or "".
type pathSource func(context.Context, *sqlstore.Conn) (string, error)

func configuredPath(cfg *pgx.ConnConfig) pathSource {
	path := cfg.RuntimeParams["search_path"]
	if path == "" && strings.Contains(cfg.RuntimeParams["options"], "search") {
		return startupPath // the server knows best how to read its options
	}
	return func(context.Context, *sqlstore.Conn) (string, error) { return path, nil }
}

func startupPath(ctx context.Context, c *sqlstore.Conn) (path string, err error) {
	err = c.QueryRow(ctx, statements["startup path"], &path)
	return path, err
}

// site is where the tables are, or are to be made.
type site struct {
	schema    string
	hasTables bool
	comment   string // for new tables
	copies    int    // how many schemas have tables
}

// candidate is a row of the statement "schemas".
type candidate struct {
	name, comment           string
	position                int // on the session's path, from 1
	hasTables, own, mayMake bool
}

func (e *engine) Locate(ctx context.Context, c *sqlstore.Conn) (string, error) {
	if e.home.Load() == nil {
		site, err := e.survey(ctx, c)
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

func (e *engine) survey(ctx context.Context, c *sqlstore.Conn) (site, error) {
	if e.template != nil && !c.Borrowed() {
		// Only the handle's sessions have the path that its hooks give them.
		borrowed, err := borrow(ctx, e.lender)
		if err != nil {
			return site{}, err
		}
		defer borrowed.Close()
		c = borrowed
	}
	path, err := e.path(ctx, c)
	if err != nil {
		return site{}, err
	}
	names := parsePath(path)
	if slices.Contains(names, "$user") {
		names = nil // it depends on the role, so it chooses nothing
	}
	schemas, common, err := candidates(ctx, c, names)
	if err != nil {
		return site{}, err
	}

	var home candidate
	comment := defaultComment
	if len(names) > 0 {
		comment = chosenComment
		home, err = chosenHome(schemas, names)
	} else {
		home, err = defaultHome(schemas, common)
	}
	s := site{schema: home.name, hasTables: home.hasTables, comment: comment}
	for _, c := range schemas {
		if c.hasTables {
			s.copies++
		}
	}
	return s, err
}

// candidates also reports whether the session's path is the one that every role gets.
func candidates(ctx context.Context, conn *sqlstore.Conn, names []string) (schemas []candidate, common bool, err error) {
	list, _ := json.Marshal(append([]string{}, names...)) // strings cannot fail
	err = conn.Query(ctx, statements["schemas"], func(rows *sql.Rows) error {
		var c candidate
		err := rows.Scan(&c.name, &c.hasTables, &c.comment, &c.position, &c.own, &c.mayMake, &common)
		schemas = append(schemas, c)
		return err
	}, string(list))
	return schemas, common, err
}

// chosenHome returns the one named schema that has tables, or else the first that exists.
func chosenHome(schemas []candidate, names []string) (candidate, error) {
	var path []candidate
	for i, name := range names {
		at := slices.IndexFunc(schemas, func(c candidate) bool { return c.name == name })
		if at >= 0 && !slices.Contains(names[:i], name) {
			path = append(path, schemas[at])
		}
	}
	if len(path) == 0 {
		return candidate{}, errNoUsableSchema
	}
	switch found := withTables(path); len(found) {
	case 0:
		return path[0], nil
	case 1:
		return found[0], nil
	default:
		// Clients that came before the first had tables are using a later one.
		return candidate{}, errAmbiguous(found)
	}
}

// defaultHome returns the one schema on the session's path that has tables, or the one
// to make them in. It never takes tables off the path: a client that goes by the path
// would make others there, and later ones would find those.
func defaultHome(schemas []candidate, commonPath bool) (candidate, error) {
	var path, offPath []candidate
	for _, c := range schemas {
		if c.position > 0 {
			path = append(path, c)
		} else if c.hasTables && c.comment != chosenComment {
			offPath = append(offPath, c)
		}
	}
	slices.SortFunc(path, func(a, b candidate) int { return cmp.Compare(a.position, b.position) })
	onPath := withTables(path)
	found := slices.Concat(onPath, offPath)

	if len(found) == 0 {
		return newHome(path)
	}
	if len(onPath) != 1 {
		return candidate{}, errAmbiguous(found)
	}
	home := onPath[0]
	sameForAll := home.name == "public" || commonPath && !home.own
	defaultElsewhere := slices.ContainsFunc(offPath, func(c candidate) bool { return c.comment == defaultComment })
	if defaultElsewhere || len(offPath) > 0 && !sameForAll {
		return candidate{}, errAmbiguous(found)
	}
	return home, nil
}

// newHome prefers public, which most sessions have on their path.
func newHome(path []candidate) (candidate, error) {
	if len(path) == 0 {
		return candidate{}, errNoUsableSchema
	}
	for _, c := range path {
		if c.name == "public" && c.mayMake {
			return c, nil
		}
	}
	return path[0], nil
}

func withTables(schemas []candidate) []candidate {
	return slices.DeleteFunc(slices.Clone(schemas), func(c candidate) bool { return !c.hasTables })
}

// errAmbiguous is for several schemas with tables, or one that is off the path.
func errAmbiguous(found []candidate) error {
	if len(found) == 1 {
		return fmt.Errorf("%w: anylock's tables are in the schema %q, which is not on this session's search path or is closed to its role: "+
			"add search_path=%s to the URL or connection string", backend.ErrInvalid, found[0].name, pathName(found[0].name))
	}
	var names []string
	for _, c := range found {
		names = append(names, c.name)
	}
	return fmt.Errorf("%w: the schemas %q each have anylock's tables, and locks in one do not exclude those in another: "+
		"add search_path=SCHEMA to the URL or connection string, with the same one schema for all clients that share names",
		backend.ErrInvalid, names)
}

// pathName quotes a schema's name if a search path needs that.
func pathName(name string) string {
	if slices.Equal(parsePath(name), []string{name}) {
		return name
	}
	return identifier(name)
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
