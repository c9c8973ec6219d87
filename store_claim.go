package anylock

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/internal/claimid"
)

// queuedClaim is a claim as a store knows it: under one ID. Its methods are those of
// [backend.Backend], and are called one at a time.
type queuedClaim interface {
	acquire(ctx context.Context) (status, error)
	// wait returns the last status, which is held if the store has announced that.
	wait(ctx context.Context) status
	renew(ctx context.Context, ttl time.Duration) (status, error)
	release(ctx context.Context) (wasLive bool, err error)
	// restoreUntil is for a claim that is renewed no more. Should the store forget it
	// before end, it is put back.
	restoreUntil(end time.Time)
	// renewLasting is a holder's renew that also asks that the claim outlast its client.
	renewLasting(ctx context.Context, ttl time.Duration) (status, error)
	// disown leaves the claim in the store for another client, so it needs no release.
	disown()
	// handle returns the ID and the stores of a handle for the claim.
	handle() (id string, stores []uint32)
	// mayBeStored reports whether the store may have the claim, so that it needs a release.
	mayBeStored() bool
}

// status is the store's answer about a claim.
type status struct {
	held  bool
	token Token
	sent  time.Time // when the request was sent
	until time.Time // the earliest time at which another claim can take its place
}

// length returns how long after its request the answer can be relied on.
func (s status) length(ttl time.Duration) time.Duration { return min(s.until.Sub(s.sent), ttl) }

// singleClaim is the queuedClaim of a singleStore.
type singleClaim struct {
	store  *singleStore
	claim  backend.Claim
	ticket backend.Ticket // the latest
	sent   time.Time      // when the request that brought ticket was sent
	stored bool           // the store may have the claim
	// checksEpoch is unset for a move and for Check, which must leave the epoch mark alone.
	checksEpoch bool
}

func (s *singleStore) newID() string { return claimid.New() }

func (s *singleStore) newClaim(c backend.Claim) queuedClaim {
	claim := s.newUncheckedClaim(c)
	claim.checksEpoch = true
	return claim
}

// newUncheckedClaim returns a claim that does not check the epoch.
func (s *singleStore) newUncheckedClaim(c backend.Claim) *singleClaim {
	c.Namespace = s.namespace
	return &singleClaim{store: s, claim: c}
}

func (c *singleClaim) acquire(ctx context.Context) (status, error) {
	if err := c.checkEpoch(ctx); err != nil {
		return status{}, err
	}
	sent := time.Now()
	t, err := c.store.backend.Acquire(ctx, c.claim)
	c.stored = !errors.Is(err, ErrBusy) && !errors.Is(err, backend.ErrNoClaim) && !backend.IsQuarantine(err)
	if err != nil {
		return status{}, err
	}
	return c.record(t, sent)
}

func (c *singleClaim) wait(ctx context.Context) status {
	t := c.ticket
	if token := c.store.backend.Wait(ctx, t); token != 0 {
		t.Held, t.Token = true, token
	}
	got, _ := c.record(t, c.sent) // the renewal that follows reports a bad token
	return got
}

func (c *singleClaim) renew(ctx context.Context, ttl time.Duration) (status, error) {
	if err := c.checkEpoch(ctx); err != nil {
		return status{}, err
	}
	return c.sendRenewal(ctx, ttl, c.claim.Lasting)
}

func (c *singleClaim) renewLasting(ctx context.Context, ttl time.Duration) (status, error) {
	return c.sendRenewal(ctx, ttl, true)
}

func (c *singleClaim) sendRenewal(ctx context.Context, ttl time.Duration, lasting bool) (status, error) {
	t := c.ticket
	t.TTL, t.Lasting = ttl, lasting
	sent := time.Now()
	t, err := c.store.backend.Renew(ctx, t)
	if err != nil {
		return status{}, err
	}
	return c.record(t, sent)
}

func (c *singleClaim) release(ctx context.Context) (bool, error) {
	if !c.stored {
		return false, nil
	}
	wasLive, err := c.store.backend.Release(ctx, c.claim)
	hadTicket := !c.sent.IsZero()
	if err == nil && !wasLive && hadTicket {
		// It may have been revoked, and then holds up the queue under another ID.
		_, err = c.store.remove(ctx, c.claim.Name, claimid.Revoked(c.claim.ID))
	}
	c.stored = err != nil
	return wasLive, err
}

func (c *singleClaim) restoreUntil(end time.Time) {
	c.store.restorer.learnHold(knownHold{ticket: c.ticket, end: end, seen: c.sent})
}

func (c *singleClaim) disown() {
	c.store.backend.(backend.Adopter).Disown(c.ticket)
	c.stored = false
	if !c.sent.IsZero() {
		c.store.restorer.learnHold(knownHold{ticket: c.ticket, end: c.sent.Add(c.ticket.TTL), seen: c.sent, detached: true})
	}
}

func (c *singleClaim) handle() (string, []uint32) { return c.claim.ID, c.store.fingerprints() }

func (c *singleClaim) mayBeStored() bool { return c.stored }

// checkEpoch comes before any request that can lead to a grant.
func (c *singleClaim) checkEpoch(ctx context.Context) error {
	if !c.checksEpoch || c.ticket.Held {
		return nil
	}
	return c.store.checkEpoch(ctx, c.claim.TTL)
}

// record keeps the answer to a request, and returns what it means to the core.
func (c *singleClaim) record(t backend.Ticket, sent time.Time) (status, error) {
	if t.Held && (t.Token <= 0 || t.Token >= 1<<numberBits) {
		return status{}, fmt.Errorf("%w token %d from the store: it must be between 1 and 2^%d", ErrInvalid, t.Token, numberBits)
	}
	c.ticket, c.sent = t, sent
	got := status{held: t.Held, token: newToken(c.store.epoch, t.Token), sent: sent, until: t.Until}
	if c.store.quarantine > 0 {
		// A store that forgot the claim just after this request grants again a quarantine later.
		got.until = earlier(got.until, sent.Add(c.store.quarantine))
	}
	return got, nil
}
