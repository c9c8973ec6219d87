package sqlstore

import (
	"context"
	"database/sql"
	"iter"
	"slices"
	"strings"
	"time"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/backend/queue"
)

// List reads a page of whole queues at a time, and keeps no query open while
// its caller works.
func (s *store) List(ctx context.Context, f backend.Filter) iter.Seq2[backend.Entry, error] {
	return func(yield func(backend.Entry, error) bool) {
		from, to := queueOf(f.Key), queueOf(f.Key)
		if f.Prefix {
			to = lastWithPrefix(from)
		}
		for from <= to {
			var entries []backend.Entry
			var last Bytes
			err := s.withSchema(ctx, func() (err error) {
				if err = s.checkFormat(ctx); err == nil {
					entries, last, err = s.listPage(ctx, from, to)
				}
				return err
			})
			if err != nil {
				yield(backend.Entry{}, err)
				return
			}
			for _, e := range entries {
				if !yield(e, nil) {
					return
				}
			}
			if last == "" {
				return
			}
			from = last + "\x00"
		}
	}
}

// lastWithPrefix returns a bound that no queue with the prefix exceeds.
func lastWithPrefix(prefix Bytes) Bytes {
	return prefix + Bytes(strings.Repeat("\xff", backend.MaxName))
}

// listPage returns the live claims of the first queues in a range, and the last
// queue that it saw.
func (s *store) listPage(ctx context.Context, from, to Bytes) (entries []backend.Entry, last Bytes, err error) {
	err = s.query(ctx, "list", func(rows *sql.Rows) error {
		var e backend.Entry
		var owner Bytes
		var capacity, since, expires int64
		var live bool
		if err := rows.Scan(&last, &e.ID, &owner, &e.Token, &capacity, &since, &expires, &e.Held, &live); err != nil || !live {
			return err
		}
		_, e.Name, _ = strings.Cut(string(last), ":")
		e.Owner, e.Since, e.Expires = string(owner), time.UnixMicro(since), time.UnixMicro(expires)
		if capacity != Unbounded {
			e.Limit = int(capacity)
		}
		entries = append(entries, e)
		return nil
	}, []byte(from), []byte(to))
	markHolders(entries)
	return entries, last, err
}

// markHolders adds the waiters that hold by the rule. Their stored turn lags until
// somebody notices that a holder has expired.
func markHolders(entries []backend.Entry) {
	for len(entries) > 0 {
		end := slices.IndexFunc(entries, func(e backend.Entry) bool { return e.Name != entries[0].Name })
		if end < 0 {
			end = len(entries)
		}
		queue.MarkHolders(entries[:end])
		entries = entries[end:]
	}
}
