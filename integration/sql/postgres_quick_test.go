package sql_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/internal/testenv"
	"github.com/anylock/anylock/internal/testenv/servers"
	"github.com/anylock/anylock/sqlbackend/postgres"
)

// warmed returns a client whose next request for "a" goes by the short path.
func warmed(t *testing.T, url string) *anylock.Client {
	c := open(t, url)
	must(t, take(t, c, "a").Unlock(t.Context()))
	return c
}

// With these settings, a commit that did not ask for better stays in memory for ten seconds.
func TestPostgresQuickGrantOutlivesCrash(t *testing.T) {
	t.Parallel()
	d := testenv.Start(t, servers.Postgres, servers.Options{Args: []string{"--synchronous_commit=off", "--wal_writer_delay=10s"}})
	exec(t, connect(t, d.URL), postgres.Schema(), "CHECKPOINT")
	l := take(t, warmed(t, d.URL), "a", long)
	must(t, d.Restart(t.Context()))
	must(t, l.Renew(t.Context()))
}

// A rival's claim is committed after the short path has taken its snapshot, and before it locks the stripe.
func snapshotIsOutOfDate(t *testing.T, db database) {
	c := warmed(t, db.url)
	// Reading the format comes first, and with this view it waits for the rival.
	exec(t, db.admin, "ALTER TABLE anylock_format RENAME TO format",
		"CREATE VIEW anylock_format AS SELECT version + length(pg_advisory_xact_lock_shared(1)::text) AS version FROM format")
	rival, err := db.admin.BeginTx(t.Context(), nil)
	must(t, err)
	defer func() { _ = rival.Rollback() }()
	_, err = rival.Exec("SELECT pg_advisory_xact_lock(1)")
	must(t, err)
	request := `SELECT anylock_apply_v1('[{"kind":"try","stripe":%d,"queue":"%x","id":"%032d","capacity":1,"ttl":60000000}]', '')`
	_, err = rival.Exec(fmt.Sprintf(request, stripeOfA, "anylock:a", 1))
	must(t, err)

	done := make(chan struct{})
	go func() {
		defer close(done)
		if l, err := c.TryLock(t.Context(), "a"); err == nil {
			t.Errorf("a second holder got token %d", l.Token())
		}
	}()
	eventually(t, "the short path waits", func() bool {
		return count(t, db.admin, "SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'advisory' AND query LIKE '%EXECUTE anylock_take%'") > 0
	})
	must(t, rival.Commit())
	<-done
}

func stopsListening(t *testing.T, db database) {
	acquire(t, openBackend(t, db.url, nil), claim(1, backend.Exclusive, time.Hour))
	b := openBackend(t, db.url, nil)
	waiting := acquire(t, b, claim(2, backend.Exclusive, time.Hour))
	listens(t, db.admin, b, waiting)
	// The server shows no other session's channels, and only its last query.
	exec(t, db.admin, "DELETE FROM anylock_claim WHERE turn = 0")
	_, err := b.Release(t.Context(), waiting.Claim)
	must(t, err)
	eventually(t, "it stops listening", func() bool {
		return count(t, db.admin, "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND query LIKE 'UNLISTEN%'") > 0
	})

	acquire(t, b, claim(3, backend.Exclusive, time.Hour))
	listens(t, db.admin, b, acquire(t, b, claim(4, backend.Exclusive, time.Hour)))
}
