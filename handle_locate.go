package anylock

import (
	"context"
	"fmt"
	"slices"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/internal/claimid"
)

// part is a detached claim as one store has it. In a move it can have two: first
// that in the old store.
type part struct {
	store *singleStore
	entry Entry
	// newID is what a Resume makes of the entry's ID. It may have done so already.
	newID string
}

// findPart looks for the claim of h in the entries of one store.
func findPart(entries []Entry, h handle, newID string) (Entry, bool) {
	return findHolder(entries, func(id string) bool {
		switch {
		case id == h.id || id == newID:
			return true
		case h.inMove():
			// A copy will not do, since the claim itself was here, and has been resumed or has ended.
			return id == claimid.Twin(h.id)
		default:
			return claimid.IsCopy(id) && claimid.Origin(id) == claimid.Origin(h.id)
		}
	})
}

// findOrigin looks for the claim id under any ID that it may have been given since.
func findOrigin(entries []Entry, id string) (Entry, bool) {
	return findHolder(entries, func(other string) bool { return claimid.Origin(other) == claimid.Origin(id) })
}

func findHolder(entries []Entry, matches func(id string) bool) (Entry, bool) {
	at := slices.IndexFunc(entries, func(e Entry) bool { return e.Held && claimid.Valid(e.ID) && matches(e.ID) })
	if at < 0 {
		return Entry{}, false
	}
	return entries[at], true
}

// canHandOver returns an error unless the store's adapter is a [backend.Adopter].
func (s *singleStore) canHandOver() error {
	if _, ok := s.backend.(backend.Adopter); !ok {
		return fmt.Errorf("%w call: the store's adapter cannot hand a claim over", ErrInvalid)
	}
	return nil
}

func (s *singleStore) locate(ctx context.Context, h handle, newID string) ([]part, error) {
	if err := s.checkEpoch(ctx, h.ttl); err != nil {
		return nil, err
	}
	entries, err := listAll(ctx, s, h.name, false)
	if e, found := findPart(entries, h, newID); found {
		return []part{{s, e, newID}}, nil
	}
	return nil, err
}

func (d *dualStore) canHandOver() error {
	_, _, err := both(d.from, d.to, func(s *singleStore) (struct{}, error) { return struct{}{}, s.canHandOver() })
	return err
}

// locate allows for a handle that a client of either store alone has made.
func (d *dualStore) locate(ctx context.Context, h handle, newID string) ([]part, error) {
	marks, err := d.checkEpochs(ctx)
	if backend.DespiteQuarantine(err) != nil {
		return nil, err
	}
	old, next, err := both(d.from, d.to, func(s *singleStore) ([]Entry, error) { return listAll(ctx, s, h.name, false) })
	if err != nil {
		return nil, err
	}
	if e, found := findHolder(next, func(id string) bool { return id == h.id || id == newID }); found {
		// A client of the new store alone made it, so the old store refuses those of it alone.
		return []part{{d.to, e, newID}}, nil
	}
	inOld, found := findHolder(old, func(id string) bool { return id == h.id || id == newID })
	if !found {
		return nil, nil
	}

	twin := claimid.Twin(newID)
	inNew, found := findPart(next, h, twin)
	// Until the new store has clients of its own, to hold in the old one is proof enough.
	if _, newHasClients := marks.tokenSource(d.from.epoch); !found && !h.inMove() && !newHasClients {
		inNew, found = findOrigin(next, claimid.Twin(h.id)) // what an earlier holder has left there
		if !found {
			if err := d.to.copyClaim(ctx, inOld); err != nil {
				return nil, err
			}
			next, err = listAll(ctx, d.to, h.name, false)
			inNew, found = findPart(next, h, twin)
		}
		if !found && err == nil {
			d.removeCopiesAhead(ctx, h.name, "") //nolint:errcheck // The next try shows whether it worked.
			err = errCopyRemoved
		}
	}
	if !found {
		return nil, err
	}
	return []part{{d.from, inOld, newID}, {d.to, inNew, twin}}, nil
}

// adopt readies p's backend to renew its claim, which has the ID id by now.
func (p part) adopt(ctx context.Context, id string, c backend.Claim) (*singleClaim, error) {
	c.ID, c.Name, c.Owner, c.Limit, c.Lasting = id, p.entry.Name, p.entry.Owner, p.entry.Limit, true
	adopted := p.store.newUncheckedClaim(c)
	adopted.ticket = backend.Ticket{Claim: adopted.claim, Held: true, Token: p.entry.Token.number()}
	adopted.stored = true
	return adopted, p.adopter().Adopt(ctx, adopted.ticket)
}

func (p part) adopter() backend.Adopter { return p.store.backend.(backend.Adopter) }

// disown undoes adopt.
func (p part) disown(id string) {
	p.adopter().Disown(backend.Ticket{Claim: backend.Claim{Key: p.store.key(p.entry.Name), ID: id}})
}

func (p part) replace(ctx context.Context, oldID, newID string) error {
	return p.adopter().Replace(ctx, p.store.key(p.entry.Name), oldID, newID)
}
