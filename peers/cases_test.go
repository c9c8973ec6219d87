//go:build linux

package peers

import (
	"errors"
	"sync/atomic"
	"time"

	"github.com/anylock/anylock"
)

var modes = map[string][]anylock.Option{
	"exclusive": nil,
	"shared":    {anylock.Shared()},
	"semaphore": {anylock.Permits(3)},
}

func peerBlocksAnylock(s *scene) {
	const ttl = 3 * time.Second
	var waiter <-chan error
	s.must("holding", s.withPeer(func() error {
		s.listsOnlyThePeer()
		for mode, opts := range modes {
			if _, err := s.locks.TryLock(s.ctx, s.name, opts...); !errors.Is(err, anylock.ErrBusy) {
				s.Fatalf("TryLock, %s: got %v, want ErrBusy", mode, err)
			}
		}
		// The refused claims go behind the calls, and must not be taken for the waiter.
		s.must("waiting for the refused claims to go", s.until(func() (bool, error) {
			met, err := s.met()
			return !met, err
		}))

		// By the end of this wait, a silent claim of anylock's own would have been evicted.
		waiter = start(func() error { return s.withAnylock(nothing, anylock.WithTTL(ttl)) })
		s.staysBlocked("anylock", waiter, ttl*3/2)
		entries, err := s.locks.Inspect(s.ctx, s.name)
		if err != nil || len(entries) == 0 || !s.isPeer(entries[0]) {
			s.Fatalf("Inspect: got %+v, %v; want the foreign holder first", entries, err)
		}
		return nil
	}))
	s.finish("anylock, once the peer has left", waiter)
}

func (s *scene) listsOnlyThePeer() {
	s.Helper()
	var entries []anylock.Entry
	for e, err := range s.locks.List(s.ctx, s.name) {
		s.must("List", err)
		entries = append(entries, e)
	}
	if len(entries) != 1 || !s.isPeer(entries[0]) {
		s.Fatalf("List: got %+v, want one foreign holder", entries)
	}
}

// isPeer reports whether e is a foreign holder, with no ID to give to ForceRelease.
func (s *scene) isPeer(e anylock.Entry) bool {
	return e.Name == s.name && e.Foreign && e.Held && e.Limit == 1 && e.ID == "" && e.Token == 0
}

func anylockBlocksPeer(s *scene) {
	for mode, opts := range modes {
		var waiter <-chan error
		s.must("holding, "+mode, s.withAnylock(func() error {
			waiter = start(func() error { return s.withPeer(nothing) })
			s.staysBlocked("the peer (anylock is "+mode+")", waiter, 250*time.Millisecond)
			return nil
		}, opts...))
		s.finish("the peer, once anylock has left", waiter)
	}
}

const rounds = 200

func oneNameLosesNoUpdate(s *scene) {
	if got := s.count(); got != 2*rounds {
		s.Errorf("the counter is %d, want %d", got, 2*rounds)
	}
}

func twoNamesLoseUpdates(s *scene) {
	s.must("waiting for the key to be free", s.withPeer(nothing))
	s.name += "-other"
	if got := s.count(); got != rounds {
		s.Errorf("the counter is %d, want %d: one lost update in each round", got, rounds)
	}
}

// count has anylock and the peer race, in each round, to add one to a counter.
// Between its read and its write, a holder waits until the other side has either
// read too or run into it. So every round is contended, and locks that do not
// meet lose an update in every round, however they are scheduled.
func (s *scene) count() int64 {
	var counter atomic.Int64 // only for the race detector, which cannot see a store's locks
	for range rounds {
		var reads atomic.Int64
		add := func() error {
			n := counter.Load()
			reads.Add(1)
			err := s.until(func() (bool, error) {
				if reads.Load() == 2 {
					return true, nil
				}
				return s.met()
			})
			time.Sleep(time.Millisecond) // for a side that queues, and then does not wait
			counter.Store(n + 1)
			return err
		}
		ours := start(func() error { return s.withAnylock(add) })
		theirs := start(func() error { return s.withPeer(add) })
		s.finish("the peer's addition", theirs)
		s.finish("anylock's addition", ours)
	}
	return counter.Load()
}
