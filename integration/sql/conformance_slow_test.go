//go:build slow

package sql_test

import (
	"database/sql"
	"testing"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/internal/testenv"
	"github.com/anylock/anylock/internal/testenv/servers"
	"github.com/anylock/anylock/sqlbackend/postgres"
)

func TestPgBouncer(t *testing.T) { suite(t, servers.PgBouncer, servers.Options{}) }

func TestPostgresOddSettings(t *testing.T) {
	suite(t, servers.Postgres, servers.Options{Args: []string{
		"--default_transaction_isolation=serializable", "--synchronous_commit=off", "--wal_writer_delay=10s",
		"--timezone=Pacific/Chatham", "--bytea_output=escape",
	}})
}

func TestMariaDBOddSettings(t *testing.T) {
	suite(t, servers.MariaDB, servers.Options{Args: []string{
		"--character-set-server=latin1", "--collation-server=latin1_swedish_ci", "--default-time-zone=+12:45",
		"--transaction-isolation=SERIALIZABLE", "--innodb-snapshot-isolation=ON", "--autocommit=0",
		"--completion-type=CHAIN", "--default-storage-engine=MyISAM",
		"--sql-mode=ORACLE,NO_BACKSLASH_ESCAPES,EMPTY_STRING_IS_NULL,ONLY_FULL_GROUP_BY,PAD_CHAR_TO_FULL_LENGTH",
	}}, "clientFoundRows", "true")
}

func TestPgBouncerCases(t *testing.T) {
	runCases(t, servers.PgBouncer, postgresDialect, storeCase{"NoSessionListens", func(t *testing.T, db database) {
		holder, waiter := open(t, db.url), open(t, db.url)
		eventually(t, "the waiter asks for no announcement", func() bool {
			l := take(t, holder, "a")
			granted := queue(t, waiter, "a")
			asking := count(t, db.admin, "SELECT count(channel) FROM anylock_claim WHERE turn > 0")
			must(t, l.Unlock(t.Context()))
			must(t, granted().Unlock(t.Context()))
			return asking == 0
		})
	}}, storeCase{"UsersPoolPreparesNothing", usersPoolPreparesNothing})
}

// pgx's default is to prepare statements, whose names then clash in the sessions that the pooler shares out.
func usersPoolPreparesNothing(t *testing.T, db database) {
	handle, err := sql.Open("pgx", db.url)
	must(t, err)
	t.Cleanup(func() { _ = handle.Close() })
	for range 3 {
		for _, b := range []backend.Backend{postgres.New(pgxPool(t, db.url)), postgres.NewDB(handle)} {
			_, err := b.Check(t.Context()) // without the core's retries
			must(t, err)
			_, err = b.Mark(t.Context(), backend.Key{}, 0)
			must(t, err)
			c := over(t, b)
			handOff(t, c, open(t, db.url))
			handOff(t, open(t, db.url), c)
		}
	}
	if n := count(t, db.admin, "SELECT count(*) FROM pg_prepared_statements"); n != 0 {
		t.Errorf("%d statements were left in a session", n)
	}
}

func TestPostgresSixtyWaiters(t *testing.T) {
	d := testenv.Start(t, servers.Postgres, servers.Options{User: "admin", Password: awkward, Args: []string{"--max_connections=100"}})
	oneConnectionEach(t, newDatabase(t, d, postgresDialect), 61)
}
