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
	// slow says that inflict sets up a database. Beside other servers that are starting,
	// that could outlast the holder's lease.
	slow bool
}

// lossOfGrant returns a loss that follows an ordinary grant.
func lossOfGrant(story string, inflict func(*stage)) loss {
	return loss{story: story, grant: (*stage).askLong, inflict: inflict}
}

func (l loss) both() []script { return []script{l.inReach(), l.cutOff()} }

// inReach lets the holder reach the store, and its rivals ask all along.
func (l loss) inReach() script {
	return script{l.story, func(s *stage) {
		s.rest()
		done := l.makeRoom(s)
		c := s.challenge(l.grant(s))
		l.inflict(s)
		done()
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
		done := l.makeRoom(s)
		c := s.contest(l.grant(s))
		c.doomed = s.Store.quarantine() > 0
		s.sever(plight, cuts...)
		l.inflict(s)
		done()
		replaceOne()
		replaceOther()
		c.decideAfterQuarantine()
	}}
}

func (l loss) makeRoom(s *stage) (done func()) {
	if !l.slow || s.Starts == nil {
		return func() {}
	}
	s.Starts.Lock()
	return s.Starts.Unlock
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
