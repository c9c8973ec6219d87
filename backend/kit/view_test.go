package kit_test

import (
	"context"
	"slices"
	"strconv"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/backend/kit"
)

func positions(n, limit int) (all []kit.Position) {
	for i := range n {
		all = append(all, kit.Position{Order: int64(10 + i), Key: strconv.Itoa(i), ID: "id" + strconv.Itoa(i), Limit: limit})
	}
	return all
}

func viewOf(t *testing.T, wakeups *kit.Wakeups, all []kit.Position) *kit.View {
	t.Helper()
	v := kit.NewView(func(context.Context) ([]kit.Position, error) { return slices.Clone(all), nil }, wakeups)
	if err := v.Refresh(t.Context()); err != nil {
		t.Fatal(err)
	}
	return v
}

// A deletion can be heard of after a listing has shown the key's next use.
func TestLateNewsSparesAKeyThatIsBack(t *testing.T) {
	all := positions(2, backend.Exclusive)
	v := viewOf(t, new(kit.Wakeups), all)
	v.Remove(kit.Position{Key: all[0].Key, Order: all[0].Order - 2})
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
		v := kit.NewView(func(context.Context) ([]kit.Position, error) {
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
