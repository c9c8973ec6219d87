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
// renewing. So a client asks a majority of those who decide: the sentinels, or a Cluster's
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

// arbiters keeps the latest answer of those who decide, a T. An inquiry runs apart from the
// requests that wait for it. While any request is under way, inquiries follow one another,
// since only they can tell that a silent primary has been replaced.
type arbiters[T any] struct {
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

func newArbiters[T any](q *quarantine, inquire func(context.Context, time.Time) (T, error)) *arbiters[T] {
	return &arbiters[T]{
		inquire: inquire, quarantine: q, tasks: kit.NewTasks(),
		ended: make(chan struct{}), running: map[time.Time]context.CancelFunc{},
	}
}

// quorum is how many of n arbiters must agree.
func (a *arbiters[T]) quorum(n int) int {
	if a.quarantine.length == 0 {
		return 1
	}
	return n/2 + 1
}

// enter and leave bracket a request.
func (a *arbiters[T]) enter() { a.requests.Add(1) }
func (a *arbiters[T]) leave() { a.requests.Add(-1) }

// current returns a fresh verdict for a request in lane l. A holder's renewal may get an
// older one, which only makes its trust end sooner.
func (a *arbiters[T]) current(ctx context.Context, l lane) (verdict[T], error) {
	a.mu.Lock()
	last, failure, age := a.last, a.failure, time.Since(a.last.asked)
	switch {
	case age < a.freshFor():
		a.mu.Unlock()
		return last, nil
	case failure != nil && len(a.running) == 0 && time.Since(a.began) < askAgain:
		a.mu.Unlock()
		return last, notSent(failure)
	}
	a.askIfDue()
	ended := a.ended
	a.mu.Unlock()

	var impatient <-chan time.Time
	if l == holders && age < cmp.Or(a.quarantine.length*3/4, askWait) {
		impatient = time.After(holderWait)
	}
	a.enter()
	defer a.leave()
	select {
	case <-impatient:
		return last, nil
	case <-ctx.Done():
		return last, notSent(fmt.Errorf("%w: %w", errUndecided, ctx.Err()))
	case <-a.tasks.Context().Done():
		return last, notSent(kit.ErrClosed)
	case <-ended:
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.last, notSent(a.failure)
}

// latest returns the last verdict, however old.
func (a *arbiters[T]) latest() verdict[T] {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.last
}

// expire has the next request ask again, since something may have changed.
func (a *arbiters[T]) expire() {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.stale = true
}

func (a *arbiters[T]) stop() {
	a.tasks.Stop()
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.timer != nil {
		a.timer.Stop()
	}
}

// freshFor needs a.mu.
func (a *arbiters[T]) freshFor() time.Duration {
	if a.stale {
		return askAgain
	}
	return min(cmp.Or(a.quarantine.length/10, askEvery), askEvery)
}

// askIfDue begins an inquiry, unless a recent one is under way. It needs a.mu.
func (a *arbiters[T]) askIfDue() {
	pause := min(max(askEvery, 2*a.took), askWait/4)
	if len(a.running) > 0 && time.Since(a.began) < pause {
		a.askLater(pause - time.Since(a.began))
		return
	}
	began := time.Now()
	ctx, cancel := context.WithTimeout(a.tasks.Context(), askWait)
	a.began, a.running[began] = began, cancel
	a.askLater(pause)
	a.tasks.Go(func() {
		answer, err := a.inquire(ctx, began)
		a.conclude(verdict[T]{answer, began}, err)
	})
}

// askLater asks after d, if a request is under way then. It needs a.mu.
func (a *arbiters[T]) askLater(d time.Duration) {
	if a.timer != nil {
		a.timer.Reset(d)
		return
	}
	a.timer = time.AfterFunc(d, func() {
		a.mu.Lock()
		defer a.mu.Unlock()
		if a.requests.Load() > 0 && a.tasks.Context().Err() == nil {
			a.askIfDue()
		}
	})
}

// conclude takes in the outcome of an inquiry.
func (a *arbiters[T]) conclude(v verdict[T], err error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	cancel, current := a.running[v.asked]
	if !current {
		return // a later one has succeeded
	}
	cancel()
	delete(a.running, v.asked)
	if err == nil {
		a.last, a.stale, a.took = v, false, time.Since(v.asked)
		// Later ones go on. Their queries may have left, and a new one would wait behind those.
		for began, cancel := range a.running {
			if began.Before(v.asked) {
				cancel()
				delete(a.running, began)
			}
		}
		a.askLater(askEvery - a.took)
	}
	a.failure = err
	close(a.ended)
	a.ended = make(chan struct{})
}
