// Package zkbackend keeps anylock's claims in ZooKeeper. Importing it registers
// the URL schemes zk://, zookeeper:// and zks://.
//
// A claim is an ephemeral sequential node, named so that zk.Lock and Curator's
// mutex queue with it, and the zxid that created it is its token. All claims of a
// backend share one session, yet each has a TTL of its own: a renewal writes to
// the node, and whoever wants the name deletes a node that is unchanged for a whole TTL.
// A claim that has a minimum hold or is detached is a persistent node, so that it outlasts the session.
package zkbackend

import (
	"context"
	"sync"
	"time"

	"github.com/go-zookeeper/zk"
	"golang.org/x/sync/semaphore"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/backend/kit"
	"github.com/anylock/anylock/internal/ordered"
)

// New returns a backend on conn, which it never closes. The nodes that it creates
// get acl, or are open to everyone if there is none. Make one backend for a conn: each
// keeps its own nodes within what ZooKeeper allows a whole session.
//
// sessionTimeout is the one that zk.Connect was given. If the server has cut that to
// its maxSessionTimeout, by default 40 s, the backend goes by the shorter one.
//
// If conn is silent while a server answers on a new socket, the backend cuts conn's socket,
// so that the driver reconnects. The session goes on.
//
// Prefer a URL. It reconnects sooner, and can lock at once,
// whereas this backend must first watch the session for up to 2.3 s.
func New(conn *zk.Conn, sessionTimeout time.Duration, acl ...zk.ACL) backend.Backend {
	return newStore("zk://"+kit.ClientName(conn), "", borrow(conn, sessionTimeout), fixedACL(acl), ordered.NewRollbackDetector("zxid"))
}

var (
	_ backend.Adopter    = (*store)(nil)
	_ backend.MarkLister = (*store)(nil)
)

type store struct {
	name     string
	root     string          // what every path starts with
	acl      func() []zk.ACL // for a new node
	session  *session
	wakeups  kit.Wakeups
	leader   leaderClock
	rollback *ordered.RollbackDetector

	// Each kind of write has a lane, so that a flood of one delays no other.
	acquires, releases, holders, waiters *lane

	mu        sync.Mutex
	claims    map[string]*claim     // by ID
	orphans   map[*claim]bool       // those that are over, but whose node may remain
	queues    map[string]*nameQueue // by path
	indexes   map[string]*index     // by the path of their namespace
	pathBytes int                   // of all claims' nodes
}

// fixedACL gives every node acl, or opens it to everyone if that is empty.
func fixedACL(acl []zk.ACL) func() []zk.ACL {
	if len(acl) == 0 {
		acl = zk.WorldACL(zk.PermAll)
	}
	return func() []zk.ACL { return acl }
}

func newStore(name, root string, t transport, acl func() []zk.ACL, detector *ordered.RollbackDetector) *store {
	s := &store{
		name:     name,
		root:     root,
		acl:      acl,
		session:  newSession(t),
		leader:   leaderClock{reading: semaphore.NewWeighted(1)},
		rollback: detector,
		indexes:  map[string]*index{},
		claims:   map[string]*claim{},
		orphans:  map[*claim]bool{},
		queues:   map[string]*nameQueue{},
	}
	s.acquires, s.releases, s.holders, s.waiters = s.newLane(), s.newLane(), s.newLane(), s.newLane()
	s.session.tasks.Every(tidyEvery, func(ctx context.Context) { s.sweep(ctx, linger) })
	s.session.tasks.Every(sweepEvery, s.sweepIndexes)
	s.session.tasks.Every(probeEvery, s.session.probe)
	context.AfterFunc(s.rollback.Context(), s.loseAll)
	return s
}

func (s *store) Info() backend.Info {
	return backend.Info{
		Store: s.name,
		// Whoever wants a name evicts its dead claims, and knows their age to within freshFor.
		Slack:   time.Second,
		Grace:   sweepEvery + linger + 4*tidyEvery,
		Caveats: []backend.Caveat{backend.ElectionExtends, backend.ServerClock},
	}
}

func (s *store) Close() error {
	// A borrowed session lives on, so its nodes would never expire.
	s.mu.Lock()
	for _, c := range s.claims {
		if !c.lasting.Load() || !c.held || c.over {
			s.orphans[c] = true
		}
		s.retire(c)
	}
	s.mu.Unlock()
	ctx, cancel := context.WithTimeout(context.Background(), 500*time.Millisecond)
	defer cancel()
	s.sweep(ctx, 0)
	// A command that runs for a moment may be the only client that a namespace ever has.
	s.sweepIndexes(ctx)
	// The first sweep put our own claims first, as time is short. This one removes the
	// nodes of the names that sweeping the indexes has emptied.
	s.sweep(ctx, 0)

	s.mu.Lock()
	for c := range s.orphans {
		if c.replaced && !c.lasting.Load() {
			s.session.keepSession()
		}
	}
	s.mu.Unlock()
	s.session.close()
	for _, lane := range []*lane{s.acquires, s.releases, s.holders, s.waiters} {
		lane.Close()
	}
	return nil
}
