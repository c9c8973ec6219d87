package etcdbackend

import (
	"context"
	"errors"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/internal/ordered"
)

func (s *store) Renew(ctx context.Context, t backend.Ticket) (backend.Ticket, error) {
	s.mu.Lock()
	c := s.claims[t.ID]
	s.mu.Unlock()
	if c == nil {
		return backend.Ticket{}, backend.ErrLost
	}
	c.turn.Lock()
	defer c.turn.Unlock()

	s.mu.Lock()
	seconds, released := c.lease.seconds, c.released
	s.mu.Unlock()
	if released || c.gone {
		return backend.Ticket{}, backend.ErrLost
	}
	// A lease that has expired, but is not yet revoked, is found out here too: a
	// move alone would bring its claim back.
	outdated, err := s.extend(ctx, c)
	if c.moving || err == nil && (outdated || seconds != wholeSeconds(t.TTL)) {
		err = s.move(ctx, c, t.TTL)
	}
	if err != nil {
		c.gone = errors.Is(err, backend.ErrLost)
		return backend.Ticket{}, err
	}
	t, err = s.ticket(c, t.Claim)
	if err == nil && t.Held {
		err = s.endWait(ctx, c)
	}
	return t, err
}

// endWait writes into the value of a claim that has just come to hold how long it waited.
func (s *store) endWait(ctx context.Context, c *claim) error {
	waited := c.wait.Unwritten()
	c.wait.End()
	if waited == 0 {
		return nil
	}
	c.value = withWait(c.value, waited)
	s.mu.Lock()
	id := c.lease.id
	s.mu.Unlock()
	// If this comes late, its condition fails. A move finds the new mod revision for itself.
	put := opIf(opPut(c.key(), c.value, id), modifiedAt(c.key(), c.modified))
	_, err := s.do(ctx, s.holders, request{ops: []*pb.RequestOp{put}, group: c.key()})
	return err
}

// extend restarts the claim's lease. For a waiter it also reads what is ahead.
//
// A lease is outdated once there has been an election. Before etcd 3.4.31 and
// 3.5.13, a leader that resumes after a stall revokes the leases that it knew by
// its own timers, however they were kept alive meanwhile.
func (s *store) extend(ctx context.Context, c *claim) (outdated bool, err error) {
	s.mu.Lock()
	id, q := c.lease.id, c.queue
	s.mu.Unlock()
	lane, sample := s.holders, ordered.Sample{}
	if q != nil {
		lane, sample = s.waiters, q.Sample(c.position())
	}

	res, err := s.do(ctx, lane, request{ops: c.reads(sample), keepAlive: id})
	if err != nil {
		return false, err
	}
	refresh, err := c.check(q, sample, res.replies)
	if err != nil {
		return false, err
	}
	s.mu.Lock()
	outdated = c.lease.term != res.term
	if !outdated {
		c.lease.started = res.sent
	}
	s.mu.Unlock()
	if refresh {
		return outdated, s.refresh(ctx, q)
	}
	return outdated, nil
}

// move puts the claim's key on a new lease, which is how its TTL changes too. The
// key keeps its create revision. Its mod revision stops a move that comes late.
func (s *store) move(ctx context.Context, c *claim, ttl time.Duration) error {
	fresh, err := s.leases.grant(ctx, ttl, s.moving)
	if err != nil {
		return err
	}
	c.moving = true
	for c.moving {
		put := opIf(opPut(c.key(), c.value, fresh.id), modifiedAt(c.key(), c.modified))
		res, err := s.do(ctx, s.holders, request{ops: []*pb.RequestOp{put, opGet(c.key())}, group: c.key()})
		if err != nil {
			return err
		}
		kvs := res.replies[1].GetResponseRange().GetKvs()
		moved := len(kvs) > 0 && kvs[0].Lease == fresh.id
		if !c.ownedIn(res.replies[1]) {
			if !moved {
				s.leases.discard(fresh)
			}
			return backend.ErrLost
		}
		c.modified, c.moving = kvs[0].ModRevision, !moved
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	if c.released {
		// The key may live on under another ID, so the new lease is left to run out.
		return backend.ErrLost
	}
	s.leases.discard(c.lease)
	c.lease = fresh
	return nil
}
