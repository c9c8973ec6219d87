//go:build slow

package sql_test

import (
	"testing"

	"github.com/anylock/anylock/internal/testenv/servers"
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
