// Package rowsql locks a row through any driver.
package rowsql

import (
	_ "embed"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/anylock/anylock"
)

// ErrNotFound is rowlock.ErrNotFound.
var ErrNotFound = errors.New("no such row")

// Row is rowlock.Row.
type Row struct {
	Schema string
	Table  string
	Key    map[string]any
}

// Scanner is a driver's result of one row.
type Scanner interface{ Scan(dest ...any) error }

// Dialect is one kind of database.
type Dialect struct {
	query       string
	noWait      string
	quote       string
	placeholder func(n int) string
	busy        func(error) bool
}

var (
	//go:embed postgres.sql
	postgres string
	//go:embed mysql.sql
	mysql string
)

// Postgres is the dialect of PostgreSQL.
var Postgres = Dialect{
	query: postgres, noWait: "SKIP LOCKED", quote: `"`,
	placeholder: func(n int) string { return "$" + strconv.Itoa(n) },
	busy: func(err error) bool {
		var coded interface{ SQLState() string }
		return errors.As(err, &coded) && coded.SQLState() == "55P03" // lock_timeout
	},
}

// mysqlBusy matches a lock wait's timeout and a failed NOWAIT. The driver has no
// method that tells the number, and importing it would burden every other user.
var mysqlBusy = regexp.MustCompile(`(^|: )Error (1205|3572)\b`)

// MySQL is the dialect of MySQL and MariaDB.
var MySQL = Dialect{
	query: mysql, noWait: "NOWAIT", quote: "`",
	placeholder: func(int) string { return "?" },
	busy:        func(err error) bool { return mysqlBusy.MatchString(err.Error()) },
}

// Lock locks row with one call of run.
func (d Dialect) Lock(row Row, wait bool, run func(query string, args []any) Scanner) error {
	if err := d.lock(row, wait, run); err != nil {
		return fmt.Errorf("rowlock: lock a row of %.80q: %w", row.Table, err)
	}
	return nil
}

func (d Dialect) lock(row Row, wait bool, run func(query string, args []any) Scanner) error {
	query, args, err := d.build(row, wait)
	if err != nil {
		return err
	}
	var matched, locked int
	switch err := run(query, args).Scan(&matched, &locked); {
	case err != nil && d.busy(err):
		return fmt.Errorf("%w: %w", anylock.ErrBusy, err)
	case err != nil:
		return err
	case matched > 1:
		return fmt.Errorf("%w key: it matches several rows, and must be unique", anylock.ErrInvalid)
	case locked == 1:
		return nil
	case matched == 1 && !wait:
		return anylock.ErrBusy
	default: // also a row that was deleted during the wait
		return ErrNotFound
	}
}

func (d Dialect) build(row Row, wait bool) (query string, args []any, err error) {
	columns := slices.Sorted(maps.Keys(row.Key))
	switch {
	case row.Table == "" || len(columns) == 0 || columns[0] == "":
		return "", nil, fmt.Errorf("%w row: it needs a table, and a key of named columns", anylock.ErrInvalid)
	case strings.Contains(row.Schema+row.Table+strings.Join(columns, ""), "\x00"):
		return "", nil, fmt.Errorf("%w row: an identifier has a NUL byte", anylock.ErrInvalid)
	}

	table := d.quoted(row.Table)
	if row.Schema != "" {
		table = d.quoted(row.Schema) + "." + table
	}
	var conditions []string
	for _, column := range columns {
		args = append(args, row.Key[column])
		conditions = append(conditions, d.quoted(column)+" = "+d.placeholder(len(args)))
	}
	var mode string
	if !wait {
		mode = d.noWait
	}
	return fmt.Sprintf(d.query, table, strings.Join(conditions, " AND "), mode), args, nil
}

func (d Dialect) quoted(identifier string) string {
	return d.quote + strings.ReplaceAll(identifier, d.quote, d.quote+d.quote) + d.quote
}
