package anylock_test

import (
	"context"
	"errors"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/membackend"
)

// moving is a world whose store is the old one of a move. c and rival are in stage 1.
type moving struct {
	*world
	to           *membackend.Backend
	both, stage3 *anylock.Client
}

func inMove(t *testing.T, f func(m *moving)) {
	t.Helper()
	inWorld(t, func(w *world) {
		m := &moving{world: w, to: membackend.New()}
		m.both, m.stage3 = m.join(w.store, m.to), w.client(m.to, anylock.WithEpoch(1))
		f(m)
	})
}

func (m *moving) join(from, to backend.Backend) *anylock.Client {
	both, err := anylock.Migrate(m.client(from), m.client(to, anylock.WithEpoch(1)))
	m.is(err, nil)
	m.Cleanup(func() { _ = both.Close() })
	return both
}

func (m *moving) stage(says string) {
	m.Helper()
	warnings, err := m.both.Check(m.ctx)
	m.is(err, nil)
	last := warnings[len(warnings)-1]
	m.expect(strings.Contains(last.Problem+last.Fix, says), "the stage is %+v, want %q", last, says)
}

func TestTokensRiseThroughEveryStageAndBack(t *testing.T) {
	inMove(t, func(m *moving) {
		for range 10 { // the old store's numbers are the larger
			m.is(m.c.Do(m.ctx, "a", nothing), nil)
		}
		var last anylock.Token
		visit := func(clients ...*anylock.Client) {
			for _, c := range clients {
				l := m.take(c, "a")
				entries, err := m.both.Inspect(m.ctx, "a")
				m.expect(err == nil && len(entries) == 1 && entries[0].Token == l.Token(), "token %d shows as %+v, %v", l.Token(), entries, err)
				m.expect(l.Token() > last, "token %d came after %d", l.Token(), last)
				last = l.Token()
				m.is(l.Unlock(m.ctx), nil)
			}
		}
		visit(m.c, m.both, m.c, m.both)
		m.stage("stage 2 of 3")
		visit(m.stage3, m.both, m.stage3, m.both)
		m.stage("OLD?epoch=2")
		back := m.client(m.store, anylock.WithEpoch(2))
		visit(back, m.both, back)
		m.stage("epoch=3 on NEW")
	})
}

func TestClientOfBothExcludesEitherSideInEveryMode(t *testing.T) {
	for _, mode := range []anylock.Option{anylock.Permits(1), anylock.Permits(2), anylock.Shared()} {
		inMove(t, func(m *moving) {
			for _, side := range []*anylock.Client{m.c, m.stage3} {
				l := m.take(side, "a")
				_, err := m.both.TryLock(m.ctx, "a", mode)
				m.is(err, anylock.ErrBusy)
				time.AfterFunc(time.Minute, func() { _ = l.Unlock(m.ctx) })

				held, err := m.both.Lock(m.ctx, "a", mode)
				m.is(err, nil)
				m.is(l.Err(), anylock.ErrReleased)
				time.Sleep(3 * ttl)
				m.busy(side)
				m.is(held.Unlock(m.ctx), nil)
			}
		})
	}
}

func TestLeaseOfBothEndsWithEither(t *testing.T) {
	for _, oldFails := range []bool{true, false} {
		inMove(t, func(m *moving) {
			store, other := m.to, m.c
			if oldFails {
				store, other = m.store, m.stage3
			}
			l := m.take(m.both, "a")
			store.SetDown(true)
			m.takes(0, ttl, func() { <-l.Context().Done() })
			m.is(other.Do(m.timeout(ttl/10), "a", nothing), nil)
			store.SetDown(false)
		})
	}
}

// While the new store is away, the old one must not be kept from clients that can use it.
func TestNewStoreFailsAsAWaiterReachesIt(t *testing.T) {
	inMove(t, func(m *moving) {
		to := &line{Backend: m.to}
		l := m.take(m.c, "a")
		done := make(chan error)
		go func() { done <- m.join(m.store, to).Do(m.ctx, "a", nothing) }()
		synctest.Wait()

		to.fails.Store(new(errors.New("refused")))
		m.is(l.Unlock(m.ctx), nil)
		m.is(m.c.Do(m.timeout(time.Second), "a", nothing), nil)
		m.is(<-done, anylock.ErrUnavailable)
	})
}

