package conformance

import (
	"fmt"
	"slices"
	"time"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/internal/claimid"
)

// A revoked claim keeps its name until its holder has let go or it has run out.
var revoking = []testCase{
	{name: "RevokeWaitsForTheHolder", needs: needsReplacer, run: func(s *scene) {
		holder, next, operator := s.client(s.long()), s.client(s.long()), s.client(s.long())
		limits := []int{backend.Exclusive, backend.Shared, 2}
		s.together(2*len(limits), func(i int) {
			name, told := fmt.Sprint(i), i < len(limits)
			first := holder.take(name, mode(limits[i%len(limits)]))
			p := next.queue(name)
			id := operator.inspect(name)[0].ID
			revoked := operator.revoke(name, id)
			e := operator.inspect(name)[0]
			s.expect(e.Held && e.Token == first.Token(), "the revoked claim shows as %+v", e)
			if told {
				s.is(first.Renew(s.ctx), anylock.ErrLost)
			}
			s.stays(p.waiting)
			s.expect(!closed(revoked), "Revoke returned while the holder was at work")

			s.is(first.Unlock(s.ctx), anylock.ErrLost)
			second := p.granted(generous)
			s.await(revoked, generous, "Revoke returns")
			s.expect(second.Token() > first.Token(), "token %d came after %d", second.Token(), first.Token())
			s.is(operator.Revoke(s.ctx, name, id), anylock.ErrLost)
			next.unlock(second)
		})
	}},

	{name: "RevokeOutlastsAHolderOutOfReach", needs: needsReplacer, run: func(s *scene) {
		holder, next, operator := s.faulty(2*short), s.client(s.long()), s.client(s.long())
		first := holder.take(name)
		id := operator.inspect(name)[0].ID
		holder.link.Cut()
		s.must(operator.backend.(backend.Replacer).Replace(s.ctx, s.key(name), id, claimid.Revoked(id)))
		s.must(operator.Close())
		next.lockWithin(short+s.takeover(), name)
		s.is(first.Err(), anylock.ErrLost)
	}},

	// The holder goes on renewing, and never unlocks.
	{name: "RevokedClaimRunsOut", needs: needsReplacer, run: func(s *scene) {
		holder, operator := s.client(2*short), s.client(s.long())
		first := holder.take(name)
		s.must(operator.Revoke(s.timeout(short+s.takeover()), name, operator.inspect(name)[0].ID))
		s.is(first.Err(), anylock.ErrLost)
		s.expect(time.Now().After(first.ValidUntil()), "Revoke returned %v before the lease's end", time.Until(first.ValidUntil()))
		operator.lock(name)
	}},

	{name: "RevokedWaiterJoinsAgain", needs: needsReplacer, run: func(s *scene) {
		holder, waiter, operator := s.client(s.long()), s.client(s.long()), s.client(s.long())
		l := holder.take(name)
		p := waiter.queue(name)
		id := operator.inspect(name)[1].ID
		s.must(operator.Revoke(s.timeout(generous), name, id))
		s.must(l.Renew(s.ctx))
		holder.unlock(l)
		p.granted(generous)
		s.expect(operator.inspect(name)[0].ID != id, "the revoked waiter holds under its old ID")
	}},
}

// revoke starts a Revoke, and returns when the claim has its new ID. The channel
// closes when Revoke has returned.
func (c *client) revoke(name, id string) <-chan struct{} {
	done := c.s.spawn(func() { c.s.must(c.Revoke(c.s.ctx, name, id)) })
	c.s.eventually(generous, "the claim is revoked", func() bool {
		return slices.ContainsFunc(c.inspect(name), func(e anylock.Entry) bool { return e.ID == claimid.Revoked(id) })
	})
	return done
}
