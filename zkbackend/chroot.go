package zkbackend

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/go-zookeeper/zk"

	"github.com/anylock/anylock/backend"
)

// barrier returns once the server in use has every write that came before it. It fails if
// this is not the store that was meant: one without the chroot, or one that has gone back.
func (s *store) barrier(ctx context.Context, path string) error {
	return s.afterBarrier(ctx, s.session.check(ctx, path, anyVersion))
}

// readBarrier is barrier for a read that need only see the writes that have been answered. The
// barrier is itself logged as a write, and a standalone server can do without.
func (s *store) readBarrier(ctx context.Context, path string) error {
	if !s.session.standalone() {
		return s.barrier(ctx, path)
	}
	_, err := s.session.get(ctx, path)
	if !s.session.standalone() { // The socket has changed.
		return s.barrier(ctx, path)
	}
	return s.afterBarrier(ctx, err)
}

func (s *store) afterBarrier(ctx context.Context, err error) error {
	if errors.Is(err, zk.ErrNoNode) {
		err = s.findChroot(ctx)
	}
	if err == nil {
		err = s.session.supported(ctx)
	}
	return cmp.Or(s.rollback.Err(), err)
}

// findChroot is for after a write, which makes its read as good as one.
func (s *store) findChroot(ctx context.Context) error {
	if s.root == "" {
		return nil
	}
	_, err := s.session.get(ctx, s.root)
	if errors.Is(err, zk.ErrNoNode) {
		return s.noChroot()
	}
	return unless(err, zk.ErrNoAuth)
}

// noChroot is an error because a misspelt chroot, once made, would be a second store.
func (s *store) noChroot() error {
	return fmt.Errorf("%w URL: the chroot %q does not exist; check its spelling, or create it and any missing parent in zkCli.sh: create %s", backend.ErrInvalid, s.root, s.root)
}
