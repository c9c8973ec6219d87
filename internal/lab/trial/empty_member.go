package trial

import (
	"context"
	"errors"
	"strings"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/internal/lab/scene"
	"github.com/anylock/anylock/internal/lab/worker"
	"github.com/anylock/anylock/internal/testenv/servers"
)

const emptyMemberStory = "A grant reaches two of the three servers. One of those restarts empty while the other is down, " +
	"the holder is out of reach, and its rivals have not yet asked."

// lostRounds of locking put the holder's token out of reach of a rival's first tries.
const lostRounds = 25

// emptyMember has a majority of a consensus store forget a grant. The comments name the
// accidents that would hide that. A trial that meets another counts as not exercised.
func emptyMember(s *stage) {
	leader, others := s.leader()
	wiped, behind := others[0], others[1]
	s.rest()
	// A follower that has missed the last release would refuse the rivals for that claim.
	s.Do("bring a follower up to date", s.lockElsewhere(behind, 2))
	// Killed and not isolated, so that no client stays with it.
	end := s.Begin("a follower is behind")
	s.Do("stop a follower", on(kill, behind))
	s.Do("make writes that will be lost", s.lockElsewhere(leader, lostRounds))
	// The rivals rest on: one that has seen a lost revision refuses the store.
	held := s.askLong()
	// A holder that reaches the store would notice the loss, and might do so first.
	s.holder.Link(worker.Cut)
	s.Do("kill the other two", on(kill, leader, wiped))
	end()

	s.Inflict("it returns, beside an empty server", func(ctx context.Context) error {
		if err := wiped.Wipe(); err != nil {
			return err
		}
		// An empty etcd member refuses to start if a peer that knows it answers in time.
		if err := wiped.Boot(ctx); err != nil {
			return err
		}
		if err := behind.Start(ctx); err != nil {
			return err
		}
		return wiped.Start(ctx)
	})
	s.Do("wait until the two serve", s.lockElsewhere(behind, 1))

	c := s.challenge(held)
	s.Require(c.next.Within(scene.Generous), "the two servers let no rival in")
	c.decide()
	s.holder.Link(worker.Heal)
}

// lockElsewhere returns a step that locks and unlocks a name that no worker wants, through
// one server. That server then has every write that came before.
func (s *stage) lockElsewhere(n *servers.Node, rounds int) func(context.Context) error {
	return func(ctx context.Context) error {
		scheme, _, _ := strings.Cut(s.d.URL, "://")
		client, err := anylock.Open(ctx, scheme+"://"+n.Addr)
		if err != nil {
			return err
		}
		for i := 0; i < rounds && err == nil; i++ {
			err = client.Do(ctx, "elsewhere", func(context.Context, anylock.Lease) error { return nil })
		}
		return errors.Join(err, client.Close())
	}
}
