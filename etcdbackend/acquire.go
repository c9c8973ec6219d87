package etcdbackend

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"strings"
	"sync"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/backend/kit"
	"github.com/anylock/anylock/backend/queue"
	"github.com/anylock/anylock/internal/ordered"
)

const (
	// maxClaims is the most claims on one name.
	maxClaims = 20_000
	// maxSlots is the most slots that are kept for later claims.
	maxSlots = 1024
	// manyClaims at once make a client a busy one.
	manyClaims = 32
)

// claim is what this backend knows of a claim that it made.
type claim struct {
	id, prefix string
	slot       string // what follows prefix in its key
	limit      int
	lost       func() // may be nil
	wait       ordered.WaitTime

	// turn is held throughout a Renew, and guards the four fields after it.
	turn     sync.Mutex
	value    []byte
	modified int64 // the key's mod revision
	moving   bool  // a move to another lease may yet arrive
	gone     bool  // its key has gone or has another ID, so its lease is to run out

	// The rest is guarded by store.mu.
	created  int64 // the key's create revision; zero while the put may yet arrive
	lease    lease
	queue    *waitQueue // nil unless it waits
	released bool
}

func (c *claim) key() string { return c.prefix + c.slot }

func (c *claim) position() ordered.Position {
	return ordered.Position{Order: c.created, Key: c.slot, ID: c.id, Limit: c.limit}
}

// ownedIn reports whether a read of c's key found the key that c created, under c's ID.
func (c *claim) ownedIn(reply *pb.ResponseOp) bool {
	return isAt(reply, c.created) && bytes.HasPrefix(reply.GetResponseRange().GetKvs()[0].Value, valueStart(c.id))
}

func (s *store) Acquire(ctx context.Context, bc backend.Claim) (backend.Ticket, error) {
	if err := s.rollback.Err(); err != nil {
		return backend.Ticket{}, err
	}
	c := &claim{id: bc.ID, prefix: queuePrefix(bc.Key), limit: bc.Limit, value: encodeClaim(bc, time.Now()), lost: bc.Lost}
	s.mu.Lock()
	s.claims[c.id] = c
	c.slot = slotStart(c.limit) + s.takeSlotEnd()
	s.mu.Unlock()

	found, err := s.put(ctx, c, bc)
	if errors.Is(err, kit.ErrNotSent) {
		s.drop(c)
		return backend.Ticket{}, kit.NoClaim(err)
	}
	if err := cmp.Or(s.rollback.Err(), err); err != nil {
		return backend.Ticket{}, err
	}
	err = s.join(ctx, c, found, bc.Try)
	if errors.Is(err, errTooManyClaims) || errors.Is(err, backend.ErrBusy) {
		return ordered.Withdraw(ctx, s, bc, err)
	}
	if err != nil {
		return backend.Ticket{}, err
	}
	t, err := s.ticket(c, bc)
	if err == nil && !t.Held && bc.Try {
		return ordered.Withdraw(ctx, s, bc, backend.ErrBusy)
	}
	if !t.Held {
		c.wait.Begin()
	}
	return t, err
}

// recycle passes on the lease and the slot of a claim that is known to have no key,
// now or later. It needs s.mu.
//
// The server remembers a deleted key until it is compacted, and steps over it in
// every read of the queue. With a new key each time, a busy name would slow down.
func (s *store) recycle(c *claim) {
	switch {
	case c.lease.id == 0:
	case s.isBusy() && !c.lease.youngerThan(maxSpareAge/2):
		s.restart(c.lease, c.key())
	default:
		s.leases.recycle(c.lease)
	}
	if len(s.slotEnds) < maxSlots {
		s.slotEnds = append(s.slotEnds, strings.TrimPrefix(c.slot, slotStart(c.limit)))
	}
}

// isBusy needs s.mu.
func (s *store) isBusy() bool { return len(s.claims) >= manyClaims }

