package sql_test

import (
	"errors"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/internal/harness"
	"github.com/anylock/anylock/internal/servers"
)

// long keeps a lease from being renewed, or running out, during a test.
var long = anylock.WithTTL(time.Hour)

// twoHolders shows the loss: the store has forgotten first, and grants its name
// again. The tokens are still in order.
func twoHolders(t *testing.T, first anylock.Lease, url string) {
	t.Helper()
	c := open(t, url)
	eventually(t, "the store serves", func() bool { return c.Ping(t.Context()) == nil })
	second := take(t, c, first.Name())
	if err := first.Err(); err != nil {
		t.Fatalf("want two holders, but the first has %v", err)
	}
	rises(t, first, second)
}

func TestPostgresDataLost(t *testing.T)  { testDataLost(t, servers.Postgres) }
func TestPgBouncerDataLost(t *testing.T) { testDataLost(t, servers.PgBouncer) }
func TestMariaDBDataLost(t *testing.T)   { testDataLost(t, servers.MariaDB) }

func testDataLost(t *testing.T, start servers.Start) {
	d := harness.Start(t, start, servers.Options{})
	first := take(t, open(t, d.URL), "a", long)
	must(t, errors.Join(d.Kill(), d.Nodes[0].Wipe(), d.Start(t.Context())))
	twoHolders(t, first, d.URL)
	if err := first.Renew(t.Context()); !errors.Is(err, anylock.ErrLost) {
		t.Errorf("Renew gave %v, want ErrLost", err)
	}
}

// If the new server's clock is behind the old one's, tokens fall until the epoch rises.
func TestPostgresDataLostClockBehind(t *testing.T) {
	d := harness.Start(t, servers.Postgres, servers.Options{})
	admin, c := connect(t, d.URL), open(t, d.URL)
	must(t, take(t, c, "a").Unlock(t.Context()))
	exec(t, admin, "UPDATE anylock_stripe SET ticket = ticket + 3600e6") // as left by a clock an hour ahead
	before := take(t, c, "a", long)
	exec(t, admin, "TRUNCATE anylock_claim, anylock_stripe, anylock_mark")

	fallen := take(t, c, "a")
	if fallen.Token() >= before.Token() {
		t.Errorf("want the token to fall; %d came after %d", fallen.Token(), before.Token())
	}
	must(t, fallen.Unlock(t.Context()))
	rises(t, before, take(t, open(t, withParams(t, d.URL, "epoch", "1")), "a"))
}

func TestPostgresFailover(t *testing.T) {
	d := harness.Start(t, servers.PostgresStandby, servers.Options{})
	primary, standby := d.Nodes[0], d.Nodes[1]
	c := open(t, d.URL)
	warns(t, c, "asynchronous")
	if _, err := open(t, urlOf(standby)).Check(t.Context()); err == nil || !strings.Contains(err.Error(), "is a standby") {
		t.Errorf("on the standby, Check gave %v", err)
	}

	must(t, standby.Kill())
	first := take(t, c, "a", long)
	must(t, errors.Join(primary.Kill(), standby.Start(t.Context())))
	exec(t, connect(t, urlOf(standby)), "SELECT pg_promote()")
	twoHolders(t, first, d.URL)
}

func TestPostgresSynchronousFailover(t *testing.T) {
	d := harness.Start(t, servers.PostgresStandby, servers.Options{})
	primary, standby := d.Nodes[0], d.Nodes[1]
	admin := connect(t, urlOf(primary))
	exec(t, admin, "ALTER SYSTEM SET synchronous_standby_names = '*'", "SELECT pg_reload_conf()")
	eventually(t, "the standby is synchronous", func() bool {
		return count(t, admin, "SELECT count(*) FROM pg_stat_replication WHERE sync_state = 'sync'") == 1
	})
	c := open(t, withParams(t, d.URL, "statement_timeout", "1s")) // which must not cut a commit short
	warns(t, c)
	first := take(t, c, "a", long)

	must(t, standby.Kill())
	refused(t, c, "unconfirmed", anylock.ErrUnavailable)
	must(t, errors.Join(primary.Kill(), standby.Start(t.Context())))
	exec(t, connect(t, urlOf(standby)), "SELECT pg_promote()")

	rival := open(t, d.URL)
	refused(t, rival, "a", anylock.ErrBusy)
	must(t, errors.Join(first.Renew(t.Context()), first.Unlock(t.Context())))
	rises(t, first, take(t, rival, "a"))
}

func TestMariaDBFailover(t *testing.T) {
	primary := harness.Start(t, servers.MariaDB, servers.Options{Args: []string{"--server-id=1", "--log-bin=log"}})
	replica := harness.Start(t, servers.MariaDB, servers.Options{Args: []string{"--server-id=2"}})
	host, port, err := net.SplitHostPort(primary.Nodes[0].Addr)
	must(t, err)
	admin := connect(t, replica.URL)
	exec(t, connect(t, primary.URL), "RESET MASTER")
	exec(t, admin, "CHANGE MASTER TO master_user = 'root', master_ssl = 0, master_host = '"+host+"', master_port = "+port, "START REPLICA")

	c := open(t, primary.URL)
	take(t, c, "replicated", long)
	eventually(t, "the claim is on the replica", func() bool {
		found, _ := traces(t.Context(), admin, "anylock")
		return len(found) == 1
	})
	exec(t, admin, "STOP REPLICA")
	first := take(t, c, "a", long)
	must(t, primary.Kill())

	refused(t, open(t, replica.URL), "replicated", anylock.ErrBusy)
	twoHolders(t, first, replica.URL)
}

func urlOf(n *servers.Node) string {
	return "postgres://postgres@" + n.Addr + "/postgres?sslmode=disable"
}