func TestSkippedTickStaysSkippedInTheNextStage(t *testing.T) {
	inMove(t, func(m *moving) {
		runs := 0
		for _, c := range []*anylock.Client{m.c, m.both, m.stage3} {
			_, err := c.Once(m.ctx, "a", time.Now().Truncate(time.Hour), func(context.Context, anylock.Lease) error { runs++; return nil })
			m.is(err, nil)
		}
		m.expect(runs == 1, "the tick ran %d times", runs)
	})
}

type renamed struct{ backend.Backend }

func (renamed) Info() backend.Info { return backend.Info{Store: "memory://alias"} }

func TestCheckFindsOneStoreUnderTwoNames(t *testing.T) {
	inMove(t, func(m *moving) {
		_, err := m.join(m.store, renamed{m.store}).Check(m.ctx)
		m.is(err, anylock.ErrInvalid)
		m.says(err, "same store")
	})
}

// One backend can serve both sides, and may keep its claims by ID alone.
func TestEachSideHasItsOwnIDAndAnyListedOneForcesBoth(t *testing.T) {
	inMove(t, func(m *moving) {
		id := func(c *anylock.Client) string {
			entries, err := c.Inspect(m.ctx, "a")
			m.expect(err == nil && len(entries) == 1, "got %+v, %v; want one entry", entries, err)
			return entries[0].ID
		}
		for _, lister := range []*anylock.Client{m.both, m.c, m.stage3} {
			m.take(m.both, "a")
			m.expect(id(m.c) != id(m.stage3), "both sides have the ID %s", id(m.c))
			m.is(m.both.ForceRelease(m.ctx, "a", id(lister)), nil)
			m.is(m.c.Do(m.ctx, "a", nothing, anylock.WithMaxWait(0)), nil)
			m.is(m.stage3.Do(m.ctx, "a", nothing, anylock.WithMaxWait(0)), nil)
		}
		for _, holder := range []*anylock.Client{m.c, m.stage3} {
			m.take(holder, "a")
			m.expect(id(m.both) == id(holder), "the ID %s shows as %s", id(holder), id(m.both))
			m.is(m.both.ForceRelease(m.ctx, "a", id(holder)), nil)
		}
	})
}

func TestLossInOneStoreIsNotHiddenByARefusalInTheOther(t *testing.T) {
	inMove(t, func(m *moving) {
		from, to := &line{Backend: m.store}, &line{Backend: m.to}
		l := m.take(m.join(from, to), "a")
		from.fails.Store(&backend.ErrLost)
		to.fails.Store(&backend.ErrDenied)
		m.is(l.Renew(m.ctx), anylock.ErrLost)
		from.fails.Store(nil)
		to.fails.Store(nil)
	})
}

func TestAMoveCallsEachTraceOnce(t *testing.T) {
	inWorld(t, func(w *world) {
		var called []string
		trace := func(name string) anylock.ClientOption {
			return anylock.WithTrace(func(context.Context, anylock.TraceRequest) anylock.Trace {
				called = append(called, name)
				return anylock.Trace{}
			})
		}
		joined, err := anylock.Migrate(w.client(w.store, trace("from")), w.client(membackend.New(), trace("to"), anylock.WithEpoch(1)))
		w.is(err, nil)
		defer joined.Close()
		opened, err := anylock.Open(w.ctx, "memory://traced -> memory://traced2?epoch=1", trace("opened"))
		w.is(err, nil)
		defer opened.Close()

		w.take(joined, "a")
		w.take(opened, "a")
		w.expect(strings.Join(called, " ") == "from to opened", "the traces called were %q", called)
	})
}

func TestMarksAndMinimumHoldsAreCarriedUnasked(t *testing.T) {
	inMove(t, func(m *moving) {
		synctest.Wait()
		tick := time.Now()
		_, err := m.c.Once(m.ctx, "job", tick, nothing)
		m.is(err, nil)
		m.is(m.take(m.c, "a", anylock.WithMinHold(time.Hour)).Unlock(m.ctx), nil)
		time.Sleep(2 * time.Second)

		ran, err := m.stage3.Once(m.ctx, "job", tick, nothing)
		m.expect(!ran && err == nil, "Once gave %v, %v for a tick that had run", ran, err)
		entries, err := m.both.Inspect(m.ctx, "a")
		m.expect(len(entries) == 1 && err == nil, "the hold shows as %+v, %v", entries, err)
		m.is(m.both.Close(), nil)
		m.takes(time.Hour-2*time.Second, time.Hour, func() { _, _ = m.stage3.Lock(m.ctx, "a") })
	})
}

