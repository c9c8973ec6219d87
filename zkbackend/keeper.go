package zkbackend

import (
	"context"
	"fmt"

	"github.com/go-zookeeper/zk"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/backend/kit"
)

// keeperNode is built into ClickHouse Keeper, so no transaction has created it there.
const keeperNode = "/keeper/api_version"

// Keeper hangs up on a request that it does not know, such as the creation of a container. The
// versions that know that one still lack what the proof of a session rests on: see clock.
var errKeeper = fmt.Errorf("%w: the server is ClickHouse Keeper, which is not supported: it speaks ZooKeeper's protocol, but keeps sessions in its own way; use Apache ZooKeeper", backend.ErrInvalid)

// identify finds out, once, whether the server is ZooKeeper.
func (s *session) identify() {
	for ctx := s.tasks.Context(); ctx.Err() == nil; kit.Sleep(ctx, maxRedial) {
		r, err := s.get(ctx, keeperNode)
		if unless(err, zk.ErrNoNode, zk.ErrNoAuth) == nil {
			s.isKeeper = err == nil && r.stat.Czxid == 0
			close(s.identified)
			return
		}
	}
}

// supported waits for identify, and returns an error unless the server is ZooKeeper.
func (s *session) supported(ctx context.Context) error {
	select {
	case <-s.identified:
	case <-ctx.Done():
		return s.explain(ctx.Err())
	case <-s.tasks.Context().Done():
		return kit.ErrClosed
	}
	if s.isKeeper {
		return errKeeper
	}
	return nil
}
