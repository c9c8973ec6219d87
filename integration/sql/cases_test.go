package sql_test

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/internal/testenv/faultnet"
)

// commonCases run on every server, beside the conformance suite.
var commonCases = []storeCase{
	{"ManyCreateTheTablesAtOnce", func(t *testing.T, db database) {
		var clients []*anylock.Client
		for range 8 {
			clients = append(clients, open(t, db.url))
		}
		oneHolder(t, clients...)
	}},

	{"LockedRowStopsOneName", lockedRowStopsOneName},
	{"LargeSemaphoreIsNotCounted", largeSemaphoreIsNotCounted},
	{"TallyFollowsEveryChange", tallyFollowsEveryChange},
	{"ReadingAMarkLocksNothing", readingAMarkLocksNothing},

	{"LeastPrivileges", func(t *testing.T, db database) {
		exec(t, db.admin, db.schema...)
		exec(t, db.admin, db.schema...)
		url := db.newUser(t, db.grants...)
		c := open(t, url)
		handOff(t, c, open(t, url))
		_, err := c.Once(t.Context(), "job", time.Now(), func(context.Context, anylock.Lease) error { return nil })
		must(t, errors.Join(err, c.Forget(t.Context(), "job")))
		warns(t, c)
	}},

	{"Denied", func(t *testing.T, db database) {
		denied := func(url string, words ...string) {
			t.Helper()
			refused(t, open(t, url), "a", anylock.ErrDenied, append(words, parse(t, url).Host)...)
		}
		denied(withUser(t, db.url, "admin", "s3cret but wrong"))
		for _, letter := range "abcdefghijkl" { // MySQL asks each stranger for a random kind of password
			denied(withUser(t, db.url, "stranger_"+string(letter), awkward))
		}
		denied(db.newUser(t), "Schema")
		exec(t, db.admin, db.schema...)
		denied(db.newUser(t, db.grants[0]))
		if n := count(t, db.admin, "SELECT count(*) FROM anylock_claim WHERE queue <> 'marker'"); n != 0 {
			t.Errorf("%d claims were left", n)
		}
	}},

	{"NoSuchDatabase", func(t *testing.T, db database) {
		refused(t, open(t, withDatabase(t, db.url, "absent")), "a", anylock.ErrInvalid, "absent")
	}},

	{"NewerFormat", func(t *testing.T, db database) {
		c := open(t, db.url)
		take(t, c, "a")
		exec(t, db.admin, "UPDATE anylock_format SET version = 2")
		refused(t, c, "b", anylock.ErrInvalid, "upgrade")
		if _, err := c.Inspect(t.Context(), "a"); !errors.Is(err, anylock.ErrInvalid) {
			t.Errorf("Inspect gave %v, want ErrInvalid", err)
		}
	}},

	{"OperatorDeletesRowsWithoutQuarantine", func(t *testing.T, db database) {
		c := open(t, withParams(t, db.url, "quarantine", "off"))
		for _, damage := range [][]string{
			{"DELETE FROM anylock_claim"},
			{"DELETE FROM anylock_claim", "DELETE FROM anylock_stripe"},
			{"DROP TABLE anylock_claim"},
		} {
			first := take(t, c, "a")
			exec(t, db.admin, damage...)
			second := take(t, c, "a")
			rises(t, first, second)
			if err := first.Renew(t.Context()); !errors.Is(err, anylock.ErrLost) {
				t.Errorf("after %q, Renew gave %v, want ErrLost", damage, err)
			}
			must(t, second.Unlock(t.Context()))
		}
	}},

	{"UsersHandle", func(t *testing.T, db database) {
		handle := connect(t, db.url)
		handle.SetMaxOpenConns(1)
		c := over(t, db.wrap(handle))
		pinsNothing(t, c, open(t, db.url), func() error { return handle.PingContext(t.Context()) })
	}},

	{"StalledClientBlocksNobody", func(t *testing.T, db database) {
		link := faultnet.New()
		defer link.Close()
		stalled, rival := openBackend(t, db.url, link.Dial), open(t, db.url)
		_, err := stalled.Mark(t.Context(), backend.Key{}, 0)
		must(t, err)
		link.HoldReplies()
		go func() { _, _ = stalled.Acquire(t.Context(), claim(1, backend.Shared, time.Minute)) }()
		eventually(t, "a reply is held back", link.Held)
		must(t, take(t, rival, "a", anylock.Shared()).Unlock(t.Context()))
	}},

	// The wait outlasts the server's lock timeout, and the claim expires during it.
	{"ClockIsReadAfterTheWait", func(t *testing.T, db database) {
		b := openBackend(t, db.url, nil)
		ticket, err := b.Acquire(t.Context(), claim(1, backend.Exclusive, 2500*time.Millisecond))
		must(t, err)
		tx, err := db.admin.BeginTx(t.Context(), nil)
		must(t, err)
		_, err = tx.ExecContext(t.Context(), "SELECT * FROM anylock_stripe FOR UPDATE")
		must(t, err)
		time.AfterFunc(3*time.Second, func() { _ = tx.Rollback() })
		if _, err := b.Renew(t.Context(), ticket); !errors.Is(err, backend.ErrLost) {
			t.Errorf("got %v, want ErrLost", err)
		}
	}},

	{"WaiterLimit", func(t *testing.T, db database) {
		b := openBackend(t, db.url, nil)
		longQueue(t, db, b)
		if _, err := b.Acquire(t.Context(), claim(2, backend.Exclusive, time.Minute)); !errors.Is(err, backend.ErrInvalid) {
			t.Fatalf("got %v, want ErrInvalid", err)
		}
		exec(t, db.admin, "DELETE FROM anylock_claim WHERE turn = 50")
		_, err := b.Acquire(t.Context(), claim(3, backend.Exclusive, time.Minute))
		must(t, err)
	}},

	{"ListSpansPages", func(t *testing.T, db database) {
		c := open(t, db.url)
		take(t, c, "a")
		exec(t, db.admin, `INSERT INTO anylock_claim (id, queue, turn, capacity, ticket, owner, since, expires)
			SELECT lpad(concat(n), 32, '0'), `+db.bytes("concat('anylock:b', n % 300)")+`, 0, 5, n, '', 0, 9000000000000000
			FROM `+db.numbers+` WHERE n <= 1500`)
		seen := map[string]bool{}
		for e, err := range c.List(t.Context(), "b") {
			must(t, err)
			if seen[e.ID] || !e.Held {
				t.Fatalf("%+v is repeated, or does not hold", e)
			}
			seen[e.ID] = true
		}
		if len(seen) != 1500 {
			t.Errorf("listed %d claims, want 1500", len(seen))
		}
	}},
}

