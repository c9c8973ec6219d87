package redisbackend

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/backend/kit"
)

// send is n.do, once the Cluster has confirmed n.
func (c *cluster) send(ctx context.Context, m *slotMap, n *node, req request) reply {
	if c.quarantine.length == 0 {
		return n.do(ctx, &req)
	}
	asked, err := c.confirm(ctx, m, n, &req)
	if err != nil {
		return reply{err: kit.NotSent(err)}
	}
	r := n.do(ctx, &req)
	r.confirmed = asked
	if newer := c.latest().answer; newer != m && r.err == nil {
		if asked, ok := c.hasConfirmed(newer, n, req); ok && asked.After(r.confirmed) {
			r.confirmed = asked
		}
	}
	return r
}

// confirm waits until a majority of the primaries counts n as one of them, and returns when
// the first of that majority was asked. It tells req where n has its marker.
func (c *cluster) confirm(ctx context.Context, m *slotMap, n *node, req *request) (asked time.Time, _ error) {
	m.ballot.include(n.arbiter)
	var needed int
	err := m.ballot.await(ctx, func(views map[string]clusterView) bool {
		own, answered := m.ownView(views, n, req)
		if !answered {
			return false
		}
		id, owner := own.server(req, n.addr)
		req.ownsNoSlot = !owner
		if !owner {
			asked = m.asked
			return true // it is importing its first slot, and has the word of that slot's primary
		}
		req.slotsAbove = uint16(slots - 1 - own.highest[id])
		needed = c.quorum(max(len(own.highest), len(m.primaries)))
		votes := m.votesFor(views, id)
		if len(votes) < needed {
			return false
		}
		asked = votes[len(votes)-needed] // any majority will do, and the latest gives the longest trust
		return true
	})
	if c.userSlots != nil && len(m.primaries) < needed {
		return time.Time{}, fmt.Errorf("%w client: its ClusterSlots function names %d of the Cluster's primaries, and must name them all", backend.ErrInvalid, len(m.primaries))
	}
	if err != nil {
		return time.Time{}, fmt.Errorf("asking the Cluster about %s: %w", n.addr, err)
	}
	return asked, nil
}

// hasConfirmed is confirm without waiting. It fails too if m routes req to another node.
func (c *cluster) hasConfirmed(m *slotMap, n *node, req request) (asked time.Time, ok bool) {
	if owner, _ := m.owner(req.slot()); owner.Addr != n.addr {
		return time.Time{}, false
	}
	now, cancel := context.WithCancel(context.Background())
	cancel()
	asked, err := c.confirm(now, m, n, &req)
	return asked, err == nil
}

// ownView returns n's answer among views. On a slow link, that answer and a renewal take turns at
// n's one connection. So a renewal makes do with n's last answer, if the others show no change.
func (m *slotMap) ownView(views map[string]clusterView, n *node, req *request) (clusterView, bool) {
	if own, answered := views[n.addr]; answered {
		return own, true
	}
	last := n.arbiter.last.Load()
	if req.lane == holders && last != nil && last.agrees(m.clusterView, req.slot(), n.addr) {
		return *last, true
	}
	return clusterView{}, false
}

// votesFor returns a time for each primary whose view has id as a primary: when it was asked. The earliest is first.
func (m *slotMap) votesFor(views map[string]clusterView, id string) []time.Time {
	votes := make([]time.Time, 0, len(m.primaries))
	for _, addr := range m.primaries { // the ballot may have asked former primaries too
		if _, primary := views[addr].highest[id]; primary {
			votes = append(votes, views[addr].sent)
		}
	}
	slices.SortFunc(votes, time.Time.Compare)
	return votes
}
