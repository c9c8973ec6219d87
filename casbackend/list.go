package casbackend

import (
	"context"
	"iter"
	"time"

	"github.com/anylock/anylock/backend"
)

func (a *adapter) List(ctx context.Context, f backend.Filter) iter.Seq2[backend.Entry, error] {
	keys := func(yield func(Key, error) bool) { yield(Key{f.Key, Queue}, nil) }
	if f.Prefix {
		keys = a.store.Keys(ctx, Key{f.Key, Queue})
	}
	return readEach(keys, func(key Key) ([]backend.Entry, error) {
		r, err := a.read(ctx, key)
		if err != nil {
			return nil, err
		}
		r.queue.Expire(time.Now())
		return r.queue.Entries(), nil
	})
}

func (a *adapter) Marks(ctx context.Context, prefix backend.Key) iter.Seq2[backend.Mark, error] {
	return readEach(a.store.Keys(ctx, Key{prefix, Mark}), func(key Key) ([]backend.Mark, error) {
		value, _, err := a.readMark(ctx, key)
		if err != nil || value == 0 || key.Name == "" {
			return nil, err
		}
		return []backend.Mark{{Name: key.Name, Value: value}}, nil
	})
}

// readEach yields what read finds under each key, up to the first error.
func readEach[T any](keys iter.Seq2[Key, error], read func(Key) ([]T, error)) iter.Seq2[T, error] {
	return func(yield func(T, error) bool) {
		for key, err := range keys {
			var found []T
			if err == nil {
				found, err = read(key)
			}
			if err != nil {
				yield(*new(T), err)
				return
			}
			for _, item := range found {
				if !yield(item, nil) {
					return
				}
			}
		}
	}
}
