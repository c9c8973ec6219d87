package etcdbackend

import (
	"context"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/backend/kit"
)

// watch tells a line of deletions. A lone waiter with one blocker watches that
// key, so a release is heard by one of many processes. Otherwise one watch of the
// whole queue serves all the line's waiters, and a hand-off needs no scan.
type watch struct {
	line   *line
	only   place // the one claim watched, or zero for all
	cancel context.CancelFunc
}

func (s *store) Wait(ctx context.Context, t backend.Ticket) (token int64) {
	s.mu.Lock()
	c := s.claims[t.ID]
	if c == nil || c.line == nil || !s.watchBlockers(c) {
		s.mu.Unlock()
		return 0
	}
	l, ahead := c.line, c.line.sample(c)
	s.mu.Unlock()
	s.board.Wait(ctx, t.ID)

	if err := s.glance(ctx, c, l, ahead); err != nil {
		return 0
	}
	t, _ = s.ticket(c, t.Claim)
	return t.Token
}

// glance fails unless c is still there, and strikes those ahead that are not. It
// needs no quorum: a member that has c's key has seen every key ahead of it created.
func (s *store) glance(ctx context.Context, c *claim, l *line, ahead sample) error {
	ops := ahead.reads(c)
	for _, op := range ops {
		op.GetRequestRange().Serializable = true
	}
	res, err := s.do(ctx, s.waiters, request{ops: ops})
	if err != nil {
		return err
	}
	_, err = s.learn(c, l, ahead, res.replies)
	return err
}

// watchBlockers reports whether the waiter c has any. It needs s.mu.
func (s *store) watchBlockers(c *claim) bool {
	blockers := c.line.blockers(c)
	if len(blockers) == 0 {
		return false
	}
	w := &watch{line: c.line}
	if len(c.line.waiters) == 1 && len(blockers) == 1 {
		w.only = blockers[0]
	}
	if old := c.line.watch; old != nil {
		if old.only.created == 0 || old.only == w.only {
			return true
		}
		old.cancel()
	}
	ctx, cancel := context.WithCancel(s.route.ctx)
	w.cancel, c.line.watch = cancel, w
	s.route.spawn(func() { s.keepWatch(ctx, w) })
	return true
}

// keepWatch starts over whenever the watch ends. Each start reads what it has
// missed, so neither a compaction nor a change of member loses a deletion.
func (s *store) keepWatch(ctx context.Context, w *watch) {
	for wait := minRedial; ctx.Err() == nil; wait = min(2*wait, searchFor/8) {
		if l, err := s.route.await(ctx); err == nil {
			_ = l.run(ctx, func(ctx context.Context, l *link) error { return s.follow(ctx, l, w) })
		}
		kit.Sleep(ctx, wait)
	}
}

func (s *store) follow(ctx context.Context, l *link, w *watch) error {
	// No start revision: the server serves one in the past only every 100 ms.
	options := []clientv3.OpOption{clientv3.WithFilterPut(), clientv3.WithCreatedNotify()}
	if w.only.created == 0 {
		options = append(options, clientv3.WithPrefix())
	}
	for news := range l.watcher.Watch(ctx, w.line.prefix+w.only.slot, options...) {
		if err := news.Err(); err != nil {
			// All watches share a stream, which keeps the token that it was opened with.
			if watchDenied(err) {
				l.drop()
			}
			return err
		}
		if news.Created {
			if err := s.catchUp(ctx, w); err != nil {
				return err
			}
		}
		for _, event := range news.Events {
			s.departed(w, place{event.Kv.ModRevision - 1, string(event.Kv.Key[len(w.line.prefix):])})
		}
	}
	return ctx.Err()
}

// catchUp finds the deletions that came before the watch.
func (s *store) catchUp(ctx context.Context, w *watch) error {
	if w.only.created == 0 {
		return s.rescan(ctx, w.line)
	}
	res, err := s.do(ctx, s.waiters, request{ops: []*pb.RequestOp{opStat(w.line.prefix + w.only.slot)}})
	if err == nil && !w.only.shownBy(res.replies[0]) {
		s.departed(w, w.only)
	}
	return err
}

func (s *store) departed(w *watch, gone place) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.strike(w.line, gone)
	if w.only.created != 0 {
		// The line has not heard of the others ahead, so its waiter has to look.
		for _, waiter := range w.line.waiters {
			s.board.Wake(waiter.id)
		}
	}
}
