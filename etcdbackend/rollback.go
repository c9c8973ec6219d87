package etcdbackend

import (
	"context"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/anylock/anylock/backend/kit"
)

// linearized makes a call that goes through a majority, and notes its revision.
func linearized[Reply interface{ GetHeader() *pb.ResponseHeader }](s *store, mode resend, call func() (Reply, error)) (Reply, error) {
	before := s.rollback.Highest()
	reply, err := call()
	// One stale read, from a member with a bug, must not stop the client for good. A
	// call that cannot be repeated is a write, and has been through the log.
	if err == nil && mode == repeatable && reply.GetHeader().GetRevision() < before {
		reply, err = call()
	}
	if err == nil {
		s.rollback.Confirm(before, reply.GetHeader().GetRevision())
	}
	return reply, err
}

// watchForRollback ends every claim once the store has gone back. That breaks the
// connection, so each new one is tried at once, and not at the next renewal.
func (s *store) watchForRollback() {
	var tried *link
	for s.rollback.Err() == nil {
		if !kit.Sleep(s.route.ctx, sweepEvery) {
			return
		}
		key, live := s.anyLiveKey()
		if !live {
			continue
		}
		ctx, cancel := context.WithTimeout(s.route.ctx, searchFor)
		l, err := s.route.await(ctx)
		if err == nil && l != tried {
			if _, err := s.read(ctx, &pb.RangeRequest{Key: []byte(key), CountOnly: true}); err == nil {
				tried = l
			}
		}
		cancel()
	}

	var holders []func()
	s.mu.Lock()
	for _, c := range s.claims {
		if c.lost != nil && !c.released {
			holders = append(holders, c.lost)
		}
	}
	s.mu.Unlock()
	s.board.WakeAll()
	for _, lost := range holders {
		go lost() // It may close the backend, which waits for this task.
	}
}

// anyLiveKey returns a key that this client is sure to have the right to read.
func (s *store) anyLiveKey() (key string, ok bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, c := range s.claims {
		if !c.released && time.Now().Before(c.lease.until()) {
			return c.key(), true
		}
	}
	return "", false
}
