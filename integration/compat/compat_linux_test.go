//go:build slow

package compat

import (
	"errors"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"github.com/anylock/anylock"
	_ "github.com/anylock/anylock/all"
	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/internal/testenv"
	"github.com/anylock/anylock/internal/testenv/servers"
)

var (
	lock    = request{Call: "Lock"}
	tryLock = request{Call: "TryLock"}
	renew   = request{Call: "Renew"}
	unlock  = request{Call: "Unlock"}
)

// scene is a store and two versions. The first has the first turn in each case.
type scene struct {
	*testing.T
	store, url, name string
	first, second    version
}

func (s scene) start(v version) *client { return v.start(s.T, s.url, s.name) }

func TestLastReleaseSharesEachStore(t *testing.T) {
	old, today := build(t)
	for store, start := range map[string]servers.Start{
		"Redis": servers.Redis, "Sentinel": servers.Sentinel, "Cluster": servers.Cluster, "Redlock": servers.Redlock,
		"Etcd": servers.Etcd, "ZooKeeper": servers.ZooKeeper,
		"Postgres": servers.Postgres, "MariaDB": servers.MariaDB, "SQLite": nil,
	} {
		for _, order := range [][2]version{{old, today}, {today, old}} {
			t.Run(store+"/"+order[0].name+"First", func(t *testing.T) {
				t.Parallel()
				url := "sqlite://" + filepath.Join(t.TempDir(), "locks.db")
				if start != nil {
					url = testenv.Start(t, start, servers.Options{}).URL
				}
				play := func(name string, f func(scene)) {
					t.Run(name, func(t *testing.T) { f(scene{t, store, url, name + ": é/{x}", order[0], order[1]}) })
				}
				play("EmptyStore", exclusive)

				// The cases mostly wait, so they are not held to -parallel.
				var all sync.WaitGroup
				for name, f := range map[string]func(scene){
					"Shared": shared, "Permits": permits, "HandOff": handOff, "Once": once, "MinHold": minHold,
					"Listing": listing, "Force": force, "Revoke": revoke,
				} {
					all.Go(func() { play(name, f) })
				}
				all.Wait()
			})
		}
	}
}

// exclusive has the second version arrive while the first holds, in a store that the
// first has set up.
func exclusive(s scene) {
	holder, rival := s.start(s.first), s.start(s.second)
	var last anylock.Token
	for range 6 {
		token := holder.does(tryLock).Token
		if token <= last {
			s.Errorf("%s got the token %d after %d", holder.name, token, last)
		}
		rival.fails(tryLock, anylock.ErrBusy)
		rival.fails(request{Call: "TryLock", Shared: true}, anylock.ErrBusy)
		holder.does(renew)
		holder.does(unlock)
		holder, rival, last = rival, holder, token
	}
}

func shared(s scene) {
	read := request{Call: "TryLock", Shared: true}
	a, b, writer := s.start(s.first), s.start(s.second), s.start(s.second)
	last := a.does(read).Token
	writer.fails(tryLock, anylock.ErrBusy)
	last = max(last, b.does(read).Token)
	b.does(unlock)
	writer.fails(tryLock, anylock.ErrBusy)
	a.does(unlock)
	if token := writer.does(tryLock).Token; token <= last {
		s.Errorf("the writer got the token %d after a reader's %d", token, last)
	}
}

func permits(s scene) {
	permit := request{Call: "TryLock", Permits: 2}
	a, b, third := s.start(s.first), s.start(s.second), s.start(s.second)
	a.does(permit)
	b.does(permit)
	third.fails(permit, anylock.ErrBusy)
	a.does(unlock)
	third.does(permit)
	a.fails(permit, anylock.ErrBusy)
}

func handOff(s scene) {
	// A waiter that is not woken finds out at its renewal, 5 s after it came.
	const stall = 2500 * time.Millisecond
	holder, waiter := s.start(s.first), s.start(s.second)
	last := holder.does(lock).Token
	for range 4 {
		waiter.send(lock)
		holder.lists(2)
		holder.does(unlock)
		freed := time.Now()
		token := waiter.receive(nil).Token
		if took := time.Since(freed); took > stall || token <= last {
			s.Errorf("%s got the token %d after %d, and %v after the release", waiter.name, token, last, took)
		}
		holder, waiter, last = waiter, holder, token
	}
}

