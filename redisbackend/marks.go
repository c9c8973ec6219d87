package redisbackend

import (
	"context"
	"iter"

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
	names := func() ([]string, error) { return sortedNames(scan(ctx, prefix, markedName)) }
	return kit.ReadEach(maxCall, names, func(name string) ([]backend.Mark, error) {
		value, err := b.Mark(ctx, backend.Key{Namespace: prefix.Namespace, Name: name}, 0)
		if value == 0 {
			return nil, backend.IgnoreQuarantine(err)
		}
		return []backend.Mark{{Name: name, Value: value}}, backend.IgnoreQuarantine(err)
	})
}
