package trial

import (
	"context"
	"time"

	"github.com/anylock/anylock/internal/lab/scene"
	"github.com/anylock/anylock/internal/lab/worker"
	"github.com/anylock/anylock/internal/testenv/servers"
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
	// mends restore the holder's links when a contest ends.
	mends []func()
	// cut is set once replication has been cut.
	cut *replicationCut
	// settled is the time before which a refusal decides no contest.
	settled time.Duration
	// How the contest ended. With neither, the holder lost a claim that the store kept.
	rivalGotIn, holderKept bool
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

// askLong gives the resting holder a long lease.
func (s *stage) askLong() *scene.Trap { return s.ask(longTTL).Await() }

// sever cuts some of the holder's links until the contest ends.
func (s *stage) sever(what string, cuts ...worker.LinkChange) {
	end := s.Begin(s.holder.String() + " " + what)
	for _, cut := range cuts {
		s.holder.Link(cut)
	}
	s.mends = append(s.mends, func() {
		s.holder.Link(worker.Heal)
		s.holder.Link(worker.HealFar)
		end()
	})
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
