package bench

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/anylock/anylock/internal/lab/result"
)

// tally counts the calls that start or end within a window. The window opens after a
// lead-in, so that a queue which is still filling does not pass for goodput or hide refusals.
type tally struct {
	begin, end time.Time

	mu                 sync.Mutex
	started            int
	succeeded, refused []time.Duration
	timedOut, failed   int
	firstError         string
}

func newTally(leadIn, length time.Duration) *tally {
	begin := time.Now().Add(leadIn)
	return &tally{begin: begin, end: begin.Add(length)}
}

func (t *tally) covers(at time.Time) bool { return !at.Before(t.begin) && at.Before(t.end) }

func (t *tally) offered(at time.Time, calls int) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.covers(at) {
		t.started += calls
	}
}

// ended records a call that returns now. One that met its deadline is no refusal, whatever else its error says.
func (t *tally) ended(latency time.Duration, err error, refused bool) {
	if !t.covers(time.Now()) {
		return
	}
	timedOut := errors.Is(err, context.DeadlineExceeded)
	t.mu.Lock()
	defer t.mu.Unlock()
	switch {
	case err == nil:
		t.succeeded = append(t.succeeded, latency)
	case timedOut:
		t.timedOut++
	case refused:
		t.refused = append(t.refused, latency)
	default:
		t.failed++
		if t.firstError == "" {
			t.firstError = err.Error()
		}
	}
}

func (t *tally) step() result.Step {
	t.mu.Lock()
	defer t.mu.Unlock()
	perSecond := func(n int) float64 { return float64(n) / t.end.Sub(t.begin).Seconds() }
	return result.Step{
		Offered: perSecond(t.started),
		Goodput: perSecond(len(t.succeeded)), Latency: spread(t.succeeded),
		Refused: perSecond(len(t.refused)), RefusalLatency: spread(t.refused),
		TimedOut: t.timedOut, Errors: t.failed, FirstError: t.firstError,
	}
}
