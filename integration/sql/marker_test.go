package sql_test

import (
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/backend/kit"
)

const (
	deleteMarker = "DELETE FROM anylock_claim WHERE queue = 'marker' AND ticket > 0"
	// endQuarantine spares a test the wait.
	endQuarantine = "UPDATE anylock_claim SET capacity = 1 WHERE queue = 'marker' AND ticket > 0"
)

var dropTables = []string{"DROP TABLE anylock_claim, anylock_mark, anylock_stripe, anylock_format"}

// markerCases are what the conformance suite cannot do to a store, such as lose a part of it.
var markerCases = []storeCase{
	{"OperatorDeletesRows", func(t *testing.T, db database) {
		for i, damage := range [][]string{{deleteMarker}, {"DELETE FROM anylock_claim"}, {"DROP TABLE anylock_claim"}, dropTables} {
			c, name := open(t, db.url), fmt.Sprint(i)
			l := take(t, c, name)
			exec(t, db.admin, damage...)
			refused(t, c, "free", anylock.ErrUnavailable, "quarantine", "lost anylock's tables")
			refused(t, open(t, db.url), "free", anylock.ErrUnavailable, "quarantine")
			must(t, l.Renew(t.Context()))
			exec(t, db.admin, endQuarantine)
			refused(t, open(t, db.url), name, anylock.ErrBusy)
			must(t, c.Close())
		}
	}},

	{"TablesAreNewExceptToWhoSawThem", func(t *testing.T, db database) {
		b := openBackend(t, db.url, nil)
		held := acquire(t, b, claim(1, backend.Exclusive, time.Hour))
		if at := lastLoss(t, b); !at.IsZero() {
			t.Errorf("new tables had a loss at %v", at)
		}
		dropped := time.Now()
		exec(t, db.admin, dropTables...)
		c := open(t, db.url)
		must(t, kit.Each(4, func(i int) error { // none may find the tables half made
			_, err := c.TryLock(t.Context(), fmt.Sprint(i))
			return err
		}))

		renews(t, b, held)
		refused(t, c, "a", anylock.ErrUnavailable, "quarantine")
		if at := lastLoss(t, b); at.Before(dropped) || at.After(time.Now()) {
			t.Errorf("the loss at %v is said to be at %v", dropped, at)
		}
	}},

	{"SchemaHidesNoLoss", func(t *testing.T, db database) {
		exec(t, db.admin, db.schema...)
		exec(t, db.admin, "DROP TABLE anylock_claim")
		exec(t, db.admin, db.schema...)
		refused(t, open(t, db.url), "a", anylock.ErrUnavailable, "quarantine")
	}},

	{"UpgradeCostsNoPause", func(t *testing.T, db database) {
		take(t, open(t, withParams(t, db.url, "quarantine", "off")), "a")
		exec(t, db.admin, deleteMarker, db.dropApply)
		c := open(t, db.newUser(t, db.grants...))
		refused(t, c, "b", anylock.ErrDenied, "routines", "Schema again")
		exec(t, db.admin, db.schema...)
		take(t, c, "b")
		refused(t, c, "a", anylock.ErrBusy)

		exec(t, db.admin, deleteMarker)
		refused(t, c, "c", anylock.ErrUnavailable, "quarantine") // with no more privileges than before
	}},

	{"LongestQuarantineCounts", func(t *testing.T, db database) {
		with := func(length string) backend.Backend {
			b := openBackend(t, withParams(t, db.url, "quarantine", length), nil)
			lastLoss(t, b)
			return b
		}
		lasts := func(b backend.Backend, want time.Duration) {
			t.Helper()
			if left := quarantined(t, b); left > want || left < want-generous {
				t.Errorf("the quarantine lasts %v, want %v", left, want)
			}
		}
		with("3h")
		with("2h")
		witness := with("1h")
		exec(t, db.admin, deleteMarker)
		lasts(with("1h"), 3*time.Hour)

		exec(t, db.admin, "DELETE FROM anylock_claim")
		lasts(with("1h"), time.Hour)
		lasts(witness, 3*time.Hour)

		with("3h")
		with("2h")
		exec(t, db.admin, deleteMarker, "UPDATE anylock_claim SET since = since - 10861e6 WHERE capacity = 10800e6") // unused for 3 h 61 s
		lasts(with("1h"), 2*time.Hour)
	}},

	{"MarkerIsNotLockedByGrants", func(t *testing.T, db database) {
		c, rival := open(t, db.url), open(t, db.url)
		must(t, c.Ping(t.Context()))
		tx, err := db.admin.BeginTx(t.Context(), nil)
		must(t, err)
		defer func() { _ = tx.Rollback() }()
		for _, id := range []string{"marker", "quarantine 15000000"} {
			result, err := tx.Exec("UPDATE anylock_claim SET since = since + 1 WHERE id = " + db.id(id))
			must(t, err)
			if n, _ := result.RowsAffected(); n != 1 {
				t.Fatalf("there is no row %q", id)
			}
		}
		handOff(t, c, rival)
	}},

	// The waiter's turn comes in the quarantine. It may have come before, and been forgotten.
	{"OldWaiterIsNeverAdmitted", func(t *testing.T, db database) {
		b, other := openBackend(t, db.url, nil), openBackend(t, db.url, nil)
		held := acquire(t, b, claim(1, backend.Exclusive, time.Hour))
		early := acquire(t, other, claim(2, backend.Exclusive, time.Hour))
		late := acquire(t, other, claim(3, backend.Exclusive, time.Hour))
		exec(t, db.admin, deleteMarker, "UPDATE anylock_claim SET expires = 0 WHERE turn = 0")
		eventually(t, "the holder is swept", func() bool {
			return count(t, db.admin, "SELECT count(*) FROM anylock_claim WHERE expires = 0") == 0
		})
		_, err := b.Release(t.Context(), held.Claim)
		must(t, err)
		if n := count(t, db.admin, "SELECT count(*) FROM anylock_claim WHERE turn = 0"); n != 0 {
			t.Errorf("%d were admitted", n)
		}
		isLost(t, other, early)

		exec(t, db.admin, endQuarantine)
		if next := acquire(t, b, claim(4, backend.Exclusive, time.Hour)); !next.Held {
			t.Error("a waiter from before the quarantine is in the way")
		}
		isLost(t, other, late)
	}},

	// A replica that lagged has holders that were released, and waiters that were admitted.
	{"ReclaimOverStaleRows", func(t *testing.T, db database) {
		b := openBackend(t, db.url, nil)
		for _, limit := range []int{backend.Exclusive, 2} {
			id := func(n int) backend.Claim {
				c := claim(10*limit+n, limit, time.Hour)
				c.Name = fmt.Sprint(limit)
				return c
			}
			for n := range limit {
				acquire(t, b, id(n))
			}
			admitted := acquire(t, b, id(limit))
			exec(t, db.admin, deleteMarker)
			admitted.Held, admitted.Token = true, time.Now().Add(time.Hour).UnixMicro() // from a clock that was ahead
			renews(t, b, admitted)

			var listed bool
			for e, err := range b.List(t.Context(), backend.Filter{Key: admitted.Key}) {
				must(t, err)
				listed = listed || e.Held && e.Token == admitted.Token
				_, err = b.Release(t.Context(), backend.Claim{Key: admitted.Key, ID: e.ID})
				must(t, err)
			}
			if !listed {
				t.Error("the holder is not listed as one")
			}
			exec(t, db.admin, endQuarantine)
			if next := acquire(t, b, id(9)); !next.Held || next.Token <= admitted.Token {
				t.Errorf("%+v came after the token %d", next, admitted.Token)
			}
		}
	}},

	// That is as long as its holder can go on trusting it, whatever its TTL.
	{"ReplacedIDStaysOutForAQuarantine", func(t *testing.T, db database) {
		b := openBackend(t, db.url, nil)
		held := acquire(t, b, claim(1, backend.Shared, time.Hour))
		must(t, b.(backend.Replacer).Replace(t.Context(), held.Key, held.ID, claim(2, 0, 0).ID))
		const lasting = "SELECT count(*) FROM anylock_claim WHERE turn < 0 AND queue <> 'marker' AND expires = since + 15000000"
		if count(t, db.admin, lasting) != 1 {
			t.Error("the tombstone does not last as long as the quarantine")
		}
		exec(t, db.admin, deleteMarker)
		isLost(t, b, held)
		if wasLive, err := b.Release(t.Context(), held.Claim); wasLive || err != nil {
			t.Errorf("Release gave %v, %v", wasLive, err)
		}
	}},
}

func renews(t *testing.T, b backend.Backend, held backend.Ticket) {
	t.Helper()
	if got, err := b.Renew(t.Context(), held); err != nil || !got.Held || got.Token != held.Token {
		t.Fatalf("renewing the token %d gave %+v, %v", held.Token, got, err)
	}
}

func isLost(t *testing.T, b backend.Backend, ticket backend.Ticket) {
	t.Helper()
	if got, err := b.Renew(t.Context(), ticket); !errors.Is(err, backend.ErrLost) {
		t.Errorf("Renew gave %+v, %v, want ErrLost", got, err)
	}
}

func lastLoss(t *testing.T, b backend.Backend) time.Time {
	t.Helper()
	at, err := b.(backend.Quarantiner).LastLoss(t.Context(), "anylock")
	must(t, err)
	return at
}

// quarantined returns how much longer the store's quarantine lasts.
func quarantined(t *testing.T, b backend.Backend) time.Duration {
	t.Helper()
	_, err := b.Mark(t.Context(), backend.Key{}, 0)
	quarantine, ok := errors.AsType[*backend.QuarantineError](err)
	if !ok {
		t.Fatalf("got %v, want a quarantine", err)
	}
	return quarantine.Left
}
