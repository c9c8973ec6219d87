package sql_test

import (
	"database/sql"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/internal/testenv"
	"github.com/anylock/anylock/internal/testenv/servers"
	"github.com/anylock/anylock/sqlbackend/mysql"
	"github.com/anylock/anylock/sqlbackend/postgres"
)

// awkward is a password with everything that a URL has to escape.
const awkward = "s3cret @/%?#:&+"

// dialect is what the cases that run on both servers have to say differently.
type dialect struct {
	schema []string
	wrap   func(*sql.DB) backend.Backend
	// user makes the user %[1]s with the password %[2]s, who may connect to the
	// database %[3]s. grants are the least privileges, as the manual lists them.
	user, grants []string
	// setPassword gives the user %s the password %s.
	setPassword string
	// numbers is a table of n from 1 to 100,000.
	numbers string
	// dropApply removes the routine that clients with a quarantine call.
	dropApply string
	// bytes turns an expression of text into one of bytes.
	bytes func(string) string
	// id turns text into the value that the column id has for it.
	id func(string) string
	// apply carries out requests in a session, and returns the answer and how many rows that read.
	apply func(t *testing.T, db database, requests string) (answer string, rowsRead int)
}

var postgresDialect = dialect{
	schema: []string{postgres.Schema()},
	wrap:   postgres.NewDB,
	user:   []string{"CREATE ROLE %[1]s LOGIN PASSWORD '%[2]s'"},
	grants: []string{
		"GRANT SELECT ON anylock_format TO %[1]s",
		"GRANT SELECT, INSERT, UPDATE, DELETE ON anylock_stripe, anylock_claim, anylock_mark TO %[1]s",
	},
	setPassword: "ALTER ROLE %s PASSWORD '%s'",
	dropApply:   "DROP FUNCTION anylock_apply_v2",
	numbers:     "generate_series(1, 100000) AS n",
	bytes:       func(text string) string { return text + "::bytea" },
	id:          func(text string) string { return "'" + text + "'" },
	apply: func(t *testing.T, db database, requests string) (answer string, rowsRead int) {
		tx, err := connect(t, db.url).BeginTx(t.Context(), nil)
		must(t, err)
		must(t, tx.QueryRow("SELECT anylock_apply_v1("+requests+", '')").Scan(&answer))
		must(t, tx.QueryRow("SELECT seq_tup_read + idx_tup_fetch FROM pg_stat_xact_user_tables WHERE relname = 'anylock_claim'").Scan(&rowsRead))
		must(t, tx.Commit())
		return answer, rowsRead
	},
}

var mysqlDialect = dialect{
	schema: mysqlStatements(mysql.Schema()),
	wrap:   mysql.New,
	user:   []string{"CREATE USER %[1]s IDENTIFIED BY '%[2]s'", "GRANT EXECUTE ON %[3]s.* TO %[1]s"},
	grants: []string{
		"GRANT SELECT ON anylock_format TO %[1]s",
		"GRANT SELECT, INSERT, UPDATE ON anylock_stripe TO %[1]s",
		"GRANT SELECT, INSERT, UPDATE, DELETE ON anylock_claim TO %[1]s",
		"GRANT SELECT, INSERT, UPDATE, DELETE ON anylock_mark TO %[1]s",
	},
	setPassword: "ALTER USER %s IDENTIFIED BY '%s'",
	dropApply:   "DROP PROCEDURE anylock_apply_v2",
	numbers:     "JSON_TABLE(CONCAT('[', REPEAT('0,', 99999), '0]'), '$[*]' COLUMNS (n FOR ORDINALITY)) AS numbers",
	bytes:       func(text string) string { return text },
	id:          func(text string) string { return "CAST('" + text + "' AS BINARY(32))" },
	apply: func(t *testing.T, db database, requests string) (answer string, rowsRead int) {
		session := session(t, db.url)
		must(t, session.QueryRow("CALL anylock_apply_v1("+requests+")").Scan(&answer))
		return answer, mysqlRowsRead(t, session)
	},
}

// mysqlRowsRead returns how many rows a session has asked its tables for.
func mysqlRowsRead(t *testing.T, session *sql.DB) (sum int) {
	for _, counter := range []string{"first", "key", "last", "next", "prev", "rnd", "rnd_next"} {
		var n int
		must(t, session.QueryRow("SHOW SESSION STATUS LIKE 'Handler_read_"+counter+"'").Scan(new(string), &n))
		sum += n
	}
	return sum
}

func mysqlStatements(script string) []string {
	_, script, _ = strings.Cut(script, "DELIMITER //")
	statements := strings.Split(script, "//")
	return statements[:len(statements)-1]
}

// database is a new, empty database on a running server.
type database struct {
	dialect
	name, url string
	admin     *sql.DB
}

var databases atomic.Int32

func newDatabase(t *testing.T, d *servers.Deployment, lang dialect) database {
	t.Helper()
	name := fmt.Sprint("db", databases.Add(1))
	exec(t, connect(t, d.URL), "CREATE DATABASE "+name)
	url := withDatabase(t, d.URL, name)
	return database{dialect: lang, name: name, url: url, admin: connect(t, url)}
}

// newUser returns the URL of a user who has nothing but what grants give.
func (db database) newUser(t *testing.T, grants ...string) string {
	t.Helper()
	user := fmt.Sprint("user", databases.Add(1))
	for _, statement := range slices.Concat(db.user, grants) {
		exec(t, db.admin, fmt.Sprintf(statement, user, awkward, db.name))
	}
	return withUser(t, db.url, user, awkward)
}

type storeCase struct {
	name string
	run  func(*testing.T, database)
}

func runCases(t *testing.T, start servers.Start, lang dialect, own ...storeCase) {
	t.Parallel()
	d := testenv.Start(t, start, servers.Options{User: "admin", Password: awkward})
	for _, c := range slices.Concat(own, commonCases, markerCases) {
		t.Run(c.name, func(t *testing.T) { c.run(t, newDatabase(t, d, lang)) })
	}
}
