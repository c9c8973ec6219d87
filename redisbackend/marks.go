package redisbackend

import (
	"context"
	"iter"
	"slices"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/backend/kit"
)

func readEpoch(namespace string) *request {
	return &request{op: opMark, claim: backend.Claim{Key: backend.Key{Namespace: namespace}}}
}

func (s *store) Mark(ctx context.Context, k backend.Key, n int64) (int64, error) {
	r := s.do(ctx, &request{op: opMark, claim: backend.Claim{Key: k}, number: n})
	if r.status == statusQuarantined {
		return r.number, r.quarantineError()
	}
	return r.number, r.err
}

func (s *store) Unmark(ctx context.Context, k backend.Key) error {
	return s.do(ctx, &request{op: opUnmark, claim: backend.Claim{Key: k}}).err
}

func (s *store) Marks(ctx context.Context, prefix backend.Key) iter.Seq2[backend.Mark, error] {
	return listMarks(ctx, s, prefix, s.scan)
}

// listMarks yields the mark of each name that scan finds.
func listMarks(ctx context.Context, b backend.Backend, prefix backend.Key, scan scanner) iter.Seq2[backend.Mark, error] {
	return func(yield func(backend.Mark, error) bool) {
		names, err := scan(ctx, prefix, markedName)
		if err != nil {
			yield(backend.Mark{}, err)
			return
		}
		slices.Sort(names)
		for chunk := range slices.Chunk(slices.Compact(names), maxBatch) {
			values := make([]int64, len(chunk))
			err := kit.Each(len(chunk), func(i int) (err error) {
				values[i], err = b.Mark(ctx, backend.Key{Namespace: prefix.Namespace, Name: chunk[i]}, 0)
				return backend.DespiteQuarantine(err)
			})
			if err != nil {
				yield(backend.Mark{}, err)
				return
			}
			for i, name := range chunk {
				if values[i] > 0 && !yield(backend.Mark{Name: name, Value: values[i]}, nil) {
					return
				}
			}
		}
	}
}