func TestCloseCarriesWhatIsLeftInBothDirections(t *testing.T) {
	inMove(t, func(m *moving) {
		synctest.Wait()
		m.is(m.take(m.c, "a", anylock.WithMinHold(time.Second)).Unlock(m.ctx), nil)
		m.is(m.take(m.stage3, "b", anylock.WithMinHold(time.Hour)).Unlock(m.ctx), nil)
		tick := time.Now()
		_, err := m.stage3.Once(m.ctx, "job", tick, nothing)
		m.is(err, nil)
		m.is(m.both.Close(), nil)

		m.busy(m.stage3)
		back := m.client(m.store, anylock.WithEpoch(2))
		_, err = back.TryLock(m.ctx, "b")
		m.is(err, anylock.ErrBusy)
		ran, err := back.Once(m.ctx, "job", tick, nothing)
		m.expect(!ran && err == nil, "Once gave %v, %v for a tick that had run", ran, err)
	})
}

func TestCopyOfAnEndedLeaseHoldsNobodyUp(t *testing.T) {
	for _, wait := range []time.Duration{0, time.Minute} {
		inMove(t, func(m *moving) {
			l := m.take(m.c, "a", anylock.WithTTL(time.Hour))
			time.Sleep(2500 * time.Millisecond) // two passes
			entries, err := m.stage3.Inspect(m.ctx, "a")
			m.expect(len(entries) == 1 && err == nil, "the new store has %+v, %v", entries, err)
			m.is(l.Unlock(m.ctx), nil)
			m.takes(0, 10*time.Millisecond, func() { m.is(m.both.Do(m.ctx, "a", nothing, anylock.WithMaxWait(wait)), nil) })
		})
	}
}

func TestHostLeftOnTheOldStoreIsRefused(t *testing.T) {
	inMove(t, func(m *moving) {
		m.take(m.c, "early")
		m.take(m.stage3, "a")
		time.Sleep(ttl)
		_, err := m.c.TryLock(m.ctx, "a")
		m.is(err, anylock.ErrInvalid)
		m.says(err, "has moved to another store")
		for mark, err := range m.c.Marks(m.ctx, "") {
			m.Errorf("the old store lists the mark %+v, with error %v", mark, err)
		}
		m.take(m.both, "b")
		m.take(m.client(m.store, anylock.WithEpoch(2)), "c")
	})
}

func TestRevokeDuringAMove(t *testing.T) {
	inMove(t, func(m *moving) {
		for _, lister := range []*anylock.Client{m.both, m.c, m.stage3} {
			done := make(chan error)
			go func() {
				done <- m.both.Do(m.ctx, "a", func(ctx context.Context, _ anylock.Lease) error {
					<-ctx.Done()
					time.Sleep(time.Second)
					return nil
				})
			}()
			synctest.Wait()
			entries, err := lister.Inspect(m.ctx, "a")
			m.is(err, nil)
			m.takes(ttl/3+time.Second, ttl/2, func() { m.is(m.both.Revoke(m.ctx, "a", entries[0].ID), nil) })
			m.is(<-done, anylock.ErrLost)
			m.is(m.both.Do(m.ctx, "a", nothing, anylock.WithMaxWait(0)), nil)
		}
	})
}

func TestTokensRiseWhenTheNewStoreForgetsItsEpoch(t *testing.T) {
	inMove(t, func(m *moving) {
		m.is(m.stage3.Do(m.ctx, "a", nothing), nil)
		before := m.take(m.both, "a")
		m.is(before.Unlock(m.ctx), nil)
		m.is(m.to.Unmark(m.ctx, backend.Key{Namespace: backend.DefaultNamespace}), nil)
		after := m.take(m.join(m.store, m.to), "a")
		m.expect(after.Token() > before.Token(), "token %d came after %d", after.Token(), before.Token())
	})
}
