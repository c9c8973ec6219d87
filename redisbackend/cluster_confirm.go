package redisbackend

import (
	"context"
	"fmt"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/backend/kit"
)

// send is n.do, once the Cluster has confirmed n.
func (c *cluster) send(ctx context.Context, m *slotMap, n *member, req request) reply {
	if c.quarantine.length == 0 {
		return n.do(ctx, &req)
	}
	id, err := c.confirm(ctx, m, n, &req)
	if err != nil {
		return reply{err: kit.NotSent(err)}
	}
	r := n.do(ctx, &req)
	r.confirmed = m.asked
	if newer := c.latest().answer; newer != m && r.err == nil && c.hasConfirmed(newer, n, req, id) {
		r.confirmed = newer.asked
	}
	return r
}

// confirm waits until a majority of the primaries vouches for the one that is to serve req,
// and returns its ID. It tells req where n has its marker.
func (c *cluster) confirm(ctx context.Context, m *slotMap, n *member, req *request) (id string, _ error) {
	m.ballot.include(n.arbiter)
	var needed int
	err := m.ballot.await(ctx, func(views map[string]clusterView) bool {
		own, answered := views[n.addr]
		var owner bool
		id, owner = own.server(req, n.addr)
		req.ownsNoSlot = !owner
		if !owner {
			return answered // it is importing its first slot, and has the word of that slot's primary
		}
		req.slotsAbove = uint16(slots - 1 - own.highest[id])
		needed = c.quorum(max(len(own.highest), len(m.primaries)))
		votes := 0
		for _, addr := range m.primaries { // the ballot may have asked former primaries too
			if views[addr].vouchesFor(id, own) {
				votes++
			}
		}
		return votes >= needed
	})
	if c.userSlots != nil && len(m.primaries) < needed {
		return "", fmt.Errorf("%w client: its ClusterSlots function names %d of the Cluster's primaries, and must name them all", backend.ErrInvalid, len(m.primaries))
	}
	if err != nil {
		return "", fmt.Errorf("asking the Cluster about %s: %w", n.addr, err)
	}
	return id, nil
}

// hasConfirmed reports whether m routes req to n, and the answers are in that confirm it as the primary id.
func (c *cluster) hasConfirmed(m *slotMap, n *member, req request, id string) bool {
	if owner, _ := m.owner(req.slot()); owner.Addr != n.addr {
		return false
	}
	now, cancel := context.WithCancel(context.Background())
	cancel()
	confirmed, err := c.confirm(now, m, n, &req)
	return err == nil && confirmed == id
}

// vouchesFor reports whether v has id as a primary, and knows of no successor. own is id's view.
//
// A node leaves a slot that it is importing with its former owner, so it can list a replaced
// primary beside the successor. That is one which has id's slots, and which id does not know as a primary.
func (v clusterView) vouchesFor(id string, own clusterView) bool {
	if _, primary := v.highest[id]; !primary {
		return false
	}
	for _, slot := range []int{own.lowest[id], own.highest[id]} {
		owner, _ := v.owner(uint16(slot))
		if _, known := own.highest[owner.ID]; !known {
			return false
		}
	}
	return true
}
