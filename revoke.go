package anylock

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/internal/claimid"
)

// Revoke takes the claim on name with the ID that Inspect showed from its holder, who
// is told at the next renewal. The name passes on only when the holder has unlocked
// or its claim has run out, so the two never overlap. Revoke returns then.
//
// If ctx ends first, the claim stays revoked. A waiter joins the queue again. Revoke
// returns ErrLost if the claim is already gone.
func (c *Client) Revoke(ctx context.Context, name, id string) error {
	id, err := checkClaim(name, id)
	if err == nil {
		err = c.revoke(ctx, name, id)
	}
	return c.wrapError("revoke", name, err)
}

// revoke goes on replacing the claim's ID until the claim is gone, since a store
// that forgets the replacement lets the holder reclaim.
func (c *Client) revoke(ctx context.Context, name, id string) error {
	r := revocation{store: c.store, name: name, id: id}
	var pause backoff
	for {
		var gone bool
		err := c.call(ctx, func(ctx context.Context) (err error) {
			gone, err = r.step(ctx)
			return err
		})
		switch {
		case backend.IsQuarantine(err):
			c.logQuarantine(ctx, err)
		case err != nil:
			return err
		case gone && !r.found:
			return errNoClaim(id)
		case gone:
			return nil
		}
		if !pause.sleep(ctx, minTimeout) {
			return ctx.Err()
		}
	}
}

// revocation is what a call of Revoke has learnt of its claim.
type revocation struct {
	store    store
	name, id string
	found    bool
	waited   bool // it was listed as a waiter under its own ID
}

// step replaces the claim's ID, and reports whether the claim is gone under both.
func (r *revocation) step(ctx context.Context) (gone bool, err error) {
	// The listing comes first, so that a loss which hides the claim from it shows below.
	entries, err := listAll(ctx, r.store, r.name, false)
	if err != nil {
		return false, err
	}
	if own, listed := findClaim(entries, r.id); listed && !claimid.IsRevoked(r.id) {
		r.waited = !own.Held
	}
	revoked, listed := findClaim(entries, claimid.Revoked(r.id))
	r.found = r.found || listed

	// A waiter has nothing to let go of. It must show as one before and after, since a
	// store of several nodes can list a holder so while only some have replaced its ID.
	if listed && r.waited && !revoked.Held {
		_, err := r.store.remove(ctx, r.name, revoked.ID)
		return false, err
	}
	replaced, err := r.store.revoke(ctx, r.name, r.id)
	r.found = r.found || replaced
	return !listed && !replaced, err
}

// findClaim allows for a move, in which a claim may be listed under its ID in either store.
func findClaim(entries []Entry, id string) (Entry, bool) {
	at := slices.IndexFunc(entries, func(e Entry) bool { return e.ID == id || e.ID == claimid.Twin(id) })
	if at < 0 {
		return Entry{}, false
	}
	return entries[at], true
}

// ForceRelease removes the claim on name with the ID that Inspect showed, so it
// cannot hit a successor. It returns ErrLost if that claim is already gone.
//
// The holder learns of it only at its next renewal, and overlaps its successor
// until then; only fencing stops its writes. [Client.Revoke] is the safe way. A
// waiter joins the queue again.
func (c *Client) ForceRelease(ctx context.Context, name, id string) error {
	id, err := checkClaim(name, id)
	if err != nil {
		return c.wrapError("release", name, err)
	}
	inDoubt := false // an earlier try may have removed it
	err = c.call(ctx, func(ctx context.Context) error {
		wasLive, err := c.store.remove(ctx, name, id)
		if err == nil && !wasLive && !inDoubt {
			return errNoClaim(id)
		}
		inDoubt = true
		return err
	})
	return c.wrapError("release", name, err)
}

// checkClaim returns id as the store has it.
func checkClaim(name, id string) (string, error) {
	id = strings.ToLower(strings.TrimSpace(id))
	var idErr error
	if !claimid.Valid(id) {
		idErr = fmt.Errorf("%w ID %.40q: it must be the 32 hex digits of a listed claim", ErrInvalid, id)
	}
	return id, errors.Join(checkName(name), idErr)
}

func errNoClaim(id string) error { return fmt.Errorf("%w: there is no claim %s", ErrLost, id) }
