package trial

import (
	"context"
	"time"

	"github.com/anylock/anylock/internal/lab/history"
	"github.com/anylock/anylock/internal/lab/scene"
	"github.com/anylock/anylock/internal/lab/worker"
	"github.com/anylock/anylock/internal/servers"
)

// moment is how long a lease is kept for others to run into, and to be seen on a timeline.
const moment = 300 * time.Millisecond

// stage is what a script works with.
type stage struct {
	*scene.Scene
	Plan
	d *servers.Deployment
	// nodes are the servers in the order that the seed gave.
	nodes  []*servers.Node
	holder *scene.Worker
	rivals []*scene.Worker

	resting map[*scene.Worker]*scene.Trap
}

// rest lets every worker finish its round, so that the store has no claim.
func (s *stage) rest() {
	s.resting = map[*scene.Worker]*scene.Trap{}
	for _, w := range s.Workers {
		s.resting[w] = s.Trap(worker.Idle, w)
	}
	for _, t := range s.resting {
		t.Await()
	}
	s.Sleep(moment / 6) // a release returns once a majority has it
}

func (s *stage) wakeRivals() {
	for _, w := range s.rivals {
		s.resting[w].Release()
	}
}

// hold has the holder keep its next lease until the trap is released.
func (s *stage) hold() *scene.Trap {
	held := s.Trap(worker.Working, s.holder).Await()
	s.Sleep(s.schedule.Delay)
	return held
}

// ask sends the resting holder for a lease, which it keeps until the trap is released.
func (s *stage) ask(ttl time.Duration) *scene.Trap {
	held := s.Trap(worker.Working, s.holder)
	s.resting[s.holder].ReleaseWithTTL(ttl)
	return held
}

// contest is a lease, and the rivals that want it.
type contest struct {
	*stage
	held, next *scene.Trap
	began      time.Duration
}

// challenge wakes the rivals. One that gets in keeps its lease until the contest ends.
func (s *stage) challenge(held *scene.Trap) contest {
	c := contest{s, held, s.Trap(worker.Working, s.rivals...), s.Now()}
	s.wakeRivals()
	s.Sleep(s.schedule.Delay)
	return c
}

// grantAndChallenge gives the resting holder a long lease, and wakes its rivals.
func (s *stage) grantAndChallenge() contest { return s.challenge(s.ask(longTTL).Await()) }

// decide waits until the store has let a rival in, or has twice turned each away in
// requests made from now on. Then the rival writes, and after it the holder.
func (c contest) decide() { c.decideFrom(c.Now()) }

func (c contest) decideFrom(from time.Duration) {
	c.Require(c.Wait(scene.Generous, func(h *history.History) bool {
		return c.next.Caught() || refused(h, from, c.rivals[0]) >= 2 && refused(h, from, c.rivals[1]) >= 2
	}), "the store never answered the holder's rivals")
	if c.next.Caught() {
		c.Require(!c.overlapAllowed() || c.Now()-c.began < longTTL/3, "the fault outlasted a renewal, which may have told the holder")
		c.Sleep(moment)
		c.next.Release()
		c.Sleep(moment / 2)
	}
	c.next.Release()
	c.held.Release()
}

func refused(h *history.History, from time.Duration, w *scene.Worker) (times int) {
	for _, r := range h.Refusals {
		if r.Worker == w.ID() && r.Asked >= from {
			times++
		}
	}
	return times
}

// leader returns the node that leads, and the others.
func (s *stage) leader() (leader *servers.Node, others []*servers.Node) {
	leader = s.d.Nodes[0]
	if s.Store.shape == consensus || s.Store.shape == sentinel {
		s.Do("find the leader", func(ctx context.Context) error {
			found, err := s.d.Leader(ctx)
			if err == nil {
				leader = found
			}
			return err
		})
	}
	for _, n := range s.nodes {
		if n != leader {
			others = append(others, n)
		}
	}
	return leader, others
}

// on returns a step that does something to each node.
func on(do func(*servers.Node) error, nodes ...*servers.Node) func(context.Context) error {
	return func(context.Context) error {
		for _, n := range nodes {
			if err := do(n); err != nil {
				return err
			}
		}
		return nil
	}
}
