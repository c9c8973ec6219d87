package etcdbackend

import (
	"context"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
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
	context.AfterFunc(s.rollback.Context(), s.loseAll)
	var tried *conn
	s.tasks.Every(sweepEvery, func(ctx context.Context) {
		key, live := s.anyLiveKey()
		if !live {
			return
		}
		ctx, cancel := context.WithTimeout(ctx, searchFor)
		defer cancel()
		cn, err := s.router.await(ctx)
		if err != nil || cn == tried {
			return
		}
		if _, err := s.read(ctx, &pb.RangeRequest{Key: []byte(key), CountOnly: true}); err == nil {
			tried = cn
		}
	})
}

func (s *store) loseAll() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, c := range s.claims {
		if c.lost != nil && !c.released {
			go c.lost() // without s.mu
		}
	}
	s.wakeups.WakeAll()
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
