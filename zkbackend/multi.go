package zkbackend

import (
	"context"
	"errors"
	"math"
	"slices"
	"sync/atomic"

	"github.com/go-zookeeper/zk"

	"github.com/anylock/anylock/backend/kit"
	"github.com/anylock/anylock/backend/queue"
	"github.com/anylock/anylock/internal/ordered"
)

// write is one claim's share of a Multi.
type write struct {
	ops []any // as the driver takes them
	// group keeps writes out of one Multi: see ordered.Pack.
	group string

	taken  atomic.Bool   // by a sender, or by withdraw
	landed chan struct{} // closed once the driver is done with it, and the rest is set

	replies []zk.MultiResponse
	session int64 // the driver's, when the reply had come
	err     error
}

func newWrite(group string, ops ...any) *write {
	return &write{ops: ops, group: group, landed: make(chan struct{})}
}

// withdraw sees to it that w is never sent, unless it has been.
func (w *write) withdraw() {
	if w.taken.CompareAndSwap(false, true) {
		w.err = queue.ErrOvertaken
		close(w.landed)
	}
}

// didNothing reports whether w is known to have had no effect, now or later.
func (w *write) didNothing() bool {
	select {
	case <-w.landed:
		return rejected(w.err) || errors.Is(w.err, queue.ErrOvertaken)
	default:
		return false
	}
}

// rejected reports whether the server has answered that it did nothing.
func rejected(err error) bool {
	return err != nil && unless(err, zk.ErrNoNode, zk.ErrBadVersion, zk.ErrNoAuth, zk.ErrInvalidACL, zk.ErrNoChildrenForEphemerals, zk.ErrNotEmpty) == nil
}

// maxBatch is, with the longest names and owners, a third of the server's largest packet.
const maxBatch = 64

type lane = kit.Lane[*write, struct{}]

func (s *store) newLane() *lane {
	ready := func(ctx context.Context) (context.Context, error) { return ctx, s.session.ready(ctx) }
	return kit.NewLane(kit.LaneConfig[*write, struct{}]{Max: maxBatch, Depth: 16, Ready: ready, Send: s.sendBatch, Direct: s.sendBatch})
}

// sendBatch leaves each write's outcome in it.
func (s *store) sendBatch(ctx context.Context, writes []*write) ([]struct{}, error) {
	return call(ctx, s.session, func(conn *zk.Conn) ([]struct{}, error) {
		wanted := slices.DeleteFunc(slices.Clone(writes), func(w *write) bool { return w.taken.Swap(true) })
		multis := ordered.Pack(wanted, math.MaxInt, func(w *write) (int, string) { return len(w.ops), w.group })
		return make([]struct{}, len(writes)), kit.Each(len(multis), func(i int) error {
			commit(conn, multis[i])
			return nil
		})
	})
}

// send returns nil if w was committed.
func (s *store) send(ctx context.Context, lane *lane, w *write) error {
	if _, err := lane.Do(ctx, w); err != nil {
		w.withdraw()
		return s.session.explain(err)
	}
	<-w.landed
	return s.session.explain(w.err)
}

// commit sends writes in one Multi, or one each if any is rejected.
func commit(conn *zk.Conn, writes []*write) {
	var ops []any
	for _, w := range writes {
		ops = append(ops, w.ops...)
	}
	replies, err := conn.Multi(ops...)
	if rejected(err) && len(writes) > 1 {
		_ = kit.Each(len(writes), func(i int) error {
			commit(conn, writes[i:i+1])
			return nil
		})
		return
	}
	for _, w := range writes {
		w.session, w.err = conn.SessionID(), err
		if err == nil {
			w.replies, replies = replies[:len(w.ops)], replies[len(w.ops):]
		}
		close(w.landed)
	}
}
