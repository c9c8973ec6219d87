// Package gocronlock lets schedulers of github.com/go-co-op/gocron/v2 on several
// hosts share their jobs: a [Locker] picks a host for each run, and an [Elector]
// one host for all runs. Use one or the other, since gocron ignores a locker when
// it has an elector.
//
// Both take a skew: the most by which two hosts can differ in starting the same
// run, through their clocks and their delays together. Within it, no run happens
// twice. gocron tells neither of them which run is due, nor the job that a lease
// was lost; a job that needs either calls [anylock.Client.Once] itself.
package gocronlock

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/go-co-op/gocron/v2"

	"github.com/anylock/anylock"
)

// Locker is a [gocron.Locker]. The name that it locks is the job's.
type Locker struct {
	locks anylock.Locker
	opts  []anylock.Option
}

var _ gocron.Locker = (*Locker)(nil)

// NewLocker returns a locker that keeps a job's name busy while it runs, and for
// at least skew, so that a late host finds it taken however short the job was.
// Runs of a job must be over twice skew apart, or some are skipped.
func NewLocker(locks anylock.Locker, skew time.Duration, opts ...anylock.Option) (*Locker, error) {
	if err := checkSkew(skew); err != nil {
		return nil, err
	}
	return &Locker{locks, append(exclusive(opts), anylock.WithMinHold(skew))}, nil
}

// Lock implements [gocron.Locker]. It never waits, since a host that waited would
// repeat the run. anylock.ErrBusy means that another host has it.
func (l *Locker) Lock(ctx context.Context, job string) (gocron.Lock, error) {
	client, ok := l.locks.(*anylock.Client)
	if !ok {
		return l.locks.TryLock(ctx, job, l.opts...)
	}

	// Close frees the name of a bare lease at once, but not that of a function that
	// still runs. So a function stands in for the job.
	r := &run{done: make(chan struct{})}
	returned, granted := make(chan struct{}), make(chan anylock.Lease)
	r.end = sync.OnceFunc(func() { close(returned) })
	attempt, cancel := context.WithCancel(context.WithoutCancel(ctx))
	defer context.AfterFunc(ctx, cancel)() // Shutdown ends ctx, and Unlock must still wait for the store
	go func() {
		defer close(r.done)
		defer cancel()
		r.err = client.Do(attempt, job, func(_ context.Context, lease anylock.Lease) error {
			granted <- lease
			<-returned
			return nil
		}, append(slices.Clip(l.opts), anylock.WithMaxWait(0))...)
	}()
	select {
	case r.Lease = <-granted:
		return r, nil
	case <-r.done:
		return nil, r.err
	}
}

// run is the lock of one run of a job.
type run struct {
	anylock.Lease
	end  func()        // lets the function return
	done chan struct{} // closed when Do has returned err
	err  error
}

func (r *run) Unlock(ctx context.Context) error {
	r.end()
	select {
	case <-r.done:
		return r.err
	case <-ctx.Done():
		return nil
	}
}

// checkSkew has a floor so that a bare 5, meant as seconds, is not 5 ns.
func checkSkew(skew time.Duration) error {
	if skew < time.Millisecond {
		return fmt.Errorf("gocronlock: %w skew %v: it must be at least 1ms", anylock.ErrInvalid, skew)
	}
	return nil
}

// exclusive overrides a client's default mode, which could admit several hosts.
func exclusive(opts []anylock.Option) []anylock.Option {
	return slices.Concat(opts, []anylock.Option{anylock.Permits(1)})
}
