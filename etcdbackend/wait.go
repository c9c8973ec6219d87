package etcdbackend

import (
	"context"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/anylock/anylock/backend"
)

// watch tells a line of deletions. A lone waiter with one blocker watches that
// key, so a release is heard by one of many processes. Otherwise one watch of the
// whole queue serves all the line's waiters, and a hand-off needs no scan.
type watch struct {
	line   *line
	id     string // of the one claim watched, or empty for all
	cancel context.CancelFunc
}

func (s *store) Wait(ctx context.Context, t backend.Ticket) {
	if s.watchBlockers(t.ID) {
		s.board.Wait(ctx, t.ID)
	}
}

// watchBlockers reports whether the claim has any.
func (s *store) watchBlockers(id string) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	c := s.claims[id]
	if c == nil || c.line == nil {
		return false
	}
	blockers := c.line.blockers(c)
	if len(blockers) == 0 {
		return false
	}
	w := &watch{line: c.line}
	if len(c.line.waiters) == 1 && len(blockers) == 1 {
		w.id = blockers[0]
	}
	if old := c.line.watch; old != nil {
		if old.id == "" || old.id == w.id {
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
		pause(ctx, wait)
	}
}

func (s *store) follow(ctx context.Context, l *link, w *watch) error {
	// No start revision: the server serves one in the past only every 100 ms.
	options := []clientv3.OpOption{clientv3.WithFilterPut(), clientv3.WithCreatedNotify()}
	if w.id == "" {
		options = append(options, clientv3.WithPrefix())
	}
	for news := range l.watcher.Watch(ctx, w.line.prefix+w.id, options...) {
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
			s.departed(w, string(event.Kv.Key[len(w.line.prefix):]))
		}
	}
	return ctx.Err()
}

// catchUp finds the deletions that came before the watch.
func (s *store) catchUp(ctx context.Context, w *watch) error {
	if w.id == "" {
		return s.rescan(ctx, w.line)
	}
	res, err := s.do(ctx, s.waiters, request{ops: []*pb.RequestOp{opExists(w.line.prefix + w.id)}})
	if err == nil && res.replies[0].GetResponseRange().GetCount() == 0 {
		s.departed(w, w.id)
	}
	return err
}

func (s *store) departed(w *watch, id string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.strike(w.line, id)
	if w.id != "" {
		// The line has not heard of the others ahead, so its waiter has to look.
		for waiter := range w.line.waiters {
			s.board.Wake(waiter)
		}
	}
}
