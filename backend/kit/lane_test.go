package kit

import (
	"context"
	"errors"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"
)

// echo is a lane whose batches take a millisecond, or hang if they hold "hang".
type echo struct {
	*Lane[string, string]
	mu      sync.Mutex
	batches [][]string
	ended   int // hung batches whose context ended
}

func newEcho(t *testing.T) *echo {
	e := &echo{}
	e.Lane = NewLane(LaneConfig[string, string]{
		Max: 4,
		Send: func(ctx context.Context, reqs []string) ([]string, error) {
			e.mu.Lock()
			e.batches = append(e.batches, reqs)
			e.mu.Unlock()
			if !slices.Contains(reqs, "hang") {
				time.Sleep(time.Millisecond)
				return reqs, nil
			}
			<-ctx.Done()
			e.mu.Lock()
			defer e.mu.Unlock()
			e.ended++
			return nil, ctx.Err()
		},
	})
	t.Cleanup(e.Close)
	return e
}

// start queues a request, and returns where its error will be.
func (e *echo) start(ctx context.Context, req string) <-chan error {
	result := make(chan error, 1)
	go func() {
		res, err := e.Do(ctx, req)
		if err == nil && res != req {
			err = errors.New(req + " got the answer to " + res)
		}
		result <- err
	}()
	synctest.Wait()
	return result
}

func TestQueuedRequestsLeaveTogetherAndInOrder(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		e := newEcho(t)
		var results []<-chan error
		for _, req := range []string{"a", "b", "c", "d", "e", "f"} {
			results = append(results, e.start(t.Context(), req))
		}
		ctx, leave := context.WithCancel(t.Context())
		left := e.start(ctx, "g")
		leave()
		if err := <-left; !errors.Is(err, context.Canceled) {
			t.Errorf("the caller that left got %v", err)
		}
		for _, result := range results {
			if err := <-result; err != nil {
				t.Error(err)
			}
		}
		want := [][]string{{"a"}, {"b", "c", "d", "e"}, {"f"}}
		if !slices.EqualFunc(e.batches, want, slices.Equal) {
			t.Errorf("the batches were %v, want %v", e.batches, want)
		}
	})
}

func TestStalledBatchIsOvertakenAndThenCancelled(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		e := newEcho(t)
		ctx, leave := context.WithCancel(t.Context())
		e.start(ctx, "hang")
		start := time.Now()
		if err := <-e.start(t.Context(), "next"); err != nil || time.Since(start) > 2*defaultStall {
			t.Errorf("the next request gave %v after %v", err, time.Since(start))
		}
		leave()
		synctest.Wait()
		if e.ended != 1 {
			t.Error("the batch goes on with nobody waiting for it")
		}
	})
}

func TestCloseFailsEveryRequest(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		e := newEcho(t)
		flying, queued := e.start(t.Context(), "hang"), e.start(t.Context(), "queued")
		e.Close()
		if <-flying == nil || !errors.Is(<-queued, ErrClosed) || !errors.Is(<-e.start(t.Context(), "late"), ErrClosed) {
			t.Error("a request outlived Close")
		}
	})
}
