package trial

import (
	"slices"

	"github.com/anylock/anylock/internal/lab/history"
	"github.com/anylock/anylock/internal/lab/scene"
	"github.com/anylock/anylock/internal/lab/worker"
)

func workLong(s *stage) {
	held := s.hold()
	end := s.Begin(s.holder.String() + " works on")
	s.Sleep(TTL * 3 / 2)
	end()
	held.Release()
}

func killAt(point worker.Point) func(*stage) {
	return func(s *stage) {
		s.Trap(point, s.holder).Await()
		s.Sleep(s.schedule.Delay)
		s.holder.Kill()
	}
}

// pauseAt wakes the holder while a successor holds and a third waits, where both a
// stale write and a stale release do the most harm.
func pauseAt(point worker.Point) func(*stage) {
	return func(s *stage) {
		paused := s.Trap(point, s.holder).Await()
		resume := s.holder.Pause()
		s.awaitSuccessor()
		next := s.Trap(worker.Working, s.rivals...).Await()
		s.Sleep(moment)

		done := s.Trap(worker.Idle, s.holder)
		resume()
		paused.Release()
		done.Await()
		s.Sleep(moment)
		next.Release()
		done.Release()
	}
}

func (s *stage) awaitSuccessor() {
	s.Require(s.AwaitWrites(1, s.patience()+TTL), "nobody took over from the holder")
}

// awaitTold waits until the holder, which is still at work, has given up its lease.
func (s *stage) awaitTold() {
	s.Require(s.Wait(scene.Generous, s.told), "the holder never lost its lease")
}

func (s *stage) told(h *history.History) bool {
	return !slices.ContainsFunc(h.Leases, func(l history.Lease) bool { return l.Worker == s.holder.ID() && l.Left == 0 })
}

// spoil changes the holder's link until mend is called, and fails the trial unless
// that held some traffic back.
func (s *stage) spoil(what string, change worker.LinkChange) (mend func(worker.LinkChange)) {
	end := s.Begin(s.holder.String() + what)
	s.holder.Link(change)
	return func(next worker.LinkChange) {
		s.Require(s.holder.Link(next), "the link held nothing back")
		end()
	}
}

func cutHolder(s *stage) {
	held := s.hold()
	mend := s.spoil(" cut off", worker.Blackhole)
	s.awaitSuccessor()
	s.Sleep(moment)
	mend(worker.Heal)
	held.Release()
}

func spoilReplies(s *stage) {
	// The store grants, and the holder never hears of it.
	s.rest()
	mend := s.spoil("'s grant lost", worker.HoldReplies)
	held := s.ask(TTL)
	s.Sleep(moment)
	s.wakeRivals()
	mend(worker.Cut)
	s.holder.Link(worker.Heal)
	held.Await()

	// The store renews, and the holder hears of it too late.
	mend = s.spoil("'s replies late", worker.HoldReplies)
	s.awaitTold()
	mend(worker.Heal)
	held.Release()

	// The holder's first release is overtaken by its second, and arrives in another's lease.
	held = s.hold()
	next := s.Trap(worker.Working, s.rivals...)
	mend = s.spoil("'s release delayed", worker.HoldRequests)
	held.Release()
	s.Sleep(moment)
	mend(worker.Strand)
	next.Await()
	end := s.Begin("the release arrives")
	s.holder.Link(worker.Deliver)
	end()
	s.Sleep(2 * moment)
	next.Release()
}
