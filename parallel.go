package anylock

import (
	"errors"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/anylock/anylock/backend"
)

// maxParallel is how many requests the client's background work has under way.
const maxParallel = 128

// inParallel calls f for every index below n, up to limit at a time, and returns their errors.
// A panic, as of a user's hook, comes up in the caller once the other calls have returned.
func inParallel(n, limit int, f func(i int) error) []error {
	if n == 1 {
		return []error{f(0)}
	}
	errs := make([]error, n)
	slots := make(chan struct{}, limit)
	var calls sync.WaitGroup
	var panicked atomic.Pointer[any]
	for i := range n {
		slots <- struct{}{}
		calls.Go(func() {
			defer func() {
				if p := recover(); p != nil {
					panicked.Store(new(p))
				}
				<-slots
			}()
			errs[i] = f(i)
		})
	}
	calls.Wait()
	if p := panicked.Load(); p != nil {
		panic(*p)
	}
	return errs
}

// both calls f for x and y at once, so that one that hangs does not keep a request from
// the other. Of two errors it returns the more severe.
func both[In, Out any](x, y In, f func(In) (Out, error)) (Out, Out, error) {
	in, out := [2]In{x, y}, [2]Out{}
	errs := inParallel(2, 2, func(i int) (err error) {
		out[i], err = f(in[i])
		return err
	})
	return out[0], out[1], slices.MaxFunc(errs, func(a, b error) int { return severity(a) - severity(b) })
}

// severity ranks errors by how much a caller needs to hear of them.
func severity(err error) int {
	switch {
	case err == nil:
		return 0
	case backend.IsQuarantine(err): // some callers can go on despite it
		return 1
	case errors.Is(classify(err), ErrUnavailable):
		return 2
	case errors.Is(err, ErrLost):
		return 4
	default:
		return 3
	}
}
