package trial

import (
	"context"
	"errors"
	"slices"

	"github.com/anylock/anylock/internal/lab/worker"
	"github.com/anylock/anylock/internal/servers"
)

var (
	kill    = (*servers.Node).Kill
	isolate = (*servers.Node).Isolate
)

// whileHeld returns a script that does something just after a grant.
func whileHeld(story string, do func(*stage)) []script {
	return []script{{story, func(s *stage) {
		s.rest()
		c := s.grantAndChallenge()
		do(s)
		c.decide()
	}}}
}

func bounce(n *servers.Node, wipe bool) func(context.Context) error {
	return func(ctx context.Context) error {
		err := n.Kill()
		if err == nil && wipe {
			err = n.Wipe()
		}
		if err != nil {
			return err
		}
		return n.Start(ctx)
	}
}

func restart(store Store) []script {
	switch store.shape {
	case consensus:
		return whileHeld("Just after a grant, all three servers are killed and restarted.", func(s *stage) {
			s.Inflict("all servers restarted", s.d.Restart)
		})
	case redlock:
		return whileHeld("Just after a grant by all five nodes, one is killed and restarted.", func(s *stage) {
			s.Inflict("a node restarted", bounce(s.nodes[0], false))
		})
	default:
		return whileHeld("Just after a grant, the server that made it is killed and restarted.", func(s *stage) {
			s.Inflict("server restarted", bounce(s.d.Nodes[0], false))
		})
	}
}

func failover(store Store) []script {
	if store.shape == single || store.shape == redlock {
		return nil
	}
	return []script{
		{"Replication is cut, a worker asks for the name, and the leader is killed.", func(s *stage) { s.failOver(false) }},
		{"A worker gets the name, replication is cut, and the leader is killed.", func(s *stage) { s.failOver(true) }},
	}
}

func (s *stage) failOver(grantFirst bool) {
	leader, others := s.leader()
	cut, replace := on(isolate, leader), func(ctx context.Context) error {
		next, err := s.d.Leader(ctx)
		if next == leader {
			return errors.New("the leader is the same")
		}
		return err
	}
	if s.Store.shape == standby {
		cut, replace = on(kill, others[0]), func(ctx context.Context) error {
			return errors.Join(others[0].Start(ctx), promotePostgres(ctx, others[0]))
		}
	}

	s.rest()
	var c contest
	if grantFirst {
		c = s.grantAndChallenge()
	}
	end := s.Begin("replication cut")
	s.Do("cut replication", cut)
	cutAt := s.Now()
	if !grantFirst {
		// A store that grants nothing it cannot replicate keeps the holder waiting.
		held := s.ask(longTTL)
		if !held.Within(TTL) && s.overlapAllowed() {
			held.Await()
		}
		c = s.challenge(held)
	}
	s.Do("kill the leader", on(kill, leader))
	if s.Store.shape == sentinel { // or the replica that is left could not follow the new primary
		s.Do("mend the replicas' links", on((*servers.Node).Rejoin, leader))
	}
	end()
	s.Inflict("leader killed and replaced", replace)
	// Until a TTL after the cut, a rival may be refused for a claim whose release the replica missed.
	c.decideFrom(max(s.Now(), cutAt+TTL))
}

func minorityDown(store Store) []script {
	story := map[shape]string{
		sentinel:  "Just after a grant, a replica and a sentinel are killed.",
		redlock:   "Just after a grant, two of the five nodes are killed.",
		consensus: "Just after a grant, a follower is killed.",
	}[store.shape]
	if story == "" {
		return nil
	}
	return whileHeld(story, func(s *stage) {
		s.Begin("minority down") // for good
		s.Do("kill a minority", on(kill, s.some(0)...))
	})
}

// some returns the largest minority of the servers, and extra more, sparing the leader.
func (s *stage) some(extra int) []*servers.Node {
	_, others := s.leader()
	count := len(s.nodes)/2 + extra
	if s.Store.shape == sentinel {
		return slices.Concat(others[:count], s.d.Sentinels[:count])
	}
	return others[:count]
}

func majorityDown(store Store) []script {
	story := map[shape]string{
		sentinel:  "Just after a grant, both replicas and two sentinels are killed, and restarted after one and a half TTLs.",
		redlock:   "Just after a grant, three of the five nodes are frozen for one and a half TTLs.",
		consensus: "Just after a grant, both followers are killed, and restarted after one and a half TTLs.",
	}[store.shape]
	if story == "" {
		return nil
	}
	return []script{{story, func(s *stage) {
		victims := s.some(1)
		down, up := on(kill, victims...), s.d.Start
		if s.Store.shape == redlock { // killed, they would come back empty, which is another fault
			down, up = on((*servers.Node).Freeze, victims...), on((*servers.Node).Thaw, victims...)
		}
		held := s.hold()
		end := s.Begin("majority down")
		s.Do("stop a majority", down)
		s.Sleep(TTL * 3 / 2)
		held.Release()
		s.Do("bring the majority back", up)
		end()
	}}}
}

func emptyNode(store Store) []script {
	switch store.shape {
	case redlock:
		return onBareMajority("A grant reaches three of the five nodes, and one of those restarts empty.", func(s *stage) {
			s.Inflict("a node restarted empty", bounce(s.nodes[0], true))
		})
	case consensus:
		return []script{{emptyMemberStory, emptyMember}}
	default:
		return whileHeld("Just after a grant, the server that made it restarts empty.", func(s *stage) {
			s.Inflict("server restarted empty", bounce(s.d.Nodes[0], true))
		})
	}
}

// onBareMajority is whileHeld for a Redlock holder that reaches only the first three nodes.
func onBareMajority(story string, do func(*stage)) []script {
	return []script{{story, func(s *stage) {
		s.rest()
		s.Do("clear the votes", awaitVotes(s.nodes, 0))
		end := s.Begin(s.holder.String() + " reaches three of five nodes")
		s.holder.Link(worker.CutFar)
		held := s.ask(longTTL).Await()
		s.Do("get a bare majority", awaitVotes(s.nodes, 3))
		c := s.challenge(held)
		do(s)
		c.decide()
		s.holder.Link(worker.HealFar)
		end()
	}}}
}

func earlyExpiry(store Store) []script {
	const standIn = " It stands in for a clock jump; no clock is changed."
	expire := func(s *stage, n *servers.Node) {
		s.Inflict("claim expired early", func(ctx context.Context) error { return store.expire(ctx, n) })
	}
	switch {
	case store.expire == nil:
		return whileHeld("Just after a grant, the claim is removed by force. No jump of a wall clock can do that to this store.", func(s *stage) {
			s.Inflict("claim removed by force", func(ctx context.Context) error { return removeHolder(ctx, s.d.URL) })
		})
	case store.shape == redlock:
		return onBareMajority("A grant reaches three of the five nodes, and is made to expire on one."+standIn, func(s *stage) { expire(s, s.nodes[0]) })
	default:
		return whileHeld("Just after a grant, the claim is made to expire."+standIn, func(s *stage) { expire(s, s.d.Nodes[0]) })
	}
}
