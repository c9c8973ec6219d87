package anylock

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/anylock/anylock/backend"
)

// The marks that belong to a namespace and not to a job.
const (
	// epochName's mark is the highest epoch that a client of the store has used.
	epochName = ""
	// movedName's mark is the epoch of the store that the namespace has moved to.
	movedName = "\x00anylock: moved"
)

func isJob(name string) bool { return name != epochName && name != movedName }

const (
	// epochTimeout bounds one run of verifyEpoch. After epochAgain, a caller starts another beside it.
	epochTimeout = 15 * time.Second
	epochAgain   = time.Second
)

// epochCheck is shared by every call that needs the epoch verified. It is no caller's own, or
// calls in a hurry would each begin one and none would see it end.
type epochCheck struct {
	lastRun time.Time // guarded by singleStore.mu
	done    chan struct{}
	err     error // of the first run to end; read after done
}

// checkEpoch verifies the epoch, unless that was done within ttl.
func (s *singleStore) checkEpoch(ctx context.Context, ttl time.Duration) error {
	if at := s.epochGoodAt.Load(); at != nil && time.Since(*at) < min(ttl, backend.DefaultTTL) {
		return nil
	}
	check := s.beginEpochCheck()
	select {
	case <-check.done:
		return check.err
	case <-ctx.Done():
	}
	// A backend that keeps dialling tells why only in the error of a call whose context has ended.
	if _, err := s.epochMark(ctx); errors.Is(err, ctx.Err()) {
		return err
	}
	return ctx.Err()
}

// beginEpochCheck returns the check that is under way, which may be new.
func (s *singleStore) beginEpochCheck() *epochCheck {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.epochCheck == nil {
		s.epochCheck = &epochCheck{done: make(chan struct{})}
	}
	check := s.epochCheck
	if time.Since(check.lastRun) >= epochAgain {
		check.lastRun = time.Now()
		go s.runEpochCheck(check)
	}
	return check
}

func (s *singleStore) runEpochCheck(check *epochCheck) {
	err := withTimeout(s.background, epochTimeout, s.verifyEpoch)
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.epochCheck == check {
		s.epochCheck, check.err = nil, err
		close(check.done)
	}
}

// verifyEpoch raises the namespace's epoch mark to the client's epoch. It fails if the
// namespace has moved on: resources that have seen a higher epoch would refuse every
// token of this client, and clients of another store would not be excluded.
func (s *singleStore) verifyEpoch(ctx context.Context) error {
	epoch, moved, err := s.namespaceMarks(ctx, s.epoch)
	switch {
	case backend.IgnoreQuarantine(err) != nil:
		return err
	case epoch > s.epoch:
		return fmt.Errorf("%w epoch %d: namespace %q has moved on to epoch=%d", ErrInvalid, s.epoch, s.namespace, epoch)
	case s.leftBehind(moved):
		return fmt.Errorf("%w store: namespace %q has moved to another store, with epoch=%d; use that store's URL", ErrInvalid, s.namespace, moved)
	case err == nil: // in a quarantine, the marks may yet be put back
		s.epochGoodAt.Store(new(time.Now()))
	}
	return nil
}

// namespaceMarks raises the epoch mark to n, and returns it and the mark of movedName.
func (s *singleStore) namespaceMarks(ctx context.Context, n int64) (epoch, moved int64, err error) {
	return both(backend.Mark{Name: epochName, Value: n}, backend.Mark{Name: movedName}, func(m backend.Mark) (int64, error) {
		return s.mark(ctx, m.Name, m.Value)
	})
}

// leftBehind reports whether the namespace has moved away. Moving back takes an
// epoch above the other store's.
func (s *singleStore) leftBehind(moved int64) bool { return moved > 0 && s.epoch <= moved }

// epochMark reads the epoch that the namespace's holders use.
func (s *singleStore) epochMark(ctx context.Context) (int64, error) { return s.mark(ctx, epochName, 0) }
