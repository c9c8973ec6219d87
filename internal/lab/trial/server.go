package trial

import (
	"context"
	"slices"
	"time"

	"github.com/anylock/anylock/internal/lab/scene"
	"github.com/anylock/anylock/internal/lab/worker"
	"github.com/anylock/anylock/internal/testenv/servers"
)

var (
	kill    = (*servers.Node).Kill
	isolate = (*servers.Node).Isolate
	rejoin  = (*servers.Node).Rejoin
)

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
	bounceFirst := func(s *stage) { s.Inflict("server restarted", bounce(s.d.Nodes[0], false)) }
	const story = "Just after a grant, the server that made it is killed and restarted."
	const allStory = "Just after a grant, all three servers are killed and restarted."
	restartAll := func(s *stage) { s.Inflict("all servers restarted", s.d.Restart) }
	switch {
	case store.shape == consensus && store.nats:
		return lossOfGrant(allStory, restartAll).both()
	case store.shape == consensus:
		return whileHeld(allStory, restartAll)
	case store.shape == redlock:
		return lossOfGrant("Just after a grant by all five nodes, one is killed and restarted.", func(s *stage) {
			s.Inflict("a node restarted", bounce(s.nodes[0], false))
		}).both()
	case store.redis || store.nats:
		return lossOfGrant(story, bounceFirst).both()
	default:
		return whileHeld(story, bounceFirst)
	}
}

func rollingRestart(store Store) []script {
	if store.shape != redlock {
		return nil
	}
	return lossOfGrant("Just after a grant, all five nodes restart empty, one a second.", func(s *stage) {
		defer s.Begin("each node restarted empty")()
		for i, n := range s.nodes {
			if i > 0 {
				s.Sleep(time.Second)
			}
			s.Do("restart a node", bounce(n, true))
		}
	}).both()
}

func flush(store Store) []script {
	return onRedisData(store, "is flushed.", "flushed", flushRedis)
}

func eviction(store Store) []script {
	return onRedisData(store, "is filled under volatile-lru until it evicts the lock key, and stays full.", "lock key evicted", evictLockKey)
}

// onRedisData does something to each Redis server that has a say in the grant.
func onRedisData(store Store, story, what string, do func(context.Context, *servers.Node) error) []script {
	if !store.redis {
		return nil
	}
	subject, count := "the server that made it ", 1
	if store.shape == redlock {
		subject, count = "each of the five nodes ", 5
	}
	return lossOfGrant("Just after a grant, "+subject+story, func(s *stage) {
		s.Inflict(what, func(ctx context.Context) error {
			for _, n := range s.d.Nodes[:count] {
				if err := do(ctx, n); err != nil {
					return err
				}
			}
			return nil
		})
	}).both()
}

func minorityDown(store Store) []script {
	story := map[shape]string{
		sentinel:  "Just after a grant, a replica and a sentinel are killed.",
		cluster:   "Just after a grant, the replica of the name's primary is killed.",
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

// some returns the largest minority of the servers, and extra more, sparing the leader. Of a
// Cluster it returns a replica, or with extra the primaries that do not have the name.
func (s *stage) some(extra int) []*servers.Node {
	if s.Store.shape == cluster {
		if extra == 0 {
			return []*servers.Node{s.heir()}
		}
		return s.d.Nodes[1:3]
	}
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
		cluster:   "Just after a grant, the other two primaries are killed, and restarted after one and a half TTLs.",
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
		return loss{
			story:   "A grant reaches three of the five nodes, and one of those restarts empty.",
			grant:   (*stage).askBareMajority,
			inflict: func(s *stage) { s.Inflict("a node restarted empty", bounce(s.nodes[0], true)) },
		}.both()
	case consensus:
		if store.nats {
			return lossOfGrant("Just after a grant, all three servers restart empty.", func(s *stage) {
				s.Inflict("all servers restarted empty", s.d.RestartEmpty)
			}).both()
		}
		return []script{{emptyMemberStory, emptyMember}}
	case cluster:
		return nil // an empty node has no identity and does not rejoin, so this is a failover
	}
	l := lossOfGrant("Just after a grant, the server that made it restarts empty.", func(s *stage) {
		restart := bounce(s.d.Nodes[0], true)
		if store.shape == single {
			restart = s.d.RestartEmpty // with the etcd behind Kubernetes
		}
		s.Inflict("server restarted empty", restart)
	})
	l.slow = !store.redis && !store.nats
	return l.both()
}

// askBareMajority is askLong for a Redlock holder that reaches only the first three nodes.
func (s *stage) askBareMajority() *scene.Trap {
	s.Do("clear the votes", awaitVotes(s.nodes, 0))
	s.sever("reaches three of five nodes", worker.CutFar)
	held := s.askLong()
	s.Do("get a bare majority", awaitVotes(s.nodes, 3))
	return held
}

func earlyExpiry(store Store) []script {
	const standIn = " It stands in for a clock jump; no clock is changed."
	expire := func(s *stage, n *servers.Node) {
		s.Inflict("claim expired early", func(ctx context.Context) error { return store.expire(ctx, s.d.URL, n) })
	}
	switch {
	case store.expire == nil:
		return whileHeld("Just after a grant, the claim is removed by force. No jump of a wall clock can do that to this store.", func(s *stage) {
			s.Inflict("claim removed by force", func(ctx context.Context) error { return removeHolder(ctx, s.d.URL) })
		})
	case store.shape == redlock:
		return []script{{"A grant reaches three of the five nodes, and is made to expire on one." + standIn, func(s *stage) {
			s.rest()
			c := s.challenge(s.askBareMajority())
			expire(s, s.nodes[0])
			c.decide()
		}}}
	default:
		return whileHeld("Just after a grant, the claim is made to expire."+standIn, func(s *stage) { expire(s, s.d.Nodes[0]) })
	}
}
