package trial

import (
	"time"

	"github.com/anylock/anylock/internal/lab/history"
	"github.com/anylock/anylock/internal/lab/scene"
	"github.com/anylock/anylock/internal/lab/worker"
)

// contest is a lease, and the rivals that want it.
type contest struct {
	*stage
	held, next *scene.Trap
	// doomed says that the holder cannot renew, and must give up within a quarantine.
	doomed bool
}

// whileHeld returns a script that does something just after a grant.
func whileHeld(story string, do func(*stage)) []script {
	return []script{{story, func(s *stage) {
		s.rest()
		c := s.challenge(s.askLong())
		do(s)
		c.decide()
	}}}
}

// challenge wakes the rivals. One that gets in keeps its lease until the contest ends.
func (s *stage) challenge(held *scene.Trap) contest {
	c := s.contest(held)
	s.wakeRivals()
	s.Sleep(s.schedule.Delay)
	return c
}

func (s *stage) contest(held *scene.Trap) contest {
	return contest{stage: s, held: held, next: s.Trap(worker.Working, s.rivals...)}
}

// decide waits until the store has let a rival in, or has twice told each that the name is
// busy, in requests made from now on. Then the rival writes, and after it the holder.
func (c contest) decide() {
	from := max(c.Now(), c.settled)
	c.Require(c.Wait(from-c.Now()+scene.Generous, func(h *history.History) bool {
		turnedAway := refused(h, from, c.rivals[0]) >= 2 && refused(h, from, c.rivals[1]) >= 2
		c.rivalGotIn = c.next.Caught()
		c.holderKept = turnedAway && !c.rivalGotIn && !c.told(h)
		// A claim that the store kept would hide a doomed holder that goes on.
		return c.rivalGotIn || turnedAway && (!c.doomed || c.told(h))
	}), "the contest for the name was never decided")

	if c.rivalGotIn {
		c.Sleep(moment)
		c.next.Release()
		c.Sleep(moment / 2)
	}
	for _, mend := range c.mends {
		mend()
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
