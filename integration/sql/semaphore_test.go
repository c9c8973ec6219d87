package sql_test

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/anylock/anylock/backend"
)

// addHolders gives "a" the holders from to to, as a client that keeps no tally would.
func addHolders(t *testing.T, db database, permits, from, to int) {
	t.Helper()
	exec(t, db.admin, fmt.Sprintf(`INSERT INTO anylock_claim (id, queue, turn, capacity, ticket, owner, since, expires)
		SELECT lpad(concat(1000000 + n), 32, '0'), 'anylock:a', 0, %d, n, '', 0, 9000000000000000 FROM %s WHERE n BETWEEN %d AND %d`,
		permits, db.numbers, from, to), "UPDATE anylock_stripe SET ticket = ticket + 1")
}

// The requests fill the semaphore, join its queue and hand its permits on.
func largeSemaphoreIsNotCounted(t *testing.T, db database) {
	const permits, each = 5000, 10
	acquire(t, openBackend(t, db.url, nil), claim(1, permits, time.Hour))
	addHolders(t, db, permits, 1, permits-each-1)
	var requests []string
	request := func(kind string, id int) {
		requests = append(requests, fmt.Sprintf(
			`{"kind":%q, "stripe":%d, "queue":"616e796c6f636b3a61", "id":"%032d", "ttl":9000000, "capacity":%d}`, kind, stripeOfA, id, permits))
	}
	for i := range 2 * each {
		request("acquire", 100+i)
	}
	for i := range each {
		request("renew", 100+i)
		request("release", 100+i)
	}
	answer, rowsRead := db.apply(t, db, "'["+strings.Join(requests, ",")+"]'")
	if strings.Count(answer, `"waiting"`) != each || count(t, db.admin, "SELECT count(*) FROM anylock_claim WHERE turn = 0") != permits {
		t.Errorf("want %d waiters, all admitted later; got %s", each, answer)
	}
	if rowsRead > 3*permits {
		t.Errorf("%d requests read %d rows", len(requests), rowsRead)
	}
}

func tallyFollowsEveryChange(t *testing.T, db database) {
	const permits = 40
	b, id := openBackend(t, db.url, nil), 0
	// room checks that n more claims hold and no more, and returns the last.
	room := func(n int) (last backend.Ticket) {
		t.Helper()
		for i := 0; ; i++ {
			id++
			c := claim(id, permits, time.Hour)
			c.Try = true
			ticket, err := b.Acquire(t.Context(), c)
			if i == n && errors.Is(err, backend.ErrBusy) {
				return last
			}
			if i == n || err != nil {
				t.Fatalf("with room for %d, try %d gave %v", n, i+1, err)
			}
			last = ticket
		}
	}
	release := func(c backend.Claim) {
		t.Helper()
		_, err := b.Release(t.Context(), c)
		must(t, err)
	}

	held := room(permits)
	release(held.Claim)
	release(held.Claim)
	held = room(1)

	release(backend.Claim{Key: held.Key, ID: held.ID})
	held = room(1)

	held.TTL = 20 * time.Millisecond
	renews(t, b, held)
	time.Sleep(2 * held.TTL)
	held = room(1)

	release(acquire(t, b, claim(999, permits, time.Hour)).Claim)
	room(0)

	release(held.Claim)
	addHolders(t, db, permits, 1, 1)
	room(0)
}
