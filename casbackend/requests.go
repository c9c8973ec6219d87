package casbackend

import (
	"fmt"
	"time"

	"github.com/anylock/anylock/backend"
)

// This file has what each request does to a record. It does no I/O.

type result struct {
	ticket  backend.Ticket
	wasLive bool
	err     error
	changed bool // the record has to be written
	// certain says that the result stands even if the store has just lost writes.
	certain bool
}

func (r *record) acquire(c backend.Claim, limits Config, now time.Time) result {
	if err := r.quarantined(now); err != nil {
		return result{err: err}
	}
	t, err := r.queue.Acquire(c, r.drawToken(), now)
	if err != nil {
		return result{err: err}
	}
	size := r.size + claimSize(c)
	switch {
	case r.queue.Len() > limits.MaxClaims:
		err = fmt.Errorf("%w: a name on this store takes at most %d holders and waiters", backend.ErrInvalid, limits.MaxClaims)
	case size+roomToGrow(r.queue.Len()) > limits.MaxBytes:
		err = fmt.Errorf("%w: the name's holders and waiters fill its record of %d bytes; shorter owners take less", backend.ErrInvalid, limits.MaxBytes)
	}
	if err != nil {
		r.queue.Release(c.ID, now)
		return result{err: err}
	}
	r.size, t.Until = size, now.Add(c.TTL)
	return result{ticket: t, changed: true}
}

func (r *record) renew(t backend.Ticket, now time.Time) result {
	r.queue.Expire(now)
	if !t.Held && r.inherited[t.ID] {
		return result{err: backend.ErrLost}
	}
	if t.Held && !r.queue.Has(t.ID) && r.quarantineLeft(now) > 0 {
		r.reclaim(t, now)
	}
	renewed, err := r.queue.Renew(t.ID, t.TTL, now)
	if err != nil {
		return result{err: err}
	}
	r.renewals[t.ID]++
	delete(r.inherited, t.ID)
	renewed.Claim, renewed.Until = t.Claim, now.Add(t.TTL)
	return result{ticket: renewed, changed: true, certain: t.Held && renewed.Held}
}

// release writes even if it finds no claim, so that the Put of an Acquire that it overtook fails.
func (r *record) release(id string, now time.Time) result {
	r.queue.Expire(now)
	if r.quarantineLeft(now) == 0 {
		wasLive := r.queue.Release(id, now)
		return result{wasLive: wasLive, changed: true, certain: wasLive}
	}
	wasLive := r.queue.Has(id) || !r.refuses(id)
	r.queue.Release(id, now)
	r.refuse(id, now)
	return result{wasLive: wasLive, changed: true}
}

func (r *record) replace(oldID, newID string, now time.Time) result {
	if oldID == foreignID {
		return result{err: backend.ErrLost}
	}
	quarantined := r.quarantined(now)
	if err := r.queue.Replace(oldID, newID, now); err != nil {
		if quarantined != nil {
			err = quarantined
		}
		return result{err: err}
	}
	// The claim may come back to an ID, and what was learnt of its expiry then is no longer true.
	r.renewals[newID] = r.renewals[oldID] + 1
	r.inherited[newID] = r.inherited[oldID]
	if quarantined != nil {
		r.refuse(oldID, now)
	}
	return result{changed: true}
}
