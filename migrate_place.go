package anylock

import (
	"context"
	"errors"
	"time"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/internal/claimid"
)

// twoSeats is a claim's place during a move. It joins the new store's queue only
// when it holds in the old one. Every client takes them in that order, so none
// waits for another in a circle.
type twoSeats struct {
	pair     *pair
	from, to *seat
	stage    joining
	token    Token // set once both hold
}

// joining is how far a claim has got into the new store.
type joining int

const (
	notAsked joining = iota
	unanswered
	joined
)

func (p *pair) place(c backend.Claim) place {
	s := &twoSeats{pair: p, from: p.from.seat(c, true)}
	c.ID = claimid.Twin(c.ID)
	s.to = p.to.seat(c, true)
	return s
}

func (s *twoSeats) acquire(ctx context.Context) (standing, error) {
	from, err := s.from.acquire(ctx)
	if err != nil {
		return standing{}, err
	}
	got, err := s.advance(ctx, from)
	if errors.Is(err, ErrBusy) {
		_, _ = s.from.release(ctx) // if this fails, the core tries again
	}
	return got, err
}

func (s *twoSeats) renew(ctx context.Context, ttl time.Duration) (standing, error) {
	switch s.stage {
	case notAsked:
		from, err := s.from.renew(ctx, ttl)
		if err != nil {
			return standing{}, err
		}
		return s.advance(ctx, from)
	case unanswered:
		return standing{}, ErrLost // an ID gets one Acquire, so start again
	default:
		from, to, err := both(s.from, s.to, func(one *seat) (standing, error) { return one.renew(ctx, ttl) })
		if err != nil {
			return standing{}, err
		}
		return s.combine(ctx, from, to)
	}
}

// advance goes on to the new store if the old one has been won.
func (s *twoSeats) advance(ctx context.Context, from standing) (standing, error) {
	if !from.held {
		return from, nil
	}
	s.stage = unanswered
	to, err := s.to.acquire(ctx)
	if errors.Is(err, ErrBusy) && s.clearWay(ctx) {
		return standing{}, errWayCleared
	}
	if err != nil {
		return standing{}, err
	}
	s.stage = joined
	return s.combine(ctx, from, to)
}

// errWayCleared makes the core try again under a new ID.
var errWayCleared = errors.New("the copy of a claim that has ended was in the way")

// clearWay leaves a failure to the next pass of carry.
func (s *twoSeats) clearWay(ctx context.Context) bool {
	cleared, _ := s.pair.clearWay(ctx, s.from.claim.Name, s.from.claim.ID)
	return cleared
}

// combine makes one standing of two, and draws the token when both first hold.
func (s *twoSeats) combine(ctx context.Context, from, to standing) (standing, error) {
	if !to.held {
		s.clearWay(ctx) // which wakes this claim
	}
	if to.held && s.token == 0 {
		marks, err := s.pair.lead(ctx)
		if err != nil {
			return standing{}, err
		}
		epoch, fromNew := marks.Lead(s.pair.from.epoch)
		if s.token = newToken(epoch, from.token.number()); fromNew {
			s.token = newToken(epoch, to.token.number())
		}
	}
	got := standing{held: from.held && to.held, token: s.token, until: from.until}
	if to.until.Before(got.until) {
		got.until = to.until
	}
	return got, nil
}

// wait never ends in a grant, since that takes a renewal of both.
func (s *twoSeats) wait(ctx context.Context) standing {
	if s.stage == joined {
		s.to.wait(ctx)
	} else {
		s.from.wait(ctx)
	}
	return standing{}
}

func (s *twoSeats) release(ctx context.Context) (bool, error) {
	from, to, err := both(s.from, s.to, func(one *seat) (bool, error) { return one.release(ctx) })
	return from && to, err
}

func (s *twoSeats) keepUntil(end time.Time) {
	s.from.keepUntil(end)
	s.to.keepUntil(end)
}

func (s *twoSeats) vacant() bool { return s.from.vacant() && s.to.vacant() }
