package conformance

import (
	"context"
	"slices"
	"time"

	"github.com/anylock/anylock/backend"
)

func (s *toy) forget(context.Context) error {
	s.trip(func() {
		clear(s.queues)
		clear(s.marks)
		clear(s.released)
		s.loss = time.Now()
		s.notify()
	})
	return nil
}

// inQuarantine returns nil or a QuarantineError. It needs s.mu.
func (s *toy) inQuarantine() error {
	length := s.quarantine
	switch s.fault {
	case noQuarantine:
		length = 0
	case shortQuarantine:
		length /= 2
	}
	if left := time.Until(s.loss.Add(length)); left > 0 {
		return &backend.QuarantineError{Cause: "the toy was reset", Left: left}
	}
	return nil
}

// reclaim needs s.mu.
func (s *toy) reclaim(t backend.Ticket) error {
	if s.fault == noReclaim || s.released[t.ID] && s.fault != reclaimsReleased {
		return backend.ErrLost
	}
	key := s.key(t.Key)
	var kept []*toyClaim
	for _, other := range s.queues[key] {
		rivals := t.Limit == backend.Exclusive || other.Limit == backend.Exclusive
		if !rivals || other.Token > t.Token || s.fault == firstReclaimWins {
			kept = append(kept, other)
		}
	}
	t.Until = time.Now().Add(t.TTL)
	if s.fault == reclaimDrawsToken {
		t.Token = s.draw(key)
	}
	kept = append(kept, &toyClaim{Ticket: t, since: time.Now()})
	if s.admitted(kept) < len(kept) {
		return backend.ErrLost
	}
	s.queues[key] = slices.Clip(kept)
	return nil
}

func (s toyLine) SetQuarantine(length time.Duration) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.quarantine = length
}

func (s toyLine) LastLoss(context.Context, string) (loss time.Time, _ error) {
	s.trip(func() {
		if s.fault != hidesItsLoss {
			loss = s.loss
		}
	})
	return loss, nil
}
