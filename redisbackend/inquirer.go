package redisbackend

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/anylock/anylock/backend/kit"
)

// A primary that has been replaced does not know it, and would go on granting and
// renewing. So a client asks a majority of the arbiters: the sentinels, or a Cluster's
// primaries. It uses a server only if they name it, and trusts a lease for a quarantine
// from when it asked them. No client can have begun to use a successor before that.

const (
	// askEvery is the longest that an answer stays fresh, and how soon another inquiry
	// begins beside one that has none.
	askEvery = time.Second
	// askAgain is the least time between two inquiries.
	askAgain = 20 * time.Millisecond
	// askWait is how long an inquiry may take.
	askWait = 30 * time.Second
	// holderWait is how long a renewal waits for an inquiry, if it can do with the last answer.
	holderWait = 100 * time.Millisecond
)

// errUndecided means that too few arbiters agree.
var errUndecided = errors.New("too few agree on who the primary is")

// inquirer keeps the arbiters' latest answer, a T. An inquiry runs apart from the
// requests that wait for it. While any request is under way, inquiries follow one another,
// since only they can tell that a silent primary has been replaced.
type inquirer[T any] struct {
	// inquire's context ends once a later inquiry has succeeded.
	inquire    func(ctx context.Context, began time.Time) (T, error)
	quarantine *quarantine
	tasks      *kit.Tasks
	requests   atomic.Int64

	mu      sync.Mutex
	last    verdict[T]
	stale   bool                             // last may no longer be true
	took    time.Duration                    // the inquiry that gave last
	began   time.Time                        // the newest inquiry
	failure error                            // of the inquiry that ended last
	ended   chan struct{}                    // closed when the next one ends
	running map[time.Time]context.CancelFunc // the inquiries, by when they began
	timer   *time.Timer
}

// verdict is an answer, and when the arbiters were asked for it.
type verdict[T any] struct {
	answer T
	asked  time.Time
}

func newInquirer[T any](q *quarantine, inquire func(context.Context, time.Time) (T, error)) *inquirer[T] {
	return &inquirer[T]{
		inquire: inquire, quarantine: q, tasks: kit.NewTasks(),
		ended: make(chan struct{}), running: map[time.Time]context.CancelFunc{},
	}
}

// quorum is how many of n arbiters must agree.
func (in *inquirer[T]) quorum(n int) int {
	if in.quarantine.length == 0 {
		return 1
	}
	return n/2 + 1
}

// enter and leave bracket a request.
func (in *inquirer[T]) enter() { in.requests.Add(1) }
func (in *inquirer[T]) leave() { in.requests.Add(-1) }

// current returns a fresh verdict for a request in lane l. A holder's renewal may get an
// older one, which only makes its trust end sooner.
func (in *inquirer[T]) current(ctx context.Context, l lane) (verdict[T], error) {
	in.mu.Lock()
	last, failure, age := in.last, in.failure, time.Since(in.last.asked)
	switch {
	case age < in.freshFor():
		in.mu.Unlock()
		return last, nil
	case failure != nil && len(in.running) == 0 && time.Since(in.began) < askAgain:
		in.mu.Unlock()
		return last, kit.NotSent(failure)
	}
	in.askIfDue()
	ended := in.ended
	in.mu.Unlock()

	var impatient <-chan time.Time
	if l == holders && age < cmp.Or(in.quarantine.length*3/4, askWait) {
		impatient = time.After(holderWait)
	}
	in.enter()
	defer in.leave()
	select {
	case <-impatient:
		return last, nil
	case <-ctx.Done():
		return last, kit.NotSent(fmt.Errorf("%w: %w", errUndecided, ctx.Err()))
	case <-in.tasks.Context().Done():
		return last, kit.NotSent(kit.ErrClosed)
	case <-ended:
	}
	in.mu.Lock()
	defer in.mu.Unlock()
	return in.last, kit.NotSent(in.failure)
}

// latest returns the last verdict, however old.
func (in *inquirer[T]) latest() verdict[T] {
	in.mu.Lock()
	defer in.mu.Unlock()
	return in.last
}

// expire has the next request ask again, since something may have changed.
func (in *inquirer[T]) expire() {
	in.mu.Lock()
	defer in.mu.Unlock()
	in.stale = true
}

func (in *inquirer[T]) stop() {
	in.tasks.Stop()
	in.mu.Lock()
	defer in.mu.Unlock()
	if in.timer != nil {
		in.timer.Stop()
	}
}

// freshFor needs in.mu.
func (in *inquirer[T]) freshFor() time.Duration {
	if in.stale {
		return askAgain
	}
	return min(cmp.Or(in.quarantine.length/10, askEvery), askEvery)
}

// askIfDue begins an inquiry, unless a recent one is under way. It needs in.mu.
func (in *inquirer[T]) askIfDue() {
	pause := min(max(askEvery, 2*in.took), askWait/4)
	if len(in.running) > 0 && time.Since(in.began) < pause {
		in.askLater(pause - time.Since(in.began))
		return
	}
	began := time.Now()
	ctx, cancel := context.WithTimeout(in.tasks.Context(), askWait)
	in.began, in.running[began] = began, cancel
	in.askLater(pause)
	in.tasks.Go(func() {
		answer, err := in.inquire(ctx, began)
		in.conclude(verdict[T]{answer, began}, err)
	})
}

// askLater asks after d, if a request is under way then. It needs in.mu.
func (in *inquirer[T]) askLater(d time.Duration) {
	if in.timer != nil {
		in.timer.Reset(d)
		return
	}
	in.timer = time.AfterFunc(d, func() {
		in.mu.Lock()
		defer in.mu.Unlock()
		if in.requests.Load() > 0 && in.tasks.Context().Err() == nil {
			in.askIfDue()
		}
	})
}

// conclude takes in the outcome of an inquiry.
func (in *inquirer[T]) conclude(v verdict[T], err error) {
	in.mu.Lock()
	defer in.mu.Unlock()
	cancel, current := in.running[v.asked]
	if !current {
		return // a later one has succeeded
	}
	cancel()
	delete(in.running, v.asked)
	if err == nil {
		in.last, in.stale, in.took = v, false, time.Since(v.asked)
		// Later ones go on. Their queries may have left, and a new one would wait behind those.
		for began, cancel := range in.running {
			if began.Before(v.asked) {
				cancel()
				delete(in.running, began)
			}
		}
		in.askLater(askEvery - in.took)
	}
	in.failure = err
	close(in.ended)
	in.ended = make(chan struct{})
}
