package anylock

import (
	"cmp"
	"context"
	"errors"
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

// findID looks for a holder under any of ids.
func findID(entries []Entry, ids ...string) (Entry, bool) {
	return findHolder(entries, func(id string) bool { return slices.Contains(ids, id) })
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

// A handle must work only once, also in a move. So each has one store in which every
// Resume of it must win: the store that it was made in or, if that was both, the new one.

var errNeedsNewStore = fmt.Errorf("%w handle: it was made during a move, so it needs the URL OLD -> NEW, or that of the new store", ErrInvalid)

func (s *singleStore) locate(ctx context.Context, h handle, newID string) ([]part, error) {
	if err := s.checkEpoch(ctx, h.ttl); err != nil {
		return nil, err
	}
	entries, err := listAll(ctx, s, h.name, false)
	id := h.id
	if h.inMove() {
		if _, isOldStore := findID(entries, id); isOldStore {
			return nil, errNeedsNewStore
		}
		id, newID = claimid.Twin(id), claimid.Twin(newID)
	}
	if e, found := findID(entries, id, newID); found {
		return []part{{s, e, newID}}, nil
	}
	return nil, err
}

func (d *dualStore) canHandOver() error {
	_, _, err := both(d.from, d.to, func(s *singleStore) (struct{}, error) { return struct{}{}, s.canHandOver() })
	return err
}

func (d *dualStore) locate(ctx context.Context, h handle, newID string) ([]part, error) {
	marks, err := d.checkEpochs(ctx)
	if backend.IgnoreQuarantine(err) != nil {
		return nil, err
	}
	// Once the new store has clients of its own, the old one refuses those of it alone.
	_, newSuffices := marks.tokenSource(d.from.epoch)
	old, next, err := both(d.from, d.to, func(s *singleStore) ([]Entry, error) { return listAll(ctx, s, h.name, false) })
	if err != nil {
		return nil, err
	}
	if e, madeInNew := findID(next, h.id, newID); madeInNew {
		return []part{{d.to, e, newID}}, nil
	}

	from := part{store: d.from, newID: claimid.Paired(newID)}
	to := part{store: d.to, newID: claimid.Twin(from.newID)}
	var inOld, inNew bool
	from.entry, inOld = findID(old, h.id, from.newID)
	to.entry, inNew = findID(next, claimid.Twin(h.id), to.newID)
	if inOld && !inNew && !h.inMove() {
		to.entry, inNew = findCopy(next, h.id)
		if !inNew && !newSuffices {
			return nil, d.copyAhead(ctx, from.entry)
		}
	}
	_, anotherResumes := findOrigin(old, h.id)
	switch {
	case inOld && inNew:
		return []part{from, to}, nil
	case inNew && newSuffices && !anotherResumes:
		return []part{to}, nil
	default:
		return nil, nil
	}
}

func findCopy(entries []Entry, id string) (Entry, bool) {
	return findHolder(entries, func(other string) bool { return claimid.IsCopy(other) && claimid.Origin(other) == claimid.Origin(id) })
}

// errNoCopyYet has the core try again.
var errNoCopyYet = errors.New("the claim has no copy in the new store yet")

// copyAhead does for one claim of the old store what the next pass of carry would.
func (d *dualStore) copyAhead(ctx context.Context, e Entry) error {
	if _, err := d.removeCopiesAhead(ctx, e.Name, ""); err != nil {
		return err
	}
	return cmp.Or(d.to.copyClaim(ctx, e), errNoCopyYet)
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

// release removes p's claim. inDoubt says that an earlier try may have done so.
func (p part) release(ctx context.Context, inDoubt bool) error {
	wasLive, err := p.store.remove(ctx, p.entry.Name, p.entry.ID)
	if err != nil {
		return err
	}
	p.store.restorer.dropHold(p.entry.ID) // in case this client detached it
	if !wasLive && !inDoubt {
		return errStale
	}
	return nil
}
