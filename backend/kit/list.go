package kit

import (
	"iter"
	"slices"
)

// Pages makes an iterator for List or Marks. list passes each page that it reads to
// emit, and must return once emit reports false. Its error is yielded last.
func Pages[T any](list func(emit func(page []T) (more bool)) error) iter.Seq2[T, error] {
	return func(yield func(T, error) bool) {
		err := list(func(page []T) bool {
			return !slices.ContainsFunc(page, func(item T) bool { return !yield(item, nil) })
		})
		if err != nil {
			yield(*new(T), err)
		}
	}
}

// ReadEach is Pages for a store that lists its keys, and then reads each by itself.
// Up to overlap reads run at once, and their results keep the order of the keys.
func ReadEach[K, T any](overlap int, list func() ([]K, error), read func(K) ([]T, error)) iter.Seq2[T, error] {
	return Pages(func(emit func([]T) bool) error {
		keys, err := list()
		if err != nil {
			return err
		}
		for chunk := range slices.Chunk(keys, overlap) {
			found := make([][]T, len(chunk))
			err := Each(len(chunk), func(i int) (err error) {
				found[i], err = read(chunk[i])
				return err
			})
			if err != nil || !emit(slices.Concat(found...)) {
				return err
			}
		}
		return nil
	})
}
