package trial

import (
	"context"
	"errors"

	"github.com/anylock/anylock/internal/lab/scene"
	"github.com/anylock/anylock/internal/lab/worker"
	"github.com/anylock/anylock/internal/testenv/servers"
)

// replicationCut is a leader whose writes reach no other server.
type replicationCut struct {
	leader *servers.Node
	end    func()
}

func failover(store Store) []script {
	if store.shape == single || store.shape == redlock {
		return nil
	}
	behind := loss{
		story: "Replication is cut, a worker asks for the name, and the leader is killed.",
		grant: (*stage).askUnreplicated, inflict: (*stage).killLeader,
	}
	upToDate := lossOfGrant("A worker gets the name, replication is cut, and the leader is killed.", func(s *stage) {
		s.cutReplication()
		s.killLeader()
	})
	scripts := []script{behind.inReach(), upToDate.inReach()}
	switch {
	case store.shape == consensus && !store.nats:
		return scripts
	case store.replicatesFirst():
		return append(scripts, upToDate.cutOff())
	default:
		return append(scripts, behind.cutOff())
	}
}

func plannedFailover(store Store) []script {
	story := map[shape]string{
		sentinel: "the sentinels are told to fail over. They cannot demote the old primary, which goes on taking writes.",
		cluster:  "the replica is told to take over.",
		replica:  "the primary is made read_only and the replica promoted. The workers' connections stay open, and their account may write despite read_only.",
	}[store.shape]
	if story == "" {
		return nil
	}
	l := loss{story: "Replication is cut, a worker gets the name, and " + story, grant: (*stage).askUnreplicated, inflict: (*stage).switchOver}
	if store.replicatesFirst() {
		l = lossOfGrant("A worker gets the name, and "+story, (*stage).switchOver)
	}
	if store.shape == replica { // one address leads to both servers
		return l.both()
	}
	return []script{l.inReach(), l.withHolder("reaches only the old primary", worker.CutFar)}
}

// heir returns the replica of the first primary, where there is only one.
func (s *stage) heir() *servers.Node {
	if s.Store.shape == cluster {
		return s.d.Nodes[3] // the workers' name is in a slot of the first primary's
	}
	return s.d.Nodes[1]
}

func (s *stage) cutReplication() {
	leader, _ := s.leader()
	cut := on(isolate, leader)
	switch s.Store.shape {
	case standby:
		s.Do("wait for the standby", awaitTables("pgx", postgresURL(s.heir())))
		cut = on(kill, s.heir())
	case replica:
		s.Do("wait for the replica", awaitTables("mysql", mariaDBSource(s.heir())))
	}
	s.cut = &replicationCut{leader, s.Begin("replication cut")}
	s.Do("cut replication", cut)
	// Until then, a rival may be refused for a claim whose release the replica missed.
	s.settled = s.Now() + TTL
}

// askUnreplicated cuts replication and sends the holder for a long lease. A store that
// grants nothing that it cannot replicate keeps the holder waiting.
func (s *stage) askUnreplicated() *scene.Trap {
	s.cutReplication()
	held := s.ask(longTTL)
	if s.Store.replicatesFirst() {
		held.Within(TTL)
		return held
	}
	held.Await()
	if s.Store.redis {
		s.Do("see the grant on the primary", func(ctx context.Context) error { return awaitLockKey(ctx, s.cut.leader, true) })
	}
	return held
}

// killLeader follows cutReplication, and returns once another server leads.
func (s *stage) killLeader() {
	old := s.cut.leader
	s.Do("kill the leader", on(kill, old))
	if s.Store.shape == sentinel { // or the replica that is left could not follow the new primary
		s.Do("mend the replicas' links", on(rejoin, old))
	}
	s.cut.end()
	s.Inflict("leader killed and replaced", func(ctx context.Context) error {
		switch s.Store.shape {
		case standby:
			return errors.Join(s.heir().Start(ctx), promotePostgres(ctx, s.heir()))
		case replica:
			return s.heir().Promote(ctx)
		case cluster:
			return awaitPrimary(ctx, s.heir())
		default:
			return s.awaitOtherLeader(ctx, old)
		}
	})
}

// switchOver replaces the first primary, and leaves it running.
func (s *stage) switchOver() {
	old := s.d.Nodes[0]
	s.Inflict("another primary chosen", func(ctx context.Context) error {
		switch s.Store.shape {
		case replica:
			return errors.Join(demoteMariaDB(ctx, old), s.heir().Promote(ctx))
		case cluster:
			return takeOver(ctx, s.heir())
		default:
			if err := orderFailover(ctx, old, s.d.Sentinels[0]); err != nil {
				return err
			}
			return s.awaitOtherLeader(ctx, old)
		}
	})
	if s.cut != nil {
		s.Do("mend the replicas' links", on(rejoin, old))
		s.cut.end()
	}
}

func (s *stage) awaitOtherLeader(ctx context.Context, old *servers.Node) error {
	return retry(ctx, func() error {
		next, err := s.d.Leader(ctx)
		if next == old {
			return errors.New("the leader is the same")
		}
		return err
	})
}
