package sqlstore

import (
	"context"
	"database/sql"
	"iter"
	"strings"

	"github.com/anylock/anylock/backend"
)

// Marks reads a page at a time, and keeps no query open while its caller works.
func (s *store) Marks(ctx context.Context, prefix backend.Key) iter.Seq2[backend.Mark, error] {
	return func(yield func(backend.Mark, error) bool) {
		from, to := queueOf(prefix), lastWithPrefix(queueOf(prefix))
		for {
			var marks []backend.Mark
			err := s.withSchema(ctx, func() (err error) {
				marks, err = s.marksPage(ctx, from, to)
				return err
			})
			if err != nil {
				yield(backend.Mark{}, err)
				return
			}
			for _, m := range marks {
				if m.Name != "" && !yield(m, nil) {
					return
				}
			}
			if len(marks) < page {
				return
			}
			from = queueOf(backend.Key{Namespace: prefix.Namespace, Name: marks[page-1].Name + "\x00"})
		}
	}
}

// marksPage returns the first marks in a range of queues.
func (s *store) marksPage(ctx context.Context, from, to Bytes) (marks []backend.Mark, err error) {
	if err := s.checkFormat(ctx); err != nil {
		return nil, err
	}
	err = s.query(ctx, "marks", func(rows *sql.Rows) error {
		var m backend.Mark
		var queue Bytes
		if err := rows.Scan(&queue, &m.Value); err != nil {
			return err
		}
		_, m.Name, _ = strings.Cut(string(queue), ":")
		marks = append(marks, m)
		return nil
	}, []byte(from), []byte(to))
	return marks, err
}
