package gocronlock_test

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/go-co-op/gocron/v2"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/contrib/gocronlock"
)

// exclusiveJob is a job that fails the test if two hosts are in it at once.
type exclusiveJob struct {
	t       *testing.T
	running atomic.Int32
}

// schedule starts a scheduler that tries the job every second.
func (j *exclusiveJob) schedule(work func(), opts ...gocron.SchedulerOption) gocron.Scheduler {
	s, err := gocron.NewScheduler(opts...)
	must(j.t, err)
	_, err = s.NewJob(gocron.DurationJob(time.Second), gocron.NewTask(func() {
		if j.running.Add(1) > 1 {
			j.t.Error("two hosts run the job")
		}
		defer j.running.Add(-1)
		work()
	}), gocron.WithName("report"))
	must(j.t, err)
	s.Start()
	return s
}

// successor schedules the job on another host, and returns a count of its runs.
func (j *exclusiveJob) successor(opt gocron.SchedulerOption) *atomic.Int32 {
	var runs atomic.Int32
	s := j.schedule(func() { runs.Add(1) }, opt)
	j.t.Cleanup(func() { must(j.t, s.Shutdown()) })
	return &runs
}

// oneAtATime keeps a scheduler from overlapping its own runs, in each way that gocron has.
var oneAtATime = map[string]gocron.SchedulerOption{
	"singleton": gocron.WithGlobalJobOptions(gocron.WithSingletonMode(gocron.LimitModeReschedule)),
	"limit":     gocron.WithLimitConcurrentJobs(1, gocron.LimitModeReschedule),
	"plain":     gocron.WithGlobalJobOptions(gocron.WithIntervalFromCompletion()),
}

func TestLeaderKeepsTheNameUntilItsJobsReturn(t *testing.T) {
	for mode, opt := range oneAtATime {
		for _, shutDown := range []bool{true, false} {
			t.Run(mode, func(t *testing.T) {
				synctest.Test(t, func(t *testing.T) {
					f, job := newFleet(t), &exclusiveJob{t: t}
					ctx, stepDown := context.WithCancel(t.Context())
					defer stepDown()
					first := job.schedule(func() { time.Sleep(5 * time.Minute) }, gocron.WithDistributedElector(f.elector(ctx)), opt)
					runs := job.successor(gocron.WithDistributedElector(f.elector(t.Context())))

					time.Sleep(time.Minute)
					stepDown()
					if !shutDown {
						defer func() { must(t, first.Shutdown()) }()
					} else if err := first.Shutdown(); !errors.Is(err, gocron.ErrStopJobsTimedOut) {
						t.Errorf("Shutdown gave %v, though a job runs", err)
					}
					time.Sleep(time.Until(f.start.Add(5*time.Minute + 4*skew)))
					if runs.Load() == 0 {
						t.Error("the successor has not taken over")
					}
				})
			})
		}
	}
}

// The manual's program ends its jobs only after Run has returned.
func TestRunReturnsWhileAJobWaitsForShutdown(t *testing.T) {
	for _, endedBy := range []string{"context", "Close", "Shutdown"} {
		synctest.Test(t, func(t *testing.T) {
			f, job := newFleet(t), &exclusiveJob{t: t}
			locks := f.client()
			elector, err := gocronlock.NewElector(locks, "scheduler", skew)
			must(t, err)
			shutdown := make(chan struct{})
			first := job.schedule(func() {
				<-shutdown
				time.Sleep(8 * time.Second)
			}, gocron.WithDistributedElector(elector), oneAtATime["singleton"])

			ctx, stop := context.WithCancel(t.Context())
			defer stop()
			var want error
			switch endedBy {
			case "Close":
				want, stop = anylock.ErrClosed, func() { _ = locks.Close() }
			case "Shutdown":
				want, stop = anylock.ErrClosed, func() { _ = locks.Shutdown(t.Context()) }
			}
			// So that a Run which waits for the job fails the test, and does not hang it.
			endJob := sync.OnceFunc(func() { close(shutdown) })
			defer time.AfterFunc(time.Hour, endJob).Stop()
			time.AfterFunc(time.Minute, stop)
			result := make(chan error)
			go func() { result <- elector.Run(ctx) }()
			synctest.Wait()
			runs := job.successor(gocron.WithDistributedElector(f.elector(t.Context())))

			if err := <-result; !errors.Is(err, want) || time.Since(f.start) != time.Minute || elector.IsLeader(t.Context()) == nil {
				t.Errorf("%s: Run gave %v after %v, want %v after a minute, and no more leading", endedBy, err, time.Since(f.start), want)
			}
			endJob()
			must(t, first.Shutdown())
			must(t, locks.Close())
			time.Sleep(time.Minute)
			if runs.Load() == 0 {
				t.Error("the successor has not taken over")
			}
		})
	}
}

func TestOnlyItsOwnJobsHoldALeaderBack(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f, unrelated := newFleet(t), &exclusiveJob{t: t}
		other := unrelated.schedule(func() { <-t.Context().Done() }, oneAtATime["singleton"])
		t.Cleanup(func() { must(t, other.Shutdown()) })
		ctx, stepDown := context.WithCancel(t.Context())
		defer stepDown()
		leader, follower := f.elector(ctx), f.elector(t.Context())
		time.Sleep(time.Minute)
		must(t, leader.IsLeader(t.Context())) // as a health check would
		stepDown()
		time.Sleep(skew + time.Millisecond)
		must(t, follower.IsLeader(t.Context()))
	})
}

func TestCloseLeavesARunningJobItsName(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f, job := newFleet(t), &exclusiveJob{t: t}
		locker := func(locks *anylock.Client) gocron.SchedulerOption {
			l, err := gocronlock.NewLocker(locks, time.Millisecond)
			must(t, err)
			return gocron.WithDistributedLocker(l)
		}
		locks := f.client()
		first := job.schedule(func() { time.Sleep(23 * time.Second) }, locker(locks))
		time.Sleep(1500 * time.Millisecond)
		runs := job.successor(locker(f.client()))

		if err := first.Shutdown(); !errors.Is(err, gocron.ErrStopJobsTimedOut) {
			t.Errorf("Shutdown gave %v, though a job runs", err)
		}
		must(t, locks.Close())
		time.Sleep(30 * time.Second)
		if runs.Load() == 0 {
			t.Error("the other host never ran the job")
		}
	})
}
