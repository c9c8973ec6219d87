package ordered_test

import (
	"context"
	"math/rand/v2"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/backend/kit"
	"github.com/anylock/anylock/internal/ordered"
)

func positions(n, limit int) (all []ordered.Position) {
	for i := range n {
		all = append(all, ordered.Position{Order: int64(10 + i), Key: strconv.Itoa(i), ID: "id" + strconv.Itoa(i), Limit: limit})
	}
	return all
}

func viewOf(t *testing.T, wakeups *kit.Wakeups, all []ordered.Position) *ordered.View {
	t.Helper()
	v := ordered.NewView(func(context.Context) ([]ordered.Position, error) { return slices.Clone(all), nil }, wakeups)
	if err := v.Refresh(t.Context()); err != nil {
		t.Fatal(err)
	}
	return v
}

// A deletion can be heard of after a listing has shown the key's next use.
func TestLateNewsSparesAKeyThatIsBack(t *testing.T) {
	all := positions(2, backend.Exclusive)
	v := viewOf(t, new(kit.Wakeups), all)
	v.Remove(ordered.Position{Key: all[0].Key, Order: all[0].Order - 2})
	if v.Len() != 2 {
		t.Fatal("an earlier deletion removed a key that was created later")
	}
	v.Remove(all[0])
	if holds, _ := v.Holds(all[1]); !holds || v.Len() != 1 {
		t.Fatalf("the waiter does not hold, in a queue of %d", v.Len())
	}
}

func TestRemoveWakesOnlyTheAdmitted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var wakeups kit.Wakeups
		all := positions(4, 2)
		v := viewOf(t, &wakeups, all)
		for _, p := range all[1:] {
			wakeups.Add(p.ID)
		}
		v.Remove(all[0])
		for i, want := range map[int]bool{1: false, 2: true, 3: false} {
			ctx, cancel := context.WithTimeout(t.Context(), time.Second)
			wakeups.Wait(ctx, all[i].ID)
			if woken := ctx.Err() == nil; woken != want {
				t.Errorf("claim %d: woken is %v", i, woken)
			}
			cancel()
		}
	})
}

func TestRefreshesShareAListingAndKeepRemovals(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		all, listings := positions(2, backend.Exclusive), 0
		v := ordered.NewView(func(context.Context) ([]ordered.Position, error) {
			listings++
			time.Sleep(time.Second)
			return slices.Clone(all), nil
		}, new(kit.Wakeups))
		var callers sync.WaitGroup
		for range 10 {
			callers.Go(func() { _ = v.Refresh(t.Context()) })
			synctest.Wait()
		}
		time.Sleep(1500 * time.Millisecond)
		v.Remove(all[0])
		callers.Wait()
		if listings != 2 {
			t.Errorf("one caller and nine who came during its listing made %d", listings)
		}
		if holds, _ := v.Holds(all[1]); !holds {
			t.Error("a listing brought back a claim that left while it was under way")
		}
	})
}

func TestSample(t *testing.T) {
	for _, c := range []struct {
		name                string
		length, limit, read int
		refreshIfAllThere   bool
		refreshIfAllGone    bool
	}{
		{"a holder", 1, 1, 0, false, false},
		{"a short queue", 5, 1, 4, false, false},
		{"a long queue", 100, 1, 1, false, true},
		{"many blockers", 100, 50, 0, true, true},
	} {
		all := positions(c.length, c.limit)
		v := viewOf(t, new(kit.Wakeups), all)
		sample := v.Sample(all[c.length-1])
		there, gone := v.Check(sample, func(int) bool { return true }), v.Check(sample, func(int) bool { return false })
		if len(sample.Positions) != c.read || there != c.refreshIfAllThere || gone != c.refreshIfAllGone || v.Len() != c.length-c.read {
			t.Errorf("%s: read %d, asked for a refresh %v and %v, and kept %d", c.name, len(sample.Positions), there, gone, v.Len())
		}
	}
}

func TestListingOutlivesTheCallerThatBeganIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var listings atomic.Int32
		v := ordered.NewView(func(ctx context.Context) ([]ordered.Position, error) {
			listings.Add(1)
			kit.Sleep(ctx, time.Second)
			return nil, ctx.Err()
		}, new(kit.Wakeups))
		var callers sync.WaitGroup
		for _, timeout := range []time.Duration{time.Hour, 1500 * time.Millisecond, time.Hour} {
			callers.Go(func() {
				ctx, cancel := context.WithTimeout(t.Context(), timeout)
				defer cancel()
				if err := v.Refresh(ctx); (err == nil) != (timeout == time.Hour) {
					t.Errorf("a caller with %v got the error %v", timeout, err)
				}
			})
			synctest.Wait()
		}
		callers.Wait()
		if n := listings.Load(); n != 2 {
			t.Errorf("there were %d listings", n)
		}
	})
}

// TestViewNeverAdmitsEarly plays random histories in which other clients come and go unseen,
// and the queue changes while it is being listed.
func TestViewNeverAdmitsEarly(t *testing.T) {
	for seed := range uint64(60) {
		synctest.Test(t, func(t *testing.T) { playHistory(t, rand.New(rand.NewPCG(seed, 0))) })
	}
}

func playHistory(t *testing.T, random *rand.Rand) {
	var queue, own []ordered.Position
	var last ordered.Position
	answer := make(chan struct{})
	defer close(answer)
	v := ordered.NewView(func(context.Context) ([]ordered.Position, error) {
		snapshot := slices.Clone(queue)
		<-answer
		return snapshot, nil
	}, new(kit.Wakeups))

	for order := range int64(200) {
		switch step := random.IntN(8); {
		case step < 3:
			p := ordered.Position{Order: order, Key: strconv.FormatInt(order, 10), Limit: []int{0, 0, 0, 1, 3, 20}[random.IntN(6)]}
			var previous ordered.Position
			if step > 0 {
				p.ID = p.Key
				if last.ID != "" {
					previous = last
				}
				own = append(own, p)
				v.AddAfter(p, previous)
			}
			queue, last = append(queue, p), p
		case step < 6 && len(queue) > 0:
			at := random.IntN(len(queue))
			if random.IntN(4) > 0 {
				v.Remove(queue[at])
			}
			queue = slices.Delete(queue, at, at+1)
		case step == 6:
			go func() { _ = v.Refresh(context.Background()) }()
		default:
			select {
			case answer <- struct{}{}:
			default:
			}
		}
		synctest.Wait()

		var limits []int
		for _, p := range queue {
			limits = append(limits, p.Limit)
		}
		for _, p := range queue[backend.Admitted(limits):] {
			if holds, _ := v.Holds(p); holds {
				t.Fatalf("the view admits %v in the queue %v", p, queue)
			}
		}
		for _, p := range own {
			if _, found := v.Holds(p); !found && slices.Contains(queue, p) {
				t.Fatalf("the view has lost %v", p)
			}
		}
	}
}

func TestAClaimStaysOwnWhenAnotherFindsItAhead(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var wakeups kit.Wakeups
		all := positions(2, backend.Exclusive)
		v := viewOf(t, &wakeups, all)
		wakeups.Add(all[1].ID)
		v.Add(all[1])
		v.Add(ordered.Position{Order: all[1].Order, Key: all[1].Key, Limit: backend.Exclusive})
		v.Remove(all[0])
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		if wakeups.Wait(ctx, all[1].ID); ctx.Err() != nil {
			t.Error("the claim holds, and was not woken")
		}
	})
}

func TestAListingDropsTheFormerUseOfAKey(t *testing.T) {
	former, current := ordered.Position{Order: 10, Key: "slot", ID: "a"}, ordered.Position{Order: 20, Key: "slot", ID: "b"}
	var v *ordered.View
	v = ordered.NewView(func(context.Context) ([]ordered.Position, error) {
		v.Add(current)
		return []ordered.Position{current}, nil
	}, new(kit.Wakeups))
	v.Add(former)
	if err := v.Refresh(t.Context()); err != nil || v.Len() != 1 {
		t.Errorf("the view has %d claims, with error %v", v.Len(), err)
	}
}
