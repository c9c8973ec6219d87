package anylock

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/anylock/anylock/backend"
)

// seat is a claim's place in one backend.
type seat struct {
	store  *single
	claim  backend.Claim
	ticket backend.Ticket
	sent   bool // the store may have the claim
	// quiet leaves the epoch mark alone, as a client of two stores and Check must.
	quiet bool
}

func (s *single) place(c backend.Claim) place { return s.seat(c, false) }

func (s *single) seat(c backend.Claim, quiet bool) *seat {
	c.Namespace = s.namespace
	return &seat{store: s, claim: c, quiet: quiet}
}

func (s *seat) acquire(ctx context.Context) (standing, error) {
	if err := s.announce(ctx); err != nil {
		return standing{}, err
	}
	t, err := s.store.backend.Acquire(ctx, s.claim)
	s.sent = !errors.Is(err, ErrBusy)
	return s.take(t, err)
}

func (s *seat) wait(ctx context.Context) standing {
	t := s.ticket
	if token := s.store.backend.Wait(ctx, t); token != 0 {
		t.Held, t.Token = true, token
	}
	got, _ := s.take(t, nil) // the renewal that follows reports a bad token
	return got
}

func (s *seat) renew(ctx context.Context, ttl time.Duration) (standing, error) {
	if err := s.announce(ctx); err != nil {
		return standing{}, err
	}
	t := s.ticket
	t.TTL = ttl
	return s.take(s.store.backend.Renew(ctx, t))
}

func (s *seat) release(ctx context.Context) (bool, error) {
	if !s.sent {
		return false, nil
	}
	wasLive, err := s.store.backend.Release(ctx, s.claim)
	s.sent = err != nil
	return wasLive, err
}

func (s *seat) vacant() bool { return !s.sent }

// announce checks the epoch before any request that can lead to a grant.
func (s *seat) announce(ctx context.Context) error {
	if s.quiet || s.ticket.Held {
		return nil
	}
	return s.store.announce(ctx, s.claim.TTL)
}

func (s *seat) take(t backend.Ticket, err error) (standing, error) {
	if err != nil {
		return standing{}, err
	}
	if t.Held && (t.Token <= 0 || t.Token >= 1<<numberBits) {
		return standing{}, fmt.Errorf("%w token %d from the store: it must be between 1 and 2^%d", ErrInvalid, t.Token, numberBits)
	}
	s.ticket = t
	return standing{held: t.Held, token: newToken(s.store.epoch, t.Token), until: t.Until}, nil
}
