// Package task has the two ways in which adapters wait: for a time, and for many calls.
package task

import (
	"context"
	"sync"
	"time"
)

// width is the most calls that Each has under way.
const width = 128

// Sleep waits for d and reports whether ctx is still live.
func Sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}

// Each calls f for every index below n, and returns the first error. The calls
// overlap, since drivers pipeline only those that are made at once.
func Each(n int, f func(i int) error) error {
	if n == 1 {
		return f(0)
	}
	var calls sync.WaitGroup
	var first sync.Once
	var failure error
	slots := make(chan struct{}, width)
	for i := range n {
		slots <- struct{}{}
		calls.Go(func() {
			if err := f(i); err != nil {
				first.Do(func() { failure = err })
			}
			<-slots
		})
	}
	calls.Wait()
	return failure
}
