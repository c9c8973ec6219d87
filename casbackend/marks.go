package casbackend

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/anylock/anylock/backend"
)

func (a *adapter) Mark(ctx context.Context, k backend.Key, n int64) (int64, error) {
	start := time.Now()
	value, err := a.raise(ctx, Key{k, KindMark}, n)
	if err != nil || a.markers == nil {
		return value, err
	}
	m, err := a.markers.after(ctx, time.Now())
	if err == nil && start.Before(m.end) {
		err = m.quarantineError(max(time.Until(m.end), 0))
	}
	return value, err
}

// raise has no pause after a conflict, since each one means that the mark has risen.
func (a *adapter) raise(ctx context.Context, key Key, n int64) (int64, error) {
	for {
		value, version, err := a.readMark(ctx, key)
		if err != nil || value >= n {
			return value, err
		}
		_, err = a.store.Put(ctx, key, Write{Value: strconv.AppendInt(nil, n, 10), Version: version})
		if err == nil {
			return n, nil
		}
		if !errors.Is(err, ErrConflict) {
			return 0, err
		}
	}
}

func (a *adapter) Unmark(ctx context.Context, k backend.Key) error {
	key := Key{k, KindMark}
	for {
		stored, err := a.store.Get(ctx, key)
		if err != nil || stored.Version == "" {
			return err
		}
		if err := a.store.Delete(ctx, key, stored.Version); !errors.Is(err, ErrConflict) {
			return err
		}
	}
}

func (a *adapter) readMark(ctx context.Context, key Key) (value int64, version string, err error) {
	stored, err := a.store.Get(ctx, key)
	if err != nil || len(stored.Value) == 0 {
		return 0, stored.Version, err
	}
	if err := parseNumbers([]string{string(stored.Value)}, &value); err != nil {
		return 0, "", fmt.Errorf("%w mark of %q: %w", backend.ErrInvalid, key.Name, err)
	}
	return value, stored.Version, nil
}
