package zkbackend

import (
	"context"
	"errors"
	"sync/atomic"

	"github.com/go-zookeeper/zk"

	"github.com/anylock/anylock/backend/kit"
)

// write is one claim's share of a Multi.
type write struct {
	ops []any // as the driver takes them
	// apart keeps writes out of one Multi. Nodes that are created together have one
	// zxid, and so one token.
	apart string

	taken  atomic.Bool   // by a sender, or by withdraw
	landed chan struct{} // closed once the driver is done with it, and the rest is set

	replies []zk.MultiResponse
	session int64 // the driver's, when the reply had come
	err     error
}

func newWrite(apart string, ops ...any) *write {
	return &write{ops: ops, apart: apart, landed: make(chan struct{})}
}

// withdraw sees to it that w is never sent, unless it has been.
func (w *write) withdraw() {
	if w.taken.CompareAndSwap(false, true) {
		w.err = errWithdrawn
		close(w.landed)
	}
}

var errWithdrawn = errors.New("the claim was released before it was made")

// rejected reports whether the server has answered that it did nothing.
func rejected(err error) bool {
	return err != nil && unless(err, zk.ErrNoNode, zk.ErrBadVersion, zk.ErrNoAuth, zk.ErrInvalidACL, zk.ErrNoChildrenForEphemerals) == nil
}

type lane = kit.Lane[*write, struct{}]

func (s *store) newLane() *lane {
	return kit.NewLane(kit.LaneConfig[*write, struct{}]{
		// With the longest names and owners, this is a third of the server's largest packet.
		Max: 64,
		Send: func(ctx context.Context, writes []*write) ([]struct{}, error) {
			return call(ctx, s.session, func(conn *zk.Conn) ([]struct{}, error) {
				multis := pack(writes)
				return make([]struct{}, len(writes)), kit.Each(len(multis), func(i int) error {
					commit(conn, multis[i])
					return nil
				})
			})
		},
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

// pack shares the writes that are still wanted out among Multis.
func pack(writes []*write) (multis [][]*write) {
	next := map[string]int{} // the first Multi that a write may join
	for _, w := range writes {
		if !w.taken.CompareAndSwap(false, true) {
			continue
		}
		at := next[w.apart]
		if at == len(multis) {
			multis = append(multis, nil)
		}
		if multis[at] = append(multis[at], w); w.apart != "" {
			next[w.apart] = at + 1
		}
	}
	return multis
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
		if w.session, w.err = conn.SessionID(), err; err == nil {
			w.replies, replies = replies[:len(w.ops)], replies[len(w.ops):]
		}
		close(w.landed)
	}
}
