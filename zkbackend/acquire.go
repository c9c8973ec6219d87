package zkbackend

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path"
	"sync"
	"sync/atomic"
	"time"

	"github.com/go-zookeeper/zk"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/internal/ordered"
)

const (
	// maxClaims keeps a name's listing under the megabyte that Java clients can read.
	maxClaims = 15_000
	// maxPathBytes keeps the transaction that ends a session, which names all its
	// nodes, under the megabyte past which it takes the ensemble down.
	maxPathBytes = 1_000_000
)

// claim is what this backend knows of a claim that it made.
type claim struct {
	id        string
	queue     *nameQueue
	pathBytes int
	lost      func()      // may be nil
	lasting   atomic.Bool // its node is persistent
	wait      ordered.WaitTime

	turn    sync.Mutex // held throughout a Renew, and guards data
	data    claimData
	version atomic.Int32 // the last of its node that is known to have its ID

	// The rest is guarded by store.mu.
	creation  *write // kept while its outcome is unknown
	node      node
	session   int64
	token     int64
	held      bool
	followers map[string]bool // the IDs of the waiters that follow it: see followed
	until     time.Time
	expiry    *time.Timer
	over      bool // released or expired
	expired   bool
	replaced  bool // its node has another ID, and stays until that is released or runs out
}

func (c *claim) path() string { return c.queue.path + "/" + c.node.Key }

