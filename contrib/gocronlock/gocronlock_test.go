package gocronlock_test

import (
	"context"
	"errors"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/go-co-op/gocron/v2"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/contrib/gocronlock"
	"github.com/anylock/anylock/membackend"
)

const skew = 3 * time.Second

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// fleet is hosts that each schedule a job of a millisecond once a minute.
type fleet struct {
	t     *testing.T
	store *membackend.Backend
	start time.Time

	mu    sync.Mutex
	ticks []int
}

func newFleet(t *testing.T) *fleet { return &fleet{t: t, store: membackend.New(), start: time.Now()} }

func (f *fleet) client(opts ...anylock.ClientOption) *anylock.Client {
	c, err := anylock.New(f.store, opts...)
	must(f.t, err)
	f.t.Cleanup(func() { _ = c.Close() })
	return c
}

// host starts a scheduler whose clock is behind by lag.
func (f *fleet) host(lag time.Duration, opt gocron.SchedulerOption) {
	s, err := gocron.NewScheduler(opt)
	must(f.t, err)
	_, err = s.NewJob(gocron.DurationJob(time.Minute), gocron.NewTask(func() {
		time.Sleep(time.Millisecond)
		f.mu.Lock()
		defer f.mu.Unlock()
		f.ticks = append(f.ticks, int(time.Since(f.start)/time.Minute))
	}), gocron.WithName("report"), gocron.WithStartAt(gocron.WithStartDateTime(f.start.Add(time.Minute+lag))))
	must(f.t, err)
	s.Start()
	f.t.Cleanup(func() { must(f.t, s.Shutdown()) })
}

func (f *fleet) elector(ctx context.Context, opts ...anylock.ClientOption) *gocronlock.Elector {
	e, err := gocronlock.NewElector(f.client(opts...), "scheduler", skew)
	must(f.t, err)
	go func() {
		if err := e.Run(ctx); err != nil {
			f.t.Error(err)
		}
	}()
	synctest.Wait()
	return e
}

func (f *fleet) ranEachOnce(ticks int) {
	f.t.Helper()
	time.Sleep(time.Until(f.start.Add(time.Duration(ticks)*time.Minute + 30*time.Second)))
	var want []int
	for i := range ticks {
		want = append(want, i+1)
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if !slices.Equal(f.ticks, want) {
		f.t.Errorf("ran the ticks %v, want %v", f.ticks, want)
	}
}

func TestLockerRunsAShortJobOnceDespiteSkew(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFleet(t)
		for i := range 5 {
			locker, err := gocronlock.NewLocker(f.client(anylock.WithDefaults(anylock.Shared())), skew)
			must(t, err)
			f.host(time.Duration(i)*500*time.Millisecond, gocron.WithDistributedLocker(locker))
		}
		f.ranEachOnce(20)
	})
}

func TestSlowSuccessorDoesNotRepeatTheLastRun(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFleet(t)
		first, stepDown := context.WithCancel(t.Context())
		defer stepDown()
		f.host(0, gocron.WithDistributedElector(f.elector(first)))
		f.host(2*time.Second, gocron.WithDistributedElector(f.elector(t.Context())))
		time.Sleep(2*time.Minute + 10*time.Millisecond)
		stepDown()
		f.ranEachOnce(5)
	})
}

func TestElectorStandsAgainAfterAnOutage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFleet(t)
		e := f.elector(t.Context())
		for _, down := range []bool{false, true, false} {
			f.store.SetDown(down)
			time.Sleep(time.Minute)
			if leads := e.IsLeader(t.Context()) == nil; leads == down {
				t.Errorf("store down: %t, leads: %t", down, leads)
			}
		}
	})
}

func TestFollowerOutwaitsTheClientsMaximumWait(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFleet(t)
		first, stepDown := context.WithCancel(t.Context())
		defer stepDown()
		f.elector(first)
		follower := f.elector(t.Context(), anylock.WithDefaults(anylock.WithMaxWait(time.Second)))
		time.Sleep(time.Hour)
		stepDown()
		time.Sleep(2 * skew)
		must(t, follower.IsLeader(t.Context()))
	})
}

func TestBadInput(t *testing.T) {
	c := newFleet(t).client()
	_, locker := gocronlock.NewLocker(c, 5)
	_, elector := gocronlock.NewElector(c, "scheduler", 0)
	unnamed, err := gocronlock.NewElector(c, "", skew)
	must(t, err)
	for i, err := range []error{locker, elector, unnamed.Run(t.Context())} {
		if !errors.Is(err, anylock.ErrInvalid) {
			t.Errorf("case %d: got %v, want ErrInvalid", i, err)
		}
	}
}
