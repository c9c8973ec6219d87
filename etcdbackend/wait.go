package etcdbackend

import (
	"context"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/backend/kit"
	"github.com/anylock/anylock/internal/ordered"
)

// keepWatchFor is how long the watch of one key outlasts its waiter. On a busy name, that tends to be
// back soon, behind the same slot. And a watch that starts amid writes can be 100 ms late.
const keepWatchFor = time.Second

// watch tells the waitQueue of a name of deletions. A lone waiter with one blocker watches that
// key, so a release is heard by one of many processes. Otherwise one watch of the
// whole queue serves all its waiters, and a hand-off needs no listing.
type watch struct {
	prefix string
	slot   string // the one watched, or empty for all
	cancel context.CancelFunc

	// Guarded by store.mu.
	created int64     // the revision of the claim in that slot
	idle    time.Time // since when it has had no waiter, or zero
}

func (w *watch) seesAll() bool { return w.slot == "" }

func (s *store) Wait(ctx context.Context, t backend.Ticket) (token int64) {
	s.mu.Lock()
	c := s.claims[t.ID]
	if c == nil || c.queue == nil || !s.watchBlockers(c) {
		s.mu.Unlock()
		return 0
	}
	q := c.queue
	s.mu.Unlock()
	sample := q.Sample(c.position())
	s.wakeups.Wait(ctx, t.ID)

	// This needs no quorum: a member that has c's key has seen every key ahead of it created.
	ops := c.reads(sample)
	for _, op := range ops {
		op.GetRequestRange().Serializable = true
	}
	res, err := s.do(ctx, s.waiters, request{ops: ops})
	if err != nil {
		return 0
	}
	if _, err := c.check(q, sample, res.replies); err != nil {
		return 0
	}
	t, _ = s.ticket(c, t.Claim)
	if !t.Held || c.wait.Unwritten() > 0 { // which is for Renew to write
		return 0
	}
	c.wait.End()
	return t.Token
}

// watchBlockers reports whether the waiter c has any. It needs s.mu.
func (s *store) watchBlockers(c *claim) bool {
	q := c.queue
	blockers := q.Blockers(c.position())
	if len(blockers) == 0 {
		return false
	}
	var only ordered.Position
	if len(q.waiters) == 1 && len(blockers) == 1 {
		only = blockers[0]
	}
	if old := s.watches[q.prefix]; old != nil {
		if old.seesAll() || old.slot == only.Key {
			old.created, old.idle = only.Order, time.Time{}
			return true
		}
		old.cancel()
	}
	ctx, cancel := context.WithCancel(s.tasks.Context())
	w := &watch{prefix: q.prefix, slot: only.Key, created: only.Order, cancel: cancel}
	s.watches[q.prefix] = w
	s.tasks.Go(func() { s.keepWatch(ctx, w) })
	return true
}

// idleWatch is for a name whose last waiter has left. It needs s.mu.
func (s *store) idleWatch(prefix string) {
	w := s.watches[prefix]
	switch {
	case w == nil:
	case w.seesAll():
		w.cancel()
		delete(s.watches, prefix)
	default:
		w.idle = time.Now()
	}
}

func (s *store) endIdleWatches(context.Context) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for prefix, w := range s.watches {
		if !w.idle.IsZero() && time.Since(w.idle) > keepWatchFor {
			w.cancel()
			delete(s.watches, prefix)
		}
	}
}

// keepWatch starts over whenever the watch ends. Each start reads what it has
// missed, so neither a compaction nor a change of member loses a deletion.
func (s *store) keepWatch(ctx context.Context, w *watch) {
	for wait := minRedial; ctx.Err() == nil; wait = min(2*wait, searchFor/8) {
		if cn, err := s.router.await(ctx); err == nil {
			_ = cn.run(ctx, func(ctx context.Context, cn *conn) error { return s.follow(ctx, cn, w) })
		}
		kit.Sleep(ctx, wait)
	}
}

func (s *store) follow(ctx context.Context, cn *conn, w *watch) error {
	// No start revision: the server serves one in the past only every 100 ms.
	options := []clientv3.OpOption{clientv3.WithFilterPut(), clientv3.WithCreatedNotify()}
	if w.seesAll() {
		options = append(options, clientv3.WithPrefix())
	}
	for news := range cn.watcher.Watch(ctx, w.prefix+w.slot, options...) {
		if err := news.Err(); err != nil {
			// All watches share a stream, which keeps the token that it was opened with.
			if watchDenied(err) {
				cn.drop()
			}
			return err
		}
		if news.Created {
			if err := s.catchUp(ctx, w); err != nil {
				return err
			}
		}
		for _, event := range news.Events {
			s.departed(w, ordered.Position{Order: event.Kv.ModRevision - 1, Key: string(event.Kv.Key[len(w.prefix):])})
		}
	}
	return ctx.Err()
}

// catchUp finds the deletions that came before the watch.
func (s *store) catchUp(ctx context.Context, w *watch) error {
	s.mu.Lock()
	q, only := s.queues[w.prefix], ordered.Position{Order: w.created, Key: w.slot}
	s.mu.Unlock()
	switch {
	case q == nil:
		return nil // a later waiter reads the queue for itself
	case w.seesAll():
		return q.Refresh(ctx)
	}
	res, err := s.do(ctx, s.waiters, request{ops: []*pb.RequestOp{opStat(w.prefix + w.slot)}})
	if err == nil && !isAt(res.replies[0], only.Order) {
		s.departed(w, only)
	}
	return err
}

func (s *store) departed(w *watch, gone ordered.Position) {
	s.mu.Lock()
	defer s.mu.Unlock()
	q := s.queues[w.prefix]
	if q == nil {
		return
	}
	q.Remove(gone)
	if w.seesAll() {
		return
	}
	// The queue has not heard of the others ahead, so its waiter has to look.
	for _, id := range q.waiters {
		s.wakeups.Wake(id)
	}
}
