package sqlite_test

import (
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/sqlbackend/sqlite"
)

func TestMarksSpanPages(t *testing.T) {
	db := openDB(t, tempFile(t))
	_, err := db.Exec(sqlite.Schema() + `
		WITH RECURSIVE numbers (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < 1500)
		INSERT INTO anylock_mark SELECT CAST('a:' || n AS BLOB), n FROM numbers;
		INSERT INTO anylock_mark VALUES (CAST('a:' AS BLOB), 7), (CAST('ab:1' AS BLOB), 7)`)
	if err != nil {
		t.Fatal(err)
	}
	b := sqlite.New(db)
	defer b.Close()
	var sum int64
	for m, err := range b.(backend.MarkLister).Marks(t.Context(), backend.Key{Namespace: "a"}) {
		if err != nil {
			t.Fatal(err)
		}
		sum += m.Value
	}
	if want := int64(1500 * 1501 / 2); sum != want {
		t.Errorf("the marks add up to %d, want %d", sum, want)
	}
}

// A Release of the new ID can come first, and leave a tombstone in the way.
func TestReplaceWithReleasedID(t *testing.T) {
	b := sqlite.New(openDB(t, tempFile(t)))
	defer b.Close()
	key := backend.Key{Name: "a"}
	old := backend.Claim{Key: key, ID: strings.Repeat("1", 32), Limit: backend.Exclusive, TTL: time.Hour}
	replaced := backend.Claim{Key: key, ID: strings.Repeat("2", 32)}
	ticket, err := b.Acquire(t.Context(), old)
	if err != nil {
		t.Fatal(err)
	}
	_, err = b.Release(t.Context(), replaced)
	if err := errors.Join(err, b.(backend.Replacer).Replace(t.Context(), key, old.ID, replaced.ID)); err != nil {
		t.Fatal(err)
	}
	if _, err := b.Renew(t.Context(), ticket); !errors.Is(err, backend.ErrLost) {
		t.Errorf("Renew gave %v, want ErrLost", err)
	}
	if wasLive, err := b.Release(t.Context(), replaced); !wasLive || err != nil {
		t.Errorf("Release of the new ID gave %v, %v", wasLive, err)
	}
}