// pinsNothing checks that c leaves the only connection of its pool free and open.
func pinsNothing(t *testing.T, c, rival *anylock.Client, ping func() error) {
	t.Helper()
	for i := range 20 {
		take(t, c, fmt.Sprint(i))
	}
	queue(t, c, "0")
	must(t, ping())
	handOff(t, c, rival)
	handOff(t, rival, c)
	must(t, c.Close())
	must(t, ping())
}

func openBackend(t *testing.T, url string, dial func(context.Context, string, string) (net.Conn, error)) backend.Backend {
	t.Helper()
	u, err := backend.ParseURL(url)
	must(t, err)
	u.Dial = dial
	b, err := backend.Open(u)
	must(t, err)
	t.Cleanup(func() { _ = b.Close() })
	return b
}

func claim(id, limit int, ttl time.Duration) backend.Claim {
	return backend.Claim{Key: backend.Key{Namespace: "anylock", Name: "a"}, ID: fmt.Sprintf("%032x", id), Limit: limit, TTL: ttl}
}

// longQueue gives the name "a" the holder 1 and 100,000 waiters, of which the nth
// has the ID 1,000,000 + n in decimal.
func longQueue(t *testing.T, db database, b backend.Backend) {
	t.Helper()
	_, err := b.Acquire(t.Context(), claim(1, backend.Exclusive, time.Hour))
	must(t, err)
	exec(t, db.admin, `INSERT INTO anylock_claim (id, queue, turn, capacity, ticket, owner, since, expires)
		SELECT lpad(concat(1000000 + n), 32, '0'), 'anylock:a', n, 1, n, '', 0, 9000000000000000 FROM `+db.numbers)
}

// busyRequests are what a long queue sees all day, as the manual's Format section
// spells them: a hand-off, a waiter's renewal and an arrival.
const busyRequests = `'[
	{"kind":"release", "stripe":%[1]d, "queue":"616e796c6f636b3a61", "id":"00000000000000000000000000000001"},
	{"kind":"renew",   "stripe":%[1]d, "queue":"616e796c6f636b3a61", "id":"00000000000000000000000001090000", "ttl":9000000},
	{"kind":"acquire", "stripe":%[1]d, "queue":"616e796c6f636b3a61", "id":"00000000000000000000000000000002", "ttl":9000000, "capacity":1}
]'`

// checkBusy checks the answer to busyRequests and how many rows they read.
func checkBusy(t *testing.T, answer string, rowsRead int) {
	t.Helper()
	if strings.Count(answer, `"waiting"`) != 2 || strings.Count(answer, `"admitted":1}`) != 1 {
		t.Errorf("want one waiter admitted and two still waiting; got %s", answer)
	}
	if rowsRead == 0 || rowsRead > 100 {
		t.Errorf("three requests read %d rows", rowsRead)
	}
}

func readingAMarkLocksNothing(t *testing.T, db database) {
	b, key := openBackend(t, db.url, nil), backend.Key{Namespace: "anylock", Name: "a"}
	_, err := b.Mark(t.Context(), key, 7)
	must(t, err)
	tx, err := db.admin.BeginTx(t.Context(), nil)
	must(t, err)
	defer func() { _ = tx.Rollback() }()
	for _, table := range []string{"anylock_stripe", "anylock_claim", "anylock_mark"} {
		_, err = tx.Exec("SELECT * FROM " + table + " FOR UPDATE")
		must(t, err)
	}
	for name, want := range map[string]int64{"a": 7, "b": 0} {
		key.Name = name
		if got, err := b.Mark(t.Context(), key, 0); got != want || err != nil {
			t.Errorf("the mark of %s is %d, %v; want %d", name, got, err, want)
		}
	}
	if n := count(t, db.admin, "SELECT count(*) FROM anylock_stripe"); n != 1 {
		t.Errorf("%d stripes were written, want only that of the raise", n)
	}
}
