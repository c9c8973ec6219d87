package sql_test

import (
	"errors"
	"testing"
	"time"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/internal/testenv"
	"github.com/anylock/anylock/internal/testenv/servers"
)

// long keeps a claim from running out during a test.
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

// keepsItsLease shows the quarantine: nobody else gets the name, during it or after.
func keepsItsLease(t *testing.T, first anylock.Lease, url, cause string) {
	t.Helper()
	rival := open(t, url)
	eventually(t, "the store serves", func() bool { return rival.Ping(t.Context()) == nil })
	refused(t, rival, first.Name(), anylock.ErrUnavailable, cause, "quarantine=off")
	_, err := rival.Lock(t.Context(), "free", anylock.WithMaxWait(backend.DefaultQuarantine+generous))
	must(t, err)
	refused(t, rival, first.Name(), anylock.ErrBusy)
	entries, err := rival.Inspect(t.Context(), first.Name())
	if err != nil || len(entries) != 1 || entries[0].Token != first.Token() {
		t.Errorf("want one holder with the token %d; got %+v, %v", first.Token(), entries, err)
	}
	must(t, errors.Join(first.Err(), first.Unlock(t.Context())))
	rises(t, first, take(t, rival, first.Name()))
}

// withAndWithoutQuarantine runs a case with a deployment's own URL, and with quarantine=off.
func withAndWithoutQuarantine(t *testing.T, start servers.Start, lose func(t *testing.T, d *servers.Deployment, url string) anylock.Lease) {
	t.Parallel()
	t.Run("Default", func(t *testing.T) {
		t.Parallel()
		d := testenv.Start(t, start, servers.Options{})
		keepsItsLease(t, lose(t, d, d.URL), d.URL, "another server")
	})
	t.Run("QuarantineOff", func(t *testing.T) {
		d := testenv.Start(t, start, servers.Options{})
		url := withParams(t, d.URL, "quarantine", "off")
		twoHolders(t, lose(t, d, url), url)
	})
}

func TestPostgresDataLost(t *testing.T) { testDataLost(t, servers.Postgres) }
func TestMariaDBDataLost(t *testing.T)  { testDataLost(t, servers.MariaDB) }

// A wiped server is new to a client that never saw its tables, if that client comes first.
func testDataLost(t *testing.T, start servers.Start) {
	t.Parallel()
	d := testenv.Start(t, start, servers.Options{})
	first := take(t, open(t, withParams(t, d.URL, "quarantine", "1h")), "a", long) // which is not renewed meanwhile
	must(t, errors.Join(d.Kill(), d.Nodes[0].Wipe(), d.Start(t.Context())))
	twoHolders(t, first, d.URL)
	if err := first.Renew(t.Context()); !errors.Is(err, anylock.ErrLost) {
		t.Errorf("Renew gave %v, want ErrLost", err)
	}
}

// If the new server's clock is behind the old one's, tokens fall until the epoch rises.
func TestPostgresDataLostClockBehind(t *testing.T) {
	t.Parallel()
	d := testenv.Start(t, servers.Postgres, servers.Options{})
	url := withParams(t, d.URL, "quarantine", "off")
	admin, c := connect(t, d.URL), open(t, url)
	must(t, take(t, c, "a").Unlock(t.Context()))
	exec(t, admin, "UPDATE anylock_stripe SET ticket = ticket + 3600e6") // as left by a clock an hour ahead
	before := take(t, c, "a", long)
	exec(t, admin, "TRUNCATE anylock_claim, anylock_stripe, anylock_mark")

	fallen := take(t, c, "a")
	if fallen.Token() >= before.Token() {
		t.Errorf("want the token to fall; %d came after %d", fallen.Token(), before.Token())
	}
	must(t, fallen.Unlock(t.Context()))
	rises(t, before, take(t, open(t, withParams(t, url, "epoch", "1")), "a"))
}

// Where the role may not read the timeline, every restart could be a failover.
func TestPostgresHidesItsIncarnation(t *testing.T) {
	t.Parallel()
	d := testenv.Start(t, servers.Postgres, servers.Options{})
	db := newDatabase(t, d, postgresDialect)
	exec(t, db.admin, "REVOKE EXECUTE ON FUNCTION pg_current_wal_lsn FROM PUBLIC")
	exec(t, db.admin, db.schema...)
	url := db.newUser(t, db.grants...)
	handOff(t, open(t, url), open(t, db.url))
	must(t, d.Restart(t.Context()))
	refused(t, open(t, url), "a", anylock.ErrUnavailable, "quarantine")
}
