package sql_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/internal/testenv"
	"github.com/anylock/anylock/internal/testenv/locktest"
	"github.com/anylock/anylock/internal/testenv/servers"
	"github.com/anylock/anylock/sqlbackend/mysql"
)

func TestMariaDBCases(t *testing.T) { testMySQLCases(t, servers.MariaDB, "tx_isolation") }

// testMySQLCases takes the server's name for the variable that has the isolation level.
func testMySQLCases(t *testing.T, start servers.Start, isolation string) {
	runCases(t, start, mysqlDialect,
		storeCase{"URLAsTyped", func(t *testing.T, db database) {
			typed := " MariaDB" + db.url[len("mysql"):] + "/?parseTime=true&charset=utf8mb4,utf8&loc=Europe/Oslo&CLIENTFOUNDROWS=1\n"
			handOff(t, open(t, typed), open(t, db.url))
		}},
		storeCase{"SettingsWithOrWithoutQuotes", func(t *testing.T, db database) {
			for _, setting := range []string{
				"time_zone=+02:00", "time_zone='%2B02:00'", `time_zone="-03:00"`, isolation + "=READ-COMMITTED", "sql_mode=ANSI,NO_BACKSLASH_ESCAPES", "sql_mode=",
			} {
				if _, err := open(t, db.url+"?"+setting).TryLock(t.Context(), setting); err != nil {
					t.Errorf("%s: %v", setting, err)
				}
			}
			refused(t, open(t, db.url+"?time_zone=Nowhere"), "a", anylock.ErrInvalid, "Nowhere")
			cfg := mysqlConfig(t, db.url) // a URL's collation is ignored
			cfg.Collation = "nope"
			refused(t, over(t, mysql.New(openDB(t, "mysql", cfg.FormatDSN()))), "a", anylock.ErrInvalid, "nope")
		}},
		storeCase{"CharacterSets", characterSets},
		storeCase{"SessionsDifferInDatabase", sessionsDifferInDatabase},
		storeCase{"FirstUseGrants", firstUseGrants},
		storeCase{"OnlyInnoDB", func(t *testing.T, db database) {
			c := open(t, db.url)
			take(t, c, "a")
			exec(t, db.admin, "ALTER TABLE anylock_stripe ENGINE = MyISAM")
			refused(t, open(t, db.url), "b", anylock.ErrInvalid, "InnoDB")
			if _, err := c.Check(t.Context()); !errors.Is(err, anylock.ErrInvalid) {
				t.Errorf("Check gave %v, want ErrInvalid", err)
			}
		}},
		storeCase{"LongQueueIsNotRead", func(t *testing.T, db database) {
			longQueue(t, db, openBackend(t, db.url, nil))
			exec(t, db.admin, "DELETE FROM anylock_claim WHERE turn = 100000")
			session := connect(t, db.url)
			session.SetMaxOpenConns(1)
			var answer string
			must(t, session.QueryRow("CALL anylock_apply_v1("+fmt.Sprintf(busyRequests, stripeOfA)+")").Scan(&answer))
			exec(t, session, `CALL anylock_fronts_v1('["616e796c6f636b3a61"]')`)
			checkBusy(t, answer, mysqlRowsRead(t, session))
		}},
	)
}

// characterSets has sessions that read the driver's bytes as other text than it wrote.
func characterSets(t *testing.T, db database) {
	const name = "中'" // in GBK, the backslash before the quote would be half of a character
	c := open(t, db.url+"?charset=gbk&collation=gbk_chinese_ci")
	_, err := c.Once(t.Context(), name, time.Now(), func(context.Context, anylock.Lease) error { return nil })
	must(t, err)
	take(t, c, name)
	for variable, charset := range map[string]string{"character_set_client": "gbk", "character_set_connection": "latin1"} {
		cfg := mysqlConfig(t, db.url)
		cfg.InterpolateParams, cfg.Params[variable] = true, charset
		other := over(t, mysql.New(openDB(t, "mysql", cfg.FormatDSN())))
		if entries := locktest.Inspect(t, other, name); len(entries) != 1 || entries[0].Name != name {
			t.Errorf("with %s, the claims are %+v", variable, entries)
		}
		var marked []string
		for mark, err := range other.Marks(t.Context(), name) {
			must(t, err)
			marked = append(marked, mark.Name)
		}
		if !slices.Equal(marked, []string{name}) {
			t.Errorf("with %s, the marks are of %q", variable, marked)
		}
	}
}

func TestMariaDBCheck(t *testing.T) { testMySQLCheck(t, servers.MariaDB) }

func testMySQLCheck(t *testing.T, start servers.Start) {
	t.Parallel()
	d := testenv.Start(t, start, servers.Options{Args: []string{"--log-bin=log", "--sync-binlog=1"}})
	admin, c := connect(t, d.URL), open(t, d.URL)
	warns(t, c)
	for _, s := range []struct{ name, unsafe, safe string }{
		{"innodb_flush_log_at_trx_commit", "2", "1"}, {"sync_binlog", "0", "1"},
	} {
		exec(t, admin, "SET GLOBAL "+s.name+" = "+s.unsafe)
		warns(t, c, s.name)
		exec(t, admin, "SET GLOBAL "+s.name+" = "+s.safe)
	}

	manual := connect(t, d.URL)
	manual.SetMaxOpenConns(1)
	exec(t, manual, "SET autocommit = 0")
	b := mysql.New(manual)
	warnings, err := b.Check(t.Context())
	must(t, b.Close())
	if err != nil || len(warnings) != 1 {
		t.Errorf("want a warning about autocommit; got %v, %v", warnings, err)
	}

	exec(t, admin, "SET GLOBAL binlog_format = STATEMENT")
	refused(t, open(t, d.URL), "a", anylock.ErrInvalid, "binlog_format")
}
