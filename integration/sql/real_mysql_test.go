//go:build slow && mysql

package sql_test

import (
	"testing"

	"github.com/anylock/anylock/internal/testenv/servers"
)

// These are MariaDB's tests on MySQL itself. make test-mysql runs them.

func TestMySQL(t *testing.T) { suite(t, servers.MySQL, servers.Options{}) }

func TestMySQLOddSettings(t *testing.T) {
	suite(t, servers.MySQL, servers.Options{Args: []string{
		"--character-set-server=latin1", "--collation-server=latin1_swedish_ci", "--default-time-zone=+12:45",
		"--transaction-isolation=SERIALIZABLE", "--autocommit=0", "--completion-type=CHAIN", "--default-storage-engine=MyISAM",
		"--sql-mode=ANSI,NO_BACKSLASH_ESCAPES,PAD_CHAR_TO_FULL_LENGTH", "--sql-require-primary-key=ON",
		"--gtid-mode=ON", "--enforce-gtid-consistency=ON",
	}}, "clientFoundRows", "true")
}

func TestMySQLCases(t *testing.T) { testMySQLCases(t, servers.MySQL, "transaction_isolation") }

func TestMySQLCheck(t *testing.T) { testMySQLCheck(t, servers.MySQL) }

func TestMySQLConnections(t *testing.T) { runConnectionCases(t, servers.MySQL, mysqlDialect) }

func TestMySQLTLS(t *testing.T) { testTLS(t, servers.MySQL, "tls", "true", "false") }

func TestMySQLDataLost(t *testing.T) { testDataLost(t, servers.MySQL) }

func TestMySQLFailover(t *testing.T) { testMySQLFailover(t, servers.MySQLReplica) }

func TestMySQLSwitchoverAndBack(t *testing.T) { testSwitchoverAndBack(t, servers.MySQLReplica) }

func TestMySQLCopyWithEqualID(t *testing.T) { testCopyWithEqualID(t, servers.MySQLReplica) }

func TestMySQLRestart(t *testing.T) {
	testRestart(t, map[string]restartCase{
		"Durable":        {start: servers.MySQL},
		"UnsyncedBinlog": {start: servers.MySQL, args: []string{"--sync-binlog=0"}, cause: "restarted"},
		"UnsyncedLog":    {start: servers.MySQL, settings: []string{"SET GLOBAL innodb_flush_log_at_trx_commit = 2"}, cause: "restarted"},
	})
}
