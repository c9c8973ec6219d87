package etcdbackend

import (
	"context"
	"time"

	"github.com/anylock/anylock/backend"
)

// Adopt has the next renewal move the key to a lease of this backend's. Its present lease may be
// known to other clients, so it must never carry another claim.
func (s *store) Adopt(ctx context.Context, t backend.Ticket) error {
	prefix := queuePrefix(t.Key)
	kv, err := s.findByID(ctx, prefix, t.ID)
	if err != nil {
		return err
	}
	if kv == nil {
		return backend.ErrLost
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.claims[t.ID] = &claim{
		id: t.ID, prefix: prefix, slot: string(kv.Key[len(prefix):]), limit: t.Limit, value: kv.Value, lost: t.Lost,
		created: kv.CreateRevision, modified: kv.ModRevision, moving: true,
		lease: lease{id: kv.Lease, started: time.Now(), ttl: t.TTL},
	}
	return nil
}

// Disown leaves the key on its lease, which this backend then neither renews nor revokes.
func (s *store) Disown(t backend.Ticket) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if c := s.claims[t.ID]; c != nil {
		c.released = true
		delete(s.claims, t.ID)
	}
}