func (s *store) Acquire(ctx context.Context, bc backend.Claim) (backend.Ticket, error) {
	if err := s.rollback.Err(); err != nil {
		return backend.Ticket{}, err
	}
	c, err := s.register(bc)
	if err != nil {
		return backend.Ticket{}, err
	}
	count, err := s.create(ctx, c, bc)
	err = cmp.Or(s.rollback.Err(), err)
	switch {
	case err != nil && !backend.IsPermanent(err) && s.dropIfUnsent(c):
		return backend.Ticket{}, fmt.Errorf("%w: %w", backend.ErrNoClaim, err)
	case err != nil:
		return backend.Ticket{}, err
	case saturated(c.node):
		// Newcomers are turned away until the queue has drained, and then start afresh.
		defer func() { _ = s.removeParent(ctx, c.queue.path) }()
		return ordered.Withdraw(ctx, s, bc, fmt.Errorf("the sequence numbers under %q have run out; they restart when that node is deleted", c.queue.path))
	case count > maxClaims:
		return ordered.Withdraw(ctx, s, bc, fmt.Errorf("%w: a name on ZooKeeper takes at most %d holders and waiters", backend.ErrInvalid, maxClaims))
	case count > 1:
		if err := s.join(ctx, c, count, bc.Try); err != nil {
			return backend.Ticket{}, err
		}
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

// join finds out whether a claim that is not alone holds. ZooKeeper cannot list part of a queue, so
// it is listed only if the view can show neither that the claim holds nor that it must wait.
func (s *store) join(ctx context.Context, c *claim, count int32, try bool) (err error) {
	if holds, _ := c.queue.Holds(c.node); holds {
		return nil
	}
	if count <= shortQueue || try && c.node.Limit != backend.Exclusive {
		err = s.refresh(ctx, c.queue)
	} else {
		err = s.sample(ctx, c)
	}
	if err == nil && try {
		return s.evictBlockers(ctx, c)
	}
	return err
}

func (s *store) register(bc backend.Claim) (*claim, error) {
	dir := s.queuePath(bc.Key)
	const lengthField = 4
	c := &claim{
		id: bc.ID, lost: bc.Lost, data: claimData{id: bc.ID, ttl: bc.TTL, owner: bc.Owner},
		pathBytes: lengthField + len(dir) + 1 + len(nodePrefix(bc)) + sequenceDigits,
	}
	c.lasting.Store(bc.Lasting)

	s.mu.Lock()
	defer s.mu.Unlock()
	if s.pathBytes+c.pathBytes > maxPathBytes {
		return nil, fmt.Errorf("%w: this client has %d claims, and their paths fill the %d bytes that one ZooKeeper session can safely own; use shorter names or another client",
			backend.ErrInvalid, len(s.claims), maxPathBytes)
	}
	s.useIndex(dir)
	c.queue = s.queueAt(dir)
	c.queue.claims++
	s.claims[c.id] = c
	s.pathBytes += c.pathBytes
	return c, nil
}

// unregister needs s.mu.
func (s *store) unregister(c *claim) {
	delete(s.claims, c.id)
	delete(s.orphans, c)
	c.queue.claims--
	s.pathBytes -= c.pathBytes
	c.queue.used = time.Now()
}

// dropIfUnsent forgets a claim whose creation has failed, if it has no node and never will.
func (s *store) dropIfUnsent(c *claim) (dropped bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if c.over || c.node.Key != "" || c.creation != nil && !c.creation.didNothing() {
		return false
	}
	s.unregister(c)
	return true
}

// create makes the claim's node, and returns how many children its parent then had.
func (s *store) create(ctx context.Context, c *claim, bc backend.Claim) (count int32, err error) {
	for {
		parent, err := s.prepare(ctx, c.queue)
		if err != nil {
			return 0, err
		}
		w, err := s.creation(ctx, c, bc, parent)
		if err != nil {
			return 0, err
		}
		p, err := s.session.promise(ctx, true)
		if err != nil {
			return 0, err
		}
		s.mu.Lock()
		c.creation = w
		if c.over {
			w.withdraw()
		}
		s.mu.Unlock()

		sent, before := time.Now(), s.rollback.Highest()
		err = s.send(ctx, s.acquires, w)
		if errors.Is(err, zk.ErrNoNode) {
			s.forgetParent(c.queue, parent)
			continue
		}
		if err != nil {
			return 0, err
		}
		if w.session != p.session {
			return 0, zk.ErrSessionExpired
		}

		zxid, stat, err := s.outcome(ctx, w.replies, parent, sent)
		if err != nil {
			return 0, err
		}
		s.rollback.Confirm(before, zxid)
		s.mu.Lock()
		c.node, _ = parseNode(path.Base(w.replies[0].String))
		c.creation, c.session, c.token, c.held = nil, p.session, zxid, stat.NumChildren == 1
		s.extend(c, sent, bc.TTL, p)
		if !c.held && !c.over {
			c.queue.add(c.node, stat.Czxid)
		}
		s.mu.Unlock()
		return stat.NumChildren, nil
	}
}

// creation returns the write that makes the claim's node.
func (s *store) creation(ctx context.Context, c *claim, bc backend.Claim, p *parent) (*write, error) {
	create := &zk.CreateRequest{Path: c.queue.path + "/" + nodePrefix(bc), Data: c.data.encode(c.id), Acl: s.acl(), Flags: zk.FlagEphemeralSequential}
	w := newWrite(c.queue.path, create)
	if p.ours() {
		// Only a write to the parent returns a Stat, which has the zxid and the count.
		w.ops = append(w.ops, &zk.SetDataRequest{Path: c.queue.path, Data: p.data, Version: anyVersion})
	}
	if !bc.Lasting {
		return w, nil
	}
	create.Flags = zk.FlagSequence
	ops, err := s.indexing(ctx, c)
	w.ops = append(w.ops, ops...)
	return w, err
}

// outcome returns the zxid of a creation, and the Stat of the parent with
// the new child. A parent that is not ours is only read, as its data may be in use.
func (s *store) outcome(ctx context.Context, replies []zk.MultiResponse, p *parent, sent time.Time) (zxid int64, stat *zk.Stat, err error) {
	if p.ours() {
		s.leader.note(replies[1].Stat, sent)
		return replies[1].Stat.Mzxid, replies[1].Stat, nil
	}
	parent, err := s.session.get(ctx, path.Dir(replies[0].String))
	if err != nil {
		return 0, nil, err
	}
	// Read second, this also shows that the node was among those counted.
	child, err := s.session.get(ctx, replies[0].String)
	if err != nil {
		return 0, nil, err
	}
	s.leader.note(child.stat, sent)
	return child.stat.Czxid, parent.stat, nil
}

// ticket returns what is known of c.
func (s *store) ticket(c *claim, bc backend.Claim) (backend.Ticket, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	holds, found := c.queue.Holds(c.node)
	if c.over || !c.held && !found || s.rollback.Err() != nil {
		return backend.Ticket{}, backend.ErrLost
	}
	t := backend.Ticket{Claim: bc, Until: c.until}
	if holds && !c.held {
		c.held = true
		s.wakeFollowers(c)
	}
	if c.held {
		t.Held, t.Token = true, c.token
	}
	return t, nil
}
