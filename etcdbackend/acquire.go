package etcdbackend

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"

	"github.com/anylock/anylock/backend"
)

const (
	// maxClaims is the most claims on one name.
	maxClaims = 20_000
	// maxSlots is the most slots that are kept for later claims.
	maxSlots = 1024
)

var errReleased = errors.New("the claim was released before it was made")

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
	place    // created is zero while the put may yet arrive
	lease    lease
	line     *line // nil unless it waits
	released bool
}

func (c *claim) key() string { return c.prefix + c.slot }

// ownedIn reports whether a read of c's key found it in this life, and under c's ID.
func (c *claim) ownedIn(reply *pb.ResponseOp) bool {
	return c.shownBy(reply) && bytes.Equal(reply.GetResponseRange().GetKvs()[0].Value, c.value)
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
		l := s.enterLine(c)
		if err := s.rescan(ctx, l); err != nil {
			return backend.Ticket{}, err
		}
		s.mu.Lock()
		ahead, _ := l.find(c)
		s.mu.Unlock()
		if ahead >= maxClaims {
			return s.withdraw(ctx, bc, fmt.Errorf("%w: a name on etcd takes at most %d holders and waiters", backend.ErrInvalid, maxClaims))
		}
	}
	t, err := s.ticket(c, bc)
	if err == nil && !t.Held && bc.Try {
		return s.withdraw(ctx, bc, backend.ErrBusy)
	}
	return t, err
}

// recycle passes on the lease and the slot of a claim that is known to have no key,
// now or later. It needs s.mu.
//
// The server remembers a deleted key until it is compacted, and steps over it in
// every read of the queue. With a new key each time, a busy name would slow down.
func (s *store) recycle(c *claim) {
	if s.leases.recycle(c.lease); len(s.slots) < maxSlots {
		s.slots = append(s.slots, c.slot)
	}
}

// enterGate makes a flood of claims take turns. Let in together they would all run
// out of time half-way, and so would one let in just before its deadline.
func (s *store) enterGate(ctx context.Context) error {
	select {
	case s.gate <- struct{}{}:
		return nil
	default:
	}
	if deadline, ok := ctx.Deadline(); ok {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, time.Until(deadline)/2)
		defer cancel()
	}
	select {
	case s.gate <- struct{}{}:
		return nil
	case <-ctx.Done():
		return s.route.withFailure(fmt.Errorf("behind this client's other claims: %w", ctx.Err()))
	}
}

// put stores the claim, and reports whether it is known to be its name's only one.
func (s *store) put(ctx context.Context, c *claim, bc backend.Claim) (alone bool, err error) {
	if err := s.enterGate(ctx); err != nil {
		return false, err
	}
	defer func() { <-s.gate }()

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
	released, contended := c.released, s.lines[c.prefix] != nil
	if !released {
		c.lease = l
	}
	s.mu.Unlock()
	if released {
		s.leases.discard(l)
		return false, errReleased
	}

	put := opPut(c.key(), c.value, l.id)
	if bc.Try && bc.Limit == backend.Exclusive {
		put = opIf(put, noKeyUnder(c.prefix))
	}
	ops := []*pb.RequestOp{put}
	if !contended { // Counting walks the queue, while every other write waits.
		queue := rangeOf(c.prefix)
		queue.CountOnly = true
		ops = append(ops, opRange(queue))
	}
	res, err := s.do(ctx, s.acquires, request{ops: ops, apart: c.prefix})
	if err != nil {
		return false, err
	}

	condition := res.replies[0].GetResponseTxn()
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case c.released:
		return false, errReleased
	case condition != nil && !condition.Succeeded:
		delete(s.claims, c.id)
		s.recycle(c)
		return false, backend.ErrBusy
	}
	c.created, c.modified = res.revision, res.revision
	return !contended && res.replies[1].GetResponseRange().GetCount() == 1, nil
}

// withdraw takes back a claim that was stored, and fails with reason.
func (s *store) withdraw(ctx context.Context, bc backend.Claim, reason error) (backend.Ticket, error) {
	if _, err := s.Release(ctx, bc); err != nil {
		return backend.Ticket{}, err
	}
	return backend.Ticket{}, reason
}

// ticket returns what is known of c. A waiter that is admitted leaves its line.
func (s *store) ticket(c *claim, bc backend.Claim) (backend.Ticket, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if c.released || s.rollback.Err() != nil {
		return backend.Ticket{}, backend.ErrLost
	}
	t := backend.Ticket{Claim: bc, Until: c.lease.until()}
	if c.line != nil {
		at, found := c.line.find(c)
		if !found {
			return backend.Ticket{}, backend.ErrLost
		}
		if at >= backend.Admitted(c.line.limits) {
			return t, nil
		}
		s.leaveLine(c)
	}
	t.Held, t.Token = true, c.created
	return t, nil
}
