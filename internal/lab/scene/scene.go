// Package scene runs the worker processes of one trial. It keeps their counters,
// records their history, and lets a script stop them at the moment that matters.
//
// A scene remembers its first failure, and does nothing after it. So a script is a
// plain list of steps, and a step that did not take effect spoils the trial.
package scene

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/anylock/anylock/fence"
	"github.com/anylock/anylock/internal/lab/history"
	"github.com/anylock/anylock/internal/lab/worker"
)

// Generous bounds any wait for something that should happen.
const Generous = 40 * time.Second

// Scene is one trial in progress.
type Scene struct {
	Workers []*Worker

	ctx    context.Context
	fail   context.CancelCauseFunc
	origin time.Duration

	mu       sync.Mutex
	changed  chan struct{} // closed and replaced at each report
	history  history.History
	traps    []*Trap
	guard    fence.Guard
	counters worker.Counters
	failure  string // the last error of a Lock
}

// Start starts a worker for each configuration, by running command. The caller
// must call End.
func Start(ctx context.Context, command []string, configs ...worker.Config) *Scene {
	s := &Scene{origin: worker.Clock(), changed: make(chan struct{})}
	s.ctx, s.fail = context.WithCancelCause(ctx)
	for id, config := range configs {
		config.ID, config.Origin = id, s.origin
		w := &Worker{scene: s, id: id, command: command, config: config, lease: -1}
		s.Workers = append(s.Workers, w)
		s.Do("start a worker", w.start)
	}
	return s
}

// End kills the workers, and returns the history and the first failure.
func (s *Scene) End() (history.History, error) {
	err := context.Cause(s.ctx)
	s.fail(nil)
	for _, w := range s.Workers {
		w.kill()
	}
	s.history.End = s.Now()
	for i, f := range s.history.Faults {
		s.history.Faults[i].To = min(f.To, s.history.End)
	}
	return s.history, err
}

// Now is the time since the start.
func (s *Scene) Now() time.Duration { return worker.Clock() - s.origin }

// Do runs a step, within a generous time. The trial fails if the step does.
func (s *Scene) Do(what string, step func(context.Context) error) {
	if s.ctx.Err() != nil {
		return
	}
	ctx, cancel := context.WithTimeout(s.ctx, Generous)
	defer cancel()
	if err := step(ctx); err != nil {
		s.fail(fmt.Errorf("could not %s: %w", what, err))
	}
}

// Require fails the trial for the given reason, unless ok.
func (s *Scene) Require(ok bool, reason string) {
	if !ok {
		s.mu.Lock()
		defer s.mu.Unlock()
		if s.failure != "" {
			reason += "; the last error was: " + s.failure
		}
		s.fail(errors.New(reason))
	}
}

// Sleep lets time pass.
func (s *Scene) Sleep(d time.Duration) {
	select {
	case <-s.ctx.Done():
	case <-time.After(d):
	}
}

// Wait reports whether the history comes to satisfy a condition within limit. The
// condition may call Trap.Caught, and nothing else of the scene.
func (s *Scene) Wait(limit time.Duration, condition func(h *history.History) bool) bool {
	timeout := time.After(limit)
	for {
		s.mu.Lock()
		met, changed := condition(&s.history), s.changed
		s.mu.Unlock()
		if met {
			return true
		}
		select {
		case <-changed:
		case <-timeout:
			return false
		case <-s.ctx.Done():
			return false
		}
	}
}

// AwaitWrites reports whether there are n more writes within limit.
func (s *Scene) AwaitWrites(n int, limit time.Duration) bool {
	s.mu.Lock()
	n += len(s.history.Writes)
	s.mu.Unlock()
	return s.Wait(limit, func(h *history.History) bool { return len(h.Writes) >= n })
}

// Begin records the start of a step of the fault, which lasts until end is called.
func (s *Scene) Begin(what string) (end func()) {
	if s.ctx.Err() != nil {
		return func() {}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	i := len(s.history.Faults)
	s.history.Faults = append(s.history.Faults, history.Fault{What: what, From: s.Now(), To: time.Hour})
	return func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.history.Faults[i].To = s.Now()
	}
}

// Inflict runs a step of the fault, and records it.
func (s *Scene) Inflict(what string, step func(context.Context) error) {
	defer s.Begin(what)()
	s.Do(fmt.Sprintf("bring about %q", what), step)
}

// take records a report, and returns the answer if one is due now.
func (s *Scene) take(w *Worker, r worker.Report) (answer worker.Order, due bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	close(s.changed)
	s.changed = make(chan struct{})

	h := &s.history
	switch {
	case r.Lease != nil && w.lease >= 0 && h.Leases[w.lease].Granted == r.Lease.Granted:
		h.Leases[w.lease] = *r.Lease
	case r.Lease != nil:
		w.lease, h.Leases = len(h.Leases), append(h.Leases, *r.Lease)
	case r.Refusal != nil:
		h.Refusals = append(h.Refusals, *r.Refusal)
	case r.Failure != "":
		s.failure = r.Failure
	case r.Link != "":
		w.linkChanges, w.heldBack = w.linkChanges+1, r.HeldBack
	}

	answer.Seq = r.Seq
	switch r.Point {
	case worker.Reading:
		answer.Counters = s.read(r)
	case worker.Writing:
		s.write(w, r)
	}
	for i, t := range s.traps {
		if t.point == r.Point && slices.Contains(t.among, w) {
			t.answer = answer
			t.caught.Store(w)
			s.traps = slices.Delete(s.traps, i, i+1)
			return answer, false
		}
	}
	return answer, r.Point != ""
}

// read raises the fence, as it must for a read that a write depends on. A stale
// reader needs no telling: its write will be refused too.
func (s *Scene) read(r worker.Report) worker.Counters {
	_ = s.guard.Do(context.Background(), worker.Name, r.Token, func() error { return nil })
	return s.counters
}

func (s *Scene) write(w *Worker, r worker.Report) {
	s.counters.Plain = r.Counters.Plain
	err := s.guard.Do(context.Background(), worker.Name, r.Token, func() error {
		s.counters.Fenced = r.Counters.Fenced
		return nil
	})
	s.history.Writes = append(s.history.Writes, history.Write{
		Worker: w.id, Token: r.Token, At: s.Now(), Plain: r.Counters.Plain, Fenced: r.Counters.Fenced, Refused: err != nil,
	})
}
