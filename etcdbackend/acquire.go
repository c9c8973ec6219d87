package etcdbackend

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"sync"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/backend/kit"
	"github.com/anylock/anylock/backend/queue"
)

const (
	// maxClaims is the most claims on one name.
	maxClaims = 20_000
	// maxSlots is the most slots that are kept for later claims.
	maxSlots = 1024
)

// claim is what this backend knows of a claim that it made.
type claim struct {
	id, prefix string
	value      []byte
	lost       func() // may be nil

	// turn is held throughout a Renew, and guards the three fields after it.
	turn     sync.Mutex
	modified int64 // the key's mod revision
	moving   bool  // a move to another lease may yet arrive
	gone     bool  // its key has gone or has another ID, so its lease is to run out

	// The rest is guarded by store.mu.
	slot     string // what follows prefix in its key
	created  int64  // the key's create revision; zero while the put may yet arrive
	lease    lease
	queue    *waitQueue // nil unless it waits
	released bool
}

func (c *claim) key() string { return c.prefix + c.slot }

func (c *claim) position() kit.Position { return kit.Position{Order: c.created, Key: c.slot} }

// ownedIn reports whether a read of c's key found the key that c created, under c's ID.
func (c *claim) ownedIn(reply *pb.ResponseOp) bool {
	return isAt(reply, c.created) && bytes.Equal(reply.GetResponseRange().GetKvs()[0].Value, c.value)
}

func (s *store) Acquire(ctx context.Context, bc backend.Claim) (backend.Ticket, error) {
	if err := s.rollback.Err(); err != nil {
		return backend.Ticket{}, err
	}
	c := &claim{id: bc.ID, prefix: queuePrefix(bc.Key), value: encodeClaim(bc, time.Now()), lost: bc.Lost}
	s.mu.Lock()
	s.claims[c.id] = c
	if last := len(s.slots) - 1; last >= 0 {
		c.slot, s.slots = s.slots[last], s.slots[:last]
	} else {
		c.slot = newSlot()
	}
	s.mu.Unlock()

	alone, err := s.put(ctx, c, bc)
	if err := cmp.Or(s.rollback.Err(), err); err != nil {
		return backend.Ticket{}, err
	}
	if !alone {
		q := s.enterQueue(c)
		if err := q.Refresh(ctx); err != nil {
			return backend.Ticket{}, err
		}
		if q.Len() > maxClaims && len(q.Ahead(c.position())) >= maxClaims {
			return kit.Withdraw(ctx, s, bc, fmt.Errorf("%w: a name on etcd takes at most %d holders and waiters", backend.ErrInvalid, maxClaims))
		}
	}
	t, err := s.ticket(c, bc)
	if err == nil && !t.Held && bc.Try {
		return kit.Withdraw(ctx, s, bc, backend.ErrBusy)
	}
	return t, err
}

// recycle passes on the lease and the slot of a claim that is known to have no key,
// now or later. It needs s.mu.
//
// The server remembers a deleted key until it is compacted, and steps over it in
// every read of the queue. With a new key each time, a busy name would slow down.
func (s *store) recycle(c *claim) {
	s.leases.recycle(c.lease)
	if len(s.slots) < maxSlots {
		s.slots = append(s.slots, c.slot)
	}
}

// awaitTurn makes a flood of claims take turns. Let in together they would all run
// out of time half-way, and so would one let in just before its deadline.
func (s *store) awaitTurn(ctx context.Context) error {
	if s.storing.TryAcquire(1) {
		return nil
	}
	if deadline, ok := ctx.Deadline(); ok {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, time.Until(deadline)/2)
		defer cancel()
	}
	if err := s.storing.Acquire(ctx, 1); err != nil {
		return s.router.withFailure(fmt.Errorf("behind this client's other claims: %w", err))
	}
	return nil
}

// put stores the claim, and reports whether it is known to be its name's only one.
func (s *store) put(ctx context.Context, c *claim, bc backend.Claim) (alone bool, err error) {
	if err := s.awaitTurn(ctx); err != nil {
		return false, err
	}
	defer s.storing.Release(1)

	if spare, ok := s.leases.spare(bc.TTL); ok {
		if alone, err = s.putOn(ctx, spare, c, bc); !is(err, rpctypes.ErrLeaseNotFound) {
			return alone, err
		}
	}
	fresh, err := s.leases.grant(ctx, bc.TTL)
	if err != nil {
		return false, err
	}
	return s.putOn(ctx, fresh, c, bc)
}

func (s *store) putOn(ctx context.Context, l lease, c *claim, bc backend.Claim) (alone bool, err error) {
	s.mu.Lock()
	released, contended := c.released, s.queues[c.prefix] != nil
	if !released {
		c.lease = l
	}
	s.mu.Unlock()
	if released {
		s.leases.discard(l)
		return false, queue.ErrOvertaken
	}

	put := opPut(c.key(), c.value, l.id)
	if bc.Try && bc.Limit == backend.Exclusive {
		put = opIf(put, noKeyUnder(c.prefix))
	}
	ops := []*pb.RequestOp{put}
	if !contended { // Counting walks the queue, while every other write waits.
		count := rangeOf(c.prefix)
		count.CountOnly = true
		ops = append(ops, opRange(count))
	}
	res, err := s.do(ctx, s.acquires, request{ops: ops, group: c.prefix})
	if err != nil {
		return false, err
	}

	condition := res.replies[0].GetResponseTxn()
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case c.released:
		return false, queue.ErrOvertaken
	case condition != nil && !condition.Succeeded:
		delete(s.claims, c.id)
		s.recycle(c)
		return false, backend.ErrBusy
	}
	c.created, c.modified = res.revision, res.revision
	return !contended && res.replies[1].GetResponseRange().GetCount() == 1, nil
}

// ticket returns what is known of c. A waiter that is admitted leaves its waitQueue.
func (s *store) ticket(c *claim, bc backend.Claim) (backend.Ticket, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if c.released || s.rollback.Err() != nil {
		return backend.Ticket{}, backend.ErrLost
	}
	t := backend.Ticket{Claim: bc, Until: c.lease.until()}
	if c.queue != nil {
		holds, found := c.queue.Holds(c.position())
		if !found {
			return backend.Ticket{}, backend.ErrLost
		}
		if !holds {
			return t, nil
		}
		s.leaveQueue(c)
	}
	t.Held, t.Token = true, c.created
	return t, nil
}
