package scene

import (
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/anylock/anylock/internal/lab/history"
	"github.com/anylock/anylock/internal/lab/worker"
)

// Trap keeps the first of some workers that reaches a point standing there.
type Trap struct {
	scene  *Scene
	point  worker.Point
	among  []*Worker
	caught atomic.Pointer[Worker]
	answer worker.Order // guarded by Scene.mu
}

// Trap sets a trap.
func (s *Scene) Trap(point worker.Point, among ...*Worker) *Trap {
	s.mu.Lock()
	defer s.mu.Unlock()
	t := &Trap{scene: s, point: point, among: among}
	s.traps = append(s.traps, t)
	return t
}

// Caught reports whether a worker is in the trap.
func (t *Trap) Caught() bool { return t.caught.Load() != nil }

// Within reports whether a worker is in the trap within limit.
func (t *Trap) Within(limit time.Duration) bool {
	return t.scene.Wait(limit, func(*history.History) bool { return t.Caught() })
}

// Await waits until a worker is in the trap. The trial fails if none comes.
func (t *Trap) Await() *Trap {
	t.scene.Require(t.Within(Generous), fmt.Sprintf("no worker came to be %s", t.point))
	return t
}

// Release lets the worker go on, or removes a trap that has none. It may be called twice.
func (t *Trap) Release() { t.ReleaseWithTTL(0) }

// ReleaseWithTTL is Release for a worker that is idle, and sets the TTL of its next lease.
func (t *Trap) ReleaseWithTTL(ttl time.Duration) {
	s := t.scene
	s.mu.Lock()
	s.traps = slices.DeleteFunc(s.traps, func(other *Trap) bool { return other == t })
	w, answer := t.caught.Swap(nil), t.answer
	s.mu.Unlock()
	if w != nil {
		answer.TTL = ttl
		w.send(answer)
	}
}
