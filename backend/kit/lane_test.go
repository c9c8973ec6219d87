package kit

import (
	"context"
	"errors"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/anylock/anylock/backend"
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

func TestOnlyARequestThatNeverLeftIsNotSent(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		e := newEcho(t)
		ctx, leave := context.WithCancel(t.Context())
		flying, queued := e.start(ctx, "hang"), e.start(ctx, "queued")
		leave()
		if err := <-flying; errors.Is(err, ErrNotSent) {
			t.Errorf("a request that was in flight got %v", err)
		}
		if err := <-queued; !errors.Is(NoClaim(err), backend.ErrNoClaim) || !errors.Is(err, context.Canceled) {
			t.Errorf("a request that was queued got %v", err)
		}
	})
}

func TestRequestsStayQueuedUntilReady(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		e, ready := newEcho(t), make(chan error)
		e.config.Ready = func(ctx context.Context) (context.Context, error) { return ctx, <-ready }
		refused, down := e.start(t.Context(), "refused"), errors.New("down")
		ready <- down
		if err := <-refused; !errors.Is(err, down) || !errors.Is(err, ErrNotSent) {
			t.Errorf("with no connection, a request got %v", err)
		}

		ctx, leave := context.WithCancel(t.Context())
		left, kept := e.start(ctx, "left"), e.start(t.Context(), "kept")
		leave()
		err := <-left
		close(ready)
		if <-kept != nil || !errors.Is(err, ErrNotSent) || !slices.EqualFunc(e.batches, [][]string{{"kept"}}, slices.Equal) {
			t.Errorf("the batches were %v, and the caller that left got %v", e.batches, err)
		}
	})
}

func TestDepthKeepsALongLinkBusy(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const trip = 50 * time.Millisecond
		lane := NewLane(LaneConfig[int, int]{Max: 10, Depth: 5, Send: func(_ context.Context, reqs []int) ([]int, error) {
			time.Sleep(trip)
			return reqs, nil
		}})
		defer lane.Close()
		start := time.Now()
		var calls sync.WaitGroup
		for i := range 500 {
			calls.Go(func() { _, _ = lane.Do(t.Context(), i) })
		}
		calls.Wait()
		if trips := time.Since(start) / trip; trips < 10 || trips > 11 {
			t.Errorf("50 batches, five at a time, took %d round trips", trips)
		}
	})
}
