package sqlstore

import (
	"context"
	"database/sql"
	"encoding/hex"
	"iter"
	"slices"
	"strings"
	"time"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/backend/kit"
	"github.com/anylock/anylock/backend/queue"
)

// List reads a page of whole queues at a time, and keeps no query open while
// its caller works.
func (s *store) List(ctx context.Context, f backend.Filter) iter.Seq2[backend.Entry, error] {
	return kit.Pages(func(emit func([]backend.Entry) bool) error {
		from, to := queueOf(f.Key), queueOf(f.Key)
		if f.Prefix {
			to = lastWithPrefix(from)
		}
		for from <= to {
			entries, last, err := s.listPage(ctx, from, to)
			if err != nil || !emit(entries) || last == "" {
				return err
			}
			from = last + "\x00"
		}
		return nil
	})
}

// Marks reads a page at a time, and keeps no query open while its caller works.
func (s *store) Marks(ctx context.Context, prefix backend.Key) iter.Seq2[backend.Mark, error] {
	scan := func(rows *sql.Rows) (m backend.Mark, err error) {
		var stored Bytes
		err = rows.Scan(&stored, &m.Value)
		_, m.Name, _ = strings.Cut(string(stored), ":")
		return m, err
	}
	return kit.Pages(func(emit func([]backend.Mark) bool) error {
		from, to := queueOf(prefix), lastWithPrefix(queueOf(prefix))
		if prefix.Name == "" {
			from += "\x00" // past the epoch
		}
		for {
			marks, err := readRange(ctx, s, "marks", from, to, scan)
			if err != nil || !emit(marks) || len(marks) < page {
				return err
			}
			from = queueOf(backend.Key{Namespace: prefix.Namespace, Name: marks[page-1].Name + "\x00"})
		}
	})
}

// readRange returns the rows of a named statement for a range of queues. The bounds go in hex, as
// every name does, so that no session's character set can change them or their query.
func readRange[Row any](ctx context.Context, s *store, name string, from, to Bytes, scan func(*sql.Rows) (Row, error)) (all []Row, err error) {
	err = s.withSchema(ctx, kit.PriorityNormal, func(ctx context.Context, c *Conn) error {
		if err := s.checkFormat(ctx, c); err != nil {
			return err
		}
		all = nil
		return s.query(ctx, c, name, func(rows *sql.Rows) error {
			row, err := scan(rows)
			all = append(all, row)
			return err
		}, hex.EncodeToString([]byte(from)), hex.EncodeToString([]byte(to)))
	})
	return all, err
}

// lastWithPrefix returns a bound that no queue with the prefix exceeds.
func lastWithPrefix(prefix Bytes) Bytes {
	return prefix + Bytes(strings.Repeat("\xff", backend.MaxName))
}

// listPage returns the live claims of the first queues in a range, and the last
// queue that it saw.
func (s *store) listPage(ctx context.Context, from, to Bytes) (entries []backend.Entry, last Bytes, err error) {
	entries, err = readRange(ctx, s, "list", from, to, func(rows *sql.Rows) (e backend.Entry, err error) {
		var owner Bytes
		var capacity, since, expires int64
		var live bool
		if err := rows.Scan(&last, &e.ID, &owner, &e.Token, &capacity, &since, &expires, &e.Held, &live); err != nil || !live {
			return backend.Entry{}, err
		}
		_, e.Name, _ = strings.Cut(string(last), ":")
		e.Owner, e.Expires = string(owner), time.UnixMicro(expires)
		// A ticket is the time of arrival, unless the clock has stepped back. since changes on admission.
		e.Since, e.Granted = time.UnixMicro(min(e.Token, since)), time.UnixMicro(since)
		if !e.Held {
			e.Granted = time.Now() // in case markHolders finds that it holds
		}
		if capacity != Unbounded {
			e.Limit = int(capacity)
		}
		return e, nil
	})
	entries = slices.DeleteFunc(entries, func(e backend.Entry) bool { return e.ID == "" })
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
