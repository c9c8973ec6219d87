package fence_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/fence"
)

func ExampleGuard() {
	var guard fence.Guard
	var price int
	set := func(token anylock.Token, to int) error {
		return guard.Do(context.Background(), "price", token, func() error {
			price = to
			return nil
		})
	}

	fmt.Println(set(33, 10)) // a holder, which is then paused
	fmt.Println(set(34, 20)) // its successor
	fmt.Println(set(33, 11)) // the first, resumed
	fmt.Println(price)
	// Output:
	// <nil>
	// <nil>
	// fence "price": stale token 33: the resource has seen 34
	// 20
}

func nothing() error { return nil }

func want(t *testing.T, got, kind error) {
	t.Helper()
	if !errors.Is(got, kind) {
		t.Errorf("got the error %v, want %v", got, kind)
	}
}

// start calls Do on the resource "r", and returns once the call is blocked or over.
func start(ctx context.Context, g *fence.Guard, token anylock.Token, fn func() error) <-chan error {
	result := make(chan error, 1)
	go func() { result <- g.Do(ctx, "r", token, fn) }()
	synctest.Wait()
	return result
}

func TestSuccessorWaitsForRunningCallAndRefusesQueuedOne(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var g fence.Guard
		resume := make(chan error)
		running := start(t.Context(), &g, 1, func() error { return <-resume })
		queued := start(t.Context(), &g, 1, nothing)
		successor := start(t.Context(), &g, 2, nothing)
		if len(successor) > 0 {
			t.Error("the successor overlapped a stale function")
		}
		want(t, g.Do(t.Context(), "r", 1, nothing), fence.ErrStale)
		want(t, g.Do(t.Context(), "other", 1, nothing), nil)

		close(resume)
		want(t, <-running, nil)
		want(t, <-queued, fence.ErrStale)
		want(t, <-successor, nil)
	})
}

func TestContextEndsTheWait(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var g fence.Guard
		resume := make(chan error)
		defer close(resume)
		start(t.Context(), &g, 1, func() error { return <-resume })
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		want(t, g.Do(ctx, "r", 2, nothing), context.DeadlineExceeded)
	})
}

func TestPanicFreesTheResource(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var g fence.Guard
		func() {
			defer func() { _ = recover() }()
			_ = g.Do(t.Context(), "r", 2, func() error { panic("broken") })
		}()
		want(t, g.Do(t.Context(), "r", 1, nothing), fence.ErrStale)
		want(t, g.Do(t.Context(), "r", 2, nothing), nil)
	})
}

func TestFullGuardRefusesNewResourcesUntilOneIsForgotten(t *testing.T) {
	g := fence.Guard{MaxResources: 1}
	want(t, g.Do(t.Context(), "a", 2, nothing), nil)
	want(t, g.Do(t.Context(), "b", 2, nothing), anylock.ErrInvalid)
	want(t, g.Do(t.Context(), "a", 1, nothing), fence.ErrStale)
	g.Forget("a")
	want(t, g.Do(t.Context(), "b", 2, func() error { g.Forget("b"); return nil }), nil)
	want(t, g.Do(t.Context(), "a", 1, nothing), nil)
}

func TestForgetNeitherAllowsOverlapNorDropsALaterFence(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var g fence.Guard
		resume := make(chan error)
		start(t.Context(), &g, 1, func() error { return <-resume })
		g.Forget("r")
		successor := start(t.Context(), &g, 2, nothing)
		if len(successor) > 0 {
			t.Error("the successor overlapped a stale function")
		}
		close(resume)
		want(t, <-successor, nil)
		want(t, g.Do(t.Context(), "r", 1, nothing), fence.ErrStale)
	})
}

func TestBadInput(t *testing.T) {
	var g fence.Guard
	want(t, g.Do(t.Context(), "", 1, nothing), anylock.ErrInvalid)
	want(t, g.Do(t.Context(), strings.Repeat("x", 513), 1, nothing), anylock.ErrInvalid)
	want(t, g.Do(t.Context(), "r", 0, nothing), anylock.ErrInvalid)
}
