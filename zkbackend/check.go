package zkbackend

import (
	"context"

	"github.com/go-zookeeper/zk"

	"github.com/anylock/anylock/backend"
)

func (s *store) Check(ctx context.Context) ([]backend.Warning, error) {
	if err := s.barrier(ctx, s.namespacePath("")); unless(err, zk.ErrNoAuth) != nil {
		return nil, err
	}
	return s.session.warnings(), nil
}