// restart keeps an empty lease alive, and then makes it a spare. To revoke it and grant another
// would take two writes, which a busy client pays for. key is any that the client may read.
func (s *store) restart(l lease, key string) {
	s.leases.restarting.Store(l.id, l)
	s.waiters.Go(s.tasks.Context(), request{ops: []*pb.RequestOp{opStat(key)}, keepAlive: l.id}, func(res result, err error) {
		defer s.leases.restarting.Delete(l.id)
		if cmp.Or(err, res.err) != nil || res.term != l.term {
			s.leases.discard(l)
			return
		}
		l.started = res.sent
		s.leases.recycle(l)
	})
}

// takeSlotEnd needs s.mu.
func (s *store) takeSlotEnd() string {
	last := len(s.slotEnds) - 1
	if last < 0 {
		return newSlotEnd()
	}
	end := s.slotEnds[last]
	s.slotEnds = s.slotEnds[:last]
	return end
}

// put stores the claim. Its error matches kit.ErrNotSent if no put has left that could do so.
func (s *store) put(ctx context.Context, c *claim, bc backend.Claim) (arrival, error) {
	s.mu.Lock()
	busy := s.isBusy()
	s.mu.Unlock()
	if spare, ok := s.leases.spare(bc.TTL, busy); ok {
		found, err := s.putOn(ctx, spare, c, bc)
		if !is(err, rpctypes.ErrLeaseNotFound) {
			return found, err
		}
		s.mu.Lock()
		if !c.released {
			c.lease = lease{}
		}
		s.mu.Unlock()
	}
	fresh, err := s.leases.grant(ctx, bc.TTL, s.arriving)
	if err != nil {
		return arrival{}, kit.NotSent(err)
	}
	return s.putOn(ctx, fresh, c, bc)
}

// drop forgets a claim that was never sent, unless a Release has it in hand.
func (s *store) drop(c *claim) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !c.released {
		delete(s.claims, c.id)
		s.recycle(c)
	}
}

func (s *store) putOn(ctx context.Context, l lease, c *claim, bc backend.Claim) (arrival, error) {
	s.mu.Lock()
	released, contended := c.released, s.queues[c.prefix] != nil
	if !released {
		c.lease = l
	}
	earlier, long := s.lengths[c.prefix]
	s.mu.Unlock()
	if released {
		s.leases.discard(l)
		return arrival{}, queue.ErrOvertaken
	}

	put := opPut(c.key(), c.value, l.id)
	if bc.Try && bc.Limit == backend.Exclusive {
		put = opIf(put, noKeyUnder(c.prefix))
	}
	ops := []*pb.RequestOp{put}
	// Counting walks the keys, while every other write waits.
	countOthers, countAll := !contended && c.limit != backend.Exclusive, !contended && !long
	if countOthers {
		ops = append(ops, opsCountOutside(c.prefix, c.prefix+slotStart(c.limit))...)
	}
	if countAll {
		ops = append(ops, opRange(countOf(c.prefix)))
	}
	res, err := s.do(ctx, s.acquires, request{ops: ops, group: c.prefix})
	if err != nil {
		return arrival{}, err
	}

	condition := res.replies[0].GetResponseTxn()
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case c.released:
		return arrival{}, queue.ErrOvertaken
	case condition != nil && !condition.Succeeded:
		delete(s.claims, c.id)
		s.recycle(c)
		return arrival{}, backend.ErrBusy
	}
	c.created, c.modified, s.readable = res.revision, res.revision, c.prefix

	count := func(i int) int64 { return res.replies[i].GetResponseRange().GetCount() }
	found := arrival{alike: countOthers && count(1)+count(2) == 0}
	switch {
	case condition != nil:
		found.length = length{keys: 1, revision: c.created}
	case countAll:
		found.length = length{keys: count(len(ops) - 1), revision: c.created}
	default:
		found.length = earlier
		return found, nil
	}
	s.noteLength(c.prefix, found.length)
	return found, nil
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
