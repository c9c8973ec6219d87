package casbackend

import (
	"context"
	"time"
)

// refresh reads the record of n, and remembers it. m is a marker that has been read before, or
// nil if there is no quarantine. If that proves out of date, refresh returns ErrConflict.
func (a *adapter) refresh(ctx context.Context, n *name, m *marker) (*record, error) {
	r, err := a.read(ctx, n.key, m)
	if err != nil {
		return nil, err
	}
	if m != nil {
		if a.markers.reconnectedSince(m) {
			return nil, ErrConflict
		}
		r.marker = m
		if r.stamp != 0 && r.stamp != m.since {
			// Either the record is from before a loss, or the marker is.
			if err := a.confirm(ctx, r, ErrConflict); err != nil {
				return nil, err
			}
			r.inherit()
		}
		r.stamp = m.since
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	a.remember(n, r)
	return r, nil
}

// read returns the record of a queue, with what this client already knows of its claims' ages. m may be nil.
func (a *adapter) read(ctx context.Context, key Key, m *marker) (*record, error) {
	asked := time.Now()
	stored, err := a.store.Get(ctx, key)
	if err != nil {
		return nil, err
	}
	r, err := decode(key.Key, stored, time.Now())
	if err != nil {
		return nil, err
	}
	r.asked = asked
	if r.version == "" {
		r.missed = r.answered
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	if n := a.names[key.Key]; n != nil && n.known != nil && (m == nil || m.since == r.stamp) {
		r.learnFrom(n.known)
	}
	return r, nil
}

// remember needs a.mu.
func (a *adapter) remember(n *name, r *record) {
	n.known, n.current = r, r.version != ""
	a.wakeWaiters(n, r)
}
