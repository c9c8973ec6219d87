package trial

import (
	"github.com/anylock/anylock/internal/lab/scene"
	"github.com/anylock/anylock/internal/lab/worker"
)

// loss is a fault after which the store may have forgotten a grant. A holder that
// reaches the store must then reclaim its lease, and one that does not must give it up
// before the quarantine ends. Each has a script.
type loss struct {
	story string
	// grant sends the resting holder for its lease.
	grant   func(*stage) *scene.Trap
	inflict func(*stage)
}

// lossOfGrant returns a loss that follows an ordinary grant.
func lossOfGrant(story string, inflict func(*stage)) loss {
	return loss{story, (*stage).askLong, inflict}
}

func (l loss) both() []script { return []script{l.inReach(), l.cutOff()} }

// inReach lets the holder reach the store, and its rivals ask all along.
func (l loss) inReach() script {
	return script{l.story, func(s *stage) {
		s.rest()
		c := s.challenge(l.grant(s))
		l.inflict(s)
		c.decideAfterQuarantine()
	}}
}

func (l loss) cutOff() script {
	return l.withHolder("is cut off", worker.Cut, worker.CutFar)
}

// withHolder cuts links of the holder's. Its rivals start only after the loss, so no
// client that knew the store can tell it what it has forgotten.
func (l loss) withHolder(plight string, cuts ...worker.LinkChange) script {
	return script{l.story + " The holder " + plight + ", and its rivals are new processes.", func(s *stage) {
		s.rest()
		replaceOne, replaceOther := s.rivals[0].Retire(), s.rivals[1].Retire()
		c := s.contest(l.grant(s))
		c.doomed = s.Store.quarantine() > 0
		s.sever(plight, cuts...)
		l.inflict(s)
		replaceOne()
		replaceOther()
		c.decideAfterQuarantine()
	}}
}

// decideAfterQuarantine discounts the refusals that come sooner. Those of a store in
// quarantine are not "busy" anyway, but on Redlock the other nodes' can be.
func (c contest) decideAfterQuarantine() {
	length := c.Store.quarantine()
	c.settled = max(c.settled, c.Now()+length)
	if length > 0 && c.Waiting != nil {
		c.Waiting()
	}
	c.decide()
}
