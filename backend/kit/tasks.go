package kit

import (
	"context"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
)

// Tasks are a backend's goroutines: those that sweep, watch and keep connections.
type Tasks struct {
	ctx     context.Context
	cancel  context.CancelFunc
	mu      sync.Mutex // orders Go and Cancel, so that no task starts during Stop's wait
	running sync.WaitGroup
}

// NewTasks returns a group with no task.
func NewTasks() *Tasks {
	ctx, cancel := context.WithCancel(context.Background())
	return &Tasks{ctx: ctx, cancel: cancel}
}

// Context ends at Cancel or Stop. A task must then return.
func (t *Tasks) Context() context.Context { return t.ctx }

// Go starts task, unless the context has ended.
func (t *Tasks) Go(task func()) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.ctx.Err() == nil {
		t.running.Go(task)
	}
}

// Every calls sweep again and again, each time after a pause.
func (t *Tasks) Every(pause time.Duration, sweep func(ctx context.Context)) {
	t.Go(func() {
		for Sleep(t.ctx, pause) {
			sweep(t.ctx)
		}
	})
}

// Cancel ends the context, and does not wait.
func (t *Tasks) Cancel() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.cancel()
}

// Stop ends the context, and waits for the tasks.
func (t *Tasks) Stop() {
	t.Cancel()
	t.running.Wait()
}

// Sleep waits for d and reports whether ctx is still live.
func Sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}

// Each calls f for every index below n, and returns the first error. Up to 128 calls
// overlap, since drivers pipeline only those that are made at once.
func Each(n int, f func(i int) error) error {
	if n == 1 {
		return f(0)
	}
	var calls errgroup.Group
	calls.SetLimit(128)
	for i := range n {
		calls.Go(func() error { return f(i) })
	}
	return calls.Wait()
}