func once(s scene) {
	a, b := s.start(s.first), s.start(s.second)
	start := time.Now().Add(-time.Hour)
	runs := func(c *client, minute int, want bool) {
		s.Helper()
		if ran := c.does(request{Call: "Once", Tick: start.Add(time.Duration(minute) * time.Minute)}).Ran; ran != want {
			s.Errorf("%s ran tick %d: %t, want %t", c.name, minute, ran, want)
		}
	}
	runs(a, 1, true)
	runs(b, 1, false)
	runs(b, 0, false)
	runs(b, 2, true)
	runs(a, 2, false)
	a.does(request{Call: "Forget"})
	runs(b, 2, true)
}

func minHold(s scene) {
	const hold = 5 * time.Second
	holder, rival := s.start(s.first), s.start(s.second)
	asked := time.Now()
	holder.does(request{Call: "Lock", MinHold: hold})
	holder.does(unlock)
	// On ZooKeeper the last release's minimum hold ends with its client.
	if s.store != "ZooKeeper" || holder.name != "Old" {
		holder.close()
	}
	rival.does(lock)
	if took := time.Since(asked); took < hold {
		s.Errorf("%s got the name %v into a minimum hold of %v", rival.name, took, hold)
	}
}

func listing(s scene) {
	holder, waiter := s.start(s.first), s.start(s.second)
	token := holder.does(lock).Token
	waiter.send(request{Call: "Lock", Shared: true})
	for _, reader := range []*client{holder, s.start(s.second)} {
		entries := reader.lists(2)
		for i, want := range []anylock.Entry{
			{Name: s.name, Owner: holder.name, Limit: backend.Exclusive, Held: true, Token: token},
			{Name: s.name, Owner: waiter.name, Limit: backend.Shared},
		} {
			got := entries[i]
			if got.Name != want.Name || got.Owner != want.Owner || got.Limit != want.Limit || got.Held != want.Held || got.Token != want.Token || got.Foreign {
				s.Errorf("%s lists %+v, want %+v", reader.name, got, want)
			}
		}
	}
}

func force(s scene) {
	holder, other := s.start(s.first), s.start(s.second)
	last := holder.does(lock).Token
	other.does(request{Call: "ForceRelease", ID: other.lists(1)[0].ID})
	if token := other.does(tryLock).Token; token <= last {
		s.Errorf("the successor got the token %d after %d", token, last)
	}
	holder.fails(renew, anylock.ErrLost)
	holder.fails(unlock, anylock.ErrLost)
	other.does(renew)
}

// revoke has today's library revoke the first version's claim, which the second waits behind.
func revoke(s scene) {
	admin, err := anylock.Open(s.Context(), s.url)
	must(s.T, err)
	defer admin.Close()
	holder, waiter := s.start(s.first), s.start(s.second)
	last := holder.does(request{Call: "Lock", TTL: 5 * time.Second}).Token
	waiter.send(lock)
	id := holder.lists(2)[0].ID

	if s.store == "Etcd" && holder.name == "Old" {
		if err := admin.Revoke(s.Context(), s.name, id); !errors.Is(err, anylock.ErrInvalid) {
			s.Errorf("Revoke gives %v, want ErrInvalid", err)
		}
		holder.does(renew)
		holder.does(unlock)
		waiter.receive(nil)
		return
	}

	revoked := make(chan error, 1)
	go func() { revoked <- admin.Revoke(s.Context(), s.name, id) }()
	token := waiter.receive(nil).Token
	holder.fails(request{Call: "Err"}, anylock.ErrLost)
	if token <= last {
		s.Errorf("the successor got the token %d after %d", token, last)
	}
	must(s.T, <-revoked)
	holder.fails(unlock, anylock.ErrLost)
	waiter.does(renew)
}
