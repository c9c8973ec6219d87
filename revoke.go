package anylock

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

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
	return c.failed("revoke", name, err)
}

// revoke goes on replacing the claim's ID until the claim is gone, since a store
// that forgets the replacement lets the holder reclaim.
func (c *Client) revoke(ctx context.Context, name, id string) error {
	var found bool
	var pause backoff
	for {
		var entry Entry
		var listed, replaced bool
		err := c.call(ctx, func(ctx context.Context) (err error) {
			// In this order, a loss that hides the claim from the listing shows below.
			if entry, listed, err = c.findRevoked(ctx, name, id); err != nil {
				return err
			}
			if listed && !entry.Held {
				_, err = c.store.remove(ctx, name, entry.ID)
				return err
			}
			replaced, err = c.store.revoke(ctx, name, id)
			return err
		})
		found = found || listed || replaced
		switch {
		case isQuarantine(err):
			c.logQuarantine(ctx, err)
		case err != nil:
			return err
		case !found:
			return errNoClaim(id)
		case !listed && !replaced:
			return nil
		}
		if !pause.sleep(ctx, minTry) {
			return ctx.Err()
		}
	}
}

// findRevoked looks for what has become of the claim id. During a move it may be
// listed under its ID in either store.
func (c *Client) findRevoked(ctx context.Context, name, id string) (Entry, bool, error) {
	entries, err := collect(c.store.list(ctx, name, false))
	revoked := claimid.Revoked(id)
	at := slices.IndexFunc(entries, func(e Entry) bool { return e.ID == revoked || e.ID == claimid.Twin(revoked) })
	if at < 0 {
		return Entry{}, false, err
	}
	return entries[at], true, nil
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
		return c.failed("release", name, err)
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
	return c.failed("release", name, err)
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
