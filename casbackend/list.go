package casbackend

import (
	"context"
	"iter"
	"time"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/backend/kit"
)

func (a *adapter) List(ctx context.Context, f backend.Filter) iter.Seq2[backend.Entry, error] {
	keys := func() ([]Key, error) {
		if f.Prefix {
			return allKeys(ctx, a.store, Key{f.Key, KindQueue})
		}
		return []Key{{f.Key, KindQueue}}, nil
	}
	return kit.ReadEach(32, keys, func(key Key) ([]backend.Entry, error) {
		r, err := a.read(ctx, key, nil)
		if err != nil {
			return nil, err
		}
		r.queue.Expire(time.Now())
		return r.entries(), nil
	})
}

func (a *adapter) Marks(ctx context.Context, prefix backend.Key) iter.Seq2[backend.Mark, error] {
	keys := func() ([]Key, error) { return allKeys(ctx, a.store, Key{prefix, KindMark}) }
	return kit.ReadEach(32, keys, func(key Key) ([]backend.Mark, error) {
		value, _, err := a.readMark(ctx, key)
		if err != nil || value == 0 || key.Name == "" {
			return nil, err
		}
		return []backend.Mark{{Name: key.Name, Value: value}}, nil
	})
}

func allKeys(ctx context.Context, store Store, prefix Key) (keys []Key, _ error) {
	for key, err := range store.Keys(ctx, prefix) {
		if err != nil {
			return keys, err
		}
		keys = append(keys, key)
	}
	return keys, nil
}
