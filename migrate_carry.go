package anylock

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/internal/claimid"
)

// A client of one store writes marks and minimum holds to that store alone. A client
// of both carries them over to the other, again and again and once more as it closes,
// so that they are there when the next stage begins.

const (
	// carryLimit bounds one pass, and carryAtClose the last.
	carryLimit   = 5 * time.Minute
	carryAtClose = 5 * time.Second
	// carryRest is how many times as long as a pass took a client rests after it.
	carryRest = 100
	// copySlack covers a store's coarse report of when a claim expires.
	copySlack = time.Second
)

// keepCarrying copies a claim only when a second pass finds it missing. Most leases have
// ended by then, and a claim made in both stores is missing from one only while it joins or leaves.
func (d *dualStore) keepCarrying(ctx context.Context) {
	var missedBefore map[string]bool
	for {
		start, missed := time.Now(), map[string]bool{}
		err := d.carry(ctx, carryLimit, func(e Entry) bool {
			missed[e.ID] = true
			return missedBefore[e.ID]
		})
		if err == nil || len(missed) > 0 { // Check and Close report a failure
			missedBefore = missed
		}
		rest := min(max(carryRest*time.Since(start), time.Second), carryLimit)
		if !sleep(ctx, rest) {
			return
		}
	}
}

func everyClaim(Entry) bool { return true }

// carry makes one pass, within limit. Of the claims that a store lacks, it copies those that are wanted.
func (d *dualStore) carry(ctx context.Context, limit time.Duration, wanted func(Entry) bool) error {
	// Going back is rare, and a copy in the old store holds up clients of both. So what
	// an ordinary lease could account for is left out.
	back := func(e Entry) bool { return wanted(e) && time.Until(e.Expires) > d.ttl+2*copySlack }

	return withTimeout(ctx, limit, func(ctx context.Context) error {
		// In a quarantine this fails, as it must: what a store lacks then may only be forgotten.
		if _, err := d.checkEpochs(ctx); err != nil {
			return err
		}
		return errors.Join(d.carryMarks(ctx), carryHolds(ctx, d.from, d.to, wanted), carryHolds(ctx, d.to, d.from, back))
	})
}

func (d *dualStore) carryMarks(ctx context.Context) error {
	if !d.listsMarks() {
		return nil
	}
	old, next, err := d.bothMarks(ctx, "")
	if err != nil {
		return err
	}
	differ := map[string]bool{}
	for _, marks := range []map[string]int64{old, next} {
		for name := range marks {
			if old[name] != next[name] {
				differ[name] = true
			}
		}
	}
	names := slices.Collect(maps.Keys(differ))
	return cmp.Or(inParallel(len(names), maxParallel, func(i int) error {
		_, err := d.mark(ctx, names[i], 0)
		return err
	})...)
}

func (d *dualStore) listsMarks() bool {
	_, from := d.from.backend.(backend.MarkLister)
	_, to := d.to.backend.(backend.MarkLister)
	return from && to
}

// carryHolds copies the wanted holders that source has and target lacks.
// A listing cannot tell a minimum hold from a lease, so leases are copied too, and
// their copies removed when they end.
func carryHolds(ctx context.Context, source, target *singleStore, wanted func(Entry) bool) error {
	originals, present, err := listForCopies(ctx, source, target, "", true)
	if err != nil {
		return err
	}
	if _, err := removeStaleCopies(ctx, target, originals, present); err != nil {
		return err
	}
	carried := map[string]bool{}
	for _, e := range present {
		if claimid.IsCopy(e.ID) {
			carried[claimid.Origin(e.ID)] = true
		} else {
			carried[claimid.Origin(claimid.Twin(e.ID))] = true
		}
	}
	missing := slices.DeleteFunc(originals, func(e Entry) bool {
		// A claim that was made in both stores has left the target because it was resumed there.
		return !e.Held || claimid.IsCopy(e.ID) || claimid.IsPaired(e.ID) || carried[claimid.Origin(e.ID)] || !wanted(e)
	})
	return cmp.Or(inParallel(len(missing), maxParallel, func(i int) error { return target.copyClaim(ctx, missing[i]) })...)
}

// listForCopies returns anylock's own claims in two stores. It lists target first, so
// a copy there whose original is not listed has outlived it.
func listForCopies(ctx context.Context, source, target *singleStore, name string, prefix bool) (originals, present []Entry, err error) {
	present, err = listAll(ctx, target, name, prefix)
	if err != nil {
		return nil, nil, err
	}
	originals, err = listAll(ctx, source, name, prefix)
	foreign := func(e Entry) bool { return !claimid.Valid(e.ID) }
	return slices.DeleteFunc(originals, foreign), slices.DeleteFunc(present, foreign), err
}

// removeStaleCopies removes from target each copy whose original is gone or has an
// earlier copy, and reports whether there was any.
func removeStaleCopies(ctx context.Context, target *singleStore, originals, present []Entry) (removed bool, err error) {
	wanted := map[string]bool{}
	for _, e := range originals {
		wanted[claimid.Origin(e.ID)] = true
	}
	var stale []Entry
	for _, e := range present {
		if !claimid.IsCopy(e.ID) {
			continue
		}
		if origin := claimid.Origin(e.ID); wanted[origin] {
			delete(wanted, origin)
		} else {
			stale = append(stale, e)
		}
	}
	errs := inParallel(len(stale), maxParallel, func(i int) error {
		_, err := target.remove(ctx, stale[i].Name, stale[i].ID)
		return err
	})
	return len(stale) > 0, cmp.Or(errs...)
}

// removeCopiesAhead removes the stale copies that keep the claim id, which holds in the old
// store, out of the new one. A copy of that claim itself is one of them.
func (d *dualStore) removeCopiesAhead(ctx context.Context, name, id string) (removed bool, err error) {
	originals, present, err := listForCopies(ctx, d.from, d.to, name, false)
	if err != nil {
		return false, err
	}
	originals = slices.DeleteFunc(originals, func(e Entry) bool { return e.ID == id })
	return removeStaleCopies(ctx, d.to, originals, present)
}

// copyClaim makes a claim that keeps e's name busy for as long as e does, or as long
// as the store allows. Nobody renews it.
func (s *singleStore) copyClaim(ctx context.Context, e Entry) error {
	ttl := wholeMilliseconds(time.Until(e.Expires)) + copySlack
	if most := s.info().MaxTTL; most > 0 {
		ttl = min(ttl, most)
	}
	if ttl < minTTL {
		return nil
	}
	c := s.newUncheckedClaim(backend.Claim{
		Key: backend.Key{Name: e.Name}, ID: claimid.Copy(e.ID), Owner: e.Owner, Limit: e.Limit, TTL: ttl, Try: true, Lasting: true,
	})
	_, err := c.acquire(ctx)
	if err == nil || errors.Is(err, ErrBusy) {
		return nil
	}
	_, _ = c.release(ctx) // if this fails, a later pass finds the copy
	return err
}
