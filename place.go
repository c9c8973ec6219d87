package anylock

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/internal/claimid"
)

// seat is a claim's place in one backend.
type seat struct {
	store  *single
	claim  backend.Claim
	ticket backend.Ticket
	asked  time.Time // when the request that brought ticket was sent
	sent   bool      // the store may have the claim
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
	asked := time.Now()
	t, err := s.store.backend.Acquire(ctx, s.claim)
	s.sent = !errors.Is(err, ErrBusy) && !isQuarantine(err)
	if err != nil {
		return standing{}, err
	}
	return s.take(t, asked)
}

func (s *seat) wait(ctx context.Context) standing {
	t := s.ticket
	if token := s.store.backend.Wait(ctx, t); token != 0 {
		t.Held, t.Token = true, token
	}
	got, _ := s.take(t, s.asked) // the renewal that follows reports a bad token
	return got
}

func (s *seat) renew(ctx context.Context, ttl time.Duration) (standing, error) {
	if err := s.announce(ctx); err != nil {
		return standing{}, err
	}
	t, asked := s.ticket, time.Now()
	t.TTL = ttl
	t, err := s.store.backend.Renew(ctx, t)
	if err != nil {
		return standing{}, err
	}
	return s.take(t, asked)
}

func (s *seat) keepUntil(end time.Time) {
	s.store.restorer.learnHold(knownHold{ticket: s.ticket, end: end, seen: s.asked})
}

func (s *seat) release(ctx context.Context) (bool, error) {
	if !s.sent {
		return false, nil
	}
	wasLive, err := s.store.backend.Release(ctx, s.claim)
	if err == nil && !wasLive && !s.asked.IsZero() {
		// If the claim was revoked, its successor is waiting for this.
		_, err = s.store.remove(ctx, s.claim.Name, claimid.Revoked(s.claim.ID))
	}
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

// take keeps the answer to a request that was sent at asked.
func (s *seat) take(t backend.Ticket, asked time.Time) (standing, error) {
	if t.Held && (t.Token <= 0 || t.Token >= 1<<numberBits) {
		return standing{}, fmt.Errorf("%w token %d from the store: it must be between 1 and 2^%d", ErrInvalid, t.Token, numberBits)
	}
	s.ticket, s.asked = t, asked
	got := standing{held: t.Held, token: newToken(s.store.epoch, t.Token), until: t.Until}
	// A store that forgot the claim just after this request grants again a quarantine later.
	if trusted := asked.Add(s.store.quarantine); s.store.quarantine > 0 && trusted.Before(got.until) {
		got.until = trusted
	}
	return got, nil
}
