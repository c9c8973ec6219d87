// Package zkbackend keeps anylock's claims in ZooKeeper. Importing it registers
// the URL schemes zk://, zookeeper:// and zks://.
//
// A claim is an ephemeral sequential node, named so that zk.Lock and Curator's
// mutex queue with it, and the zxid that created it is its token. All claims of a
// backend share one session, yet each has a TTL of its own: a renewal writes to
// the node, and a waiter deletes a node that it has seen unchanged for a whole TTL.
package zkbackend

import (
	"context"
	"sync"
	"time"

	"github.com/go-zookeeper/zk"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/internal/handle"
	"github.com/anylock/anylock/internal/wake"
)

// New returns a backend on conn, which it never closes. The nodes that it creates
// get acl, or are open to everyone if there is none.
//
// sessionTimeout must be the one that the server granted, which the driver logs
// on connecting. The server cuts what zk.Connect asks for to its maxSessionTimeout,
// by default 40 s, and with a figure above the true one a lease can outlive its node.
//
// Prefer a URL. It learns the timeout itself, leaves a frozen server quickly, and
// can lock at once, whereas this backend must first watch the session for up to 2.3 s.
func New(conn *zk.Conn, sessionTimeout time.Duration, acl ...zk.ACL) backend.Backend {
	return newStore("zk://"+handle.Name(conn), "", borrowed{conn, sessionTimeout}, acl)
}

type store struct {
	name    string
	root    string // what every path starts with
	acl     []zk.ACL
	session *session
	board   wake.Board

	// Each kind of write has a lane, so that a flood of one delays no other.
	acquires, releases, holders, waiters *lane

	mu        sync.Mutex
	claims    map[string]*claim // by ID
	orphans   map[*claim]bool   // those that are over, but whose node may remain
	lines     map[string]*line  // by path
	pathBytes int               // of all claims' nodes
}

func newStore(name, root string, t transport, acl []zk.ACL) *store {
	if len(acl) == 0 {
		acl = zk.WorldACL(zk.PermAll)
	}
	s := &store{
		name:    name,
		root:    root,
		acl:     acl,
		session: newSession(t),
		claims:  map[string]*claim{},
		orphans: map[*claim]bool{},
		lines:   map[string]*line{},
	}
	s.acquires, s.releases, s.holders, s.waiters = s.newLane(), s.newLane(), s.newLane(), s.newLane()
	s.session.spawn(s.tidy)
	return s
}

func (s *store) Info() backend.Info {
	timeout := s.session.timeout()
	return backend.Info{
		Store: s.name,
		// With no waiter to evict it, a dead process's claim goes with its session. The
		// leader hears of activity half a tick late, and rounds up to a whole one.
		Slack:   timeout + min(3*time.Second, timeout*3/4),
		Grace:   linger + 4*tidyEvery,
		Caveats: []backend.Caveat{backend.ElectionExtends, backend.MinHoldEndsWithClient},
	}
}

func (s *store) Close() error {
	// A borrowed session lives on, so its nodes would never expire.
	s.mu.Lock()
	for _, c := range s.claims {
		s.retire(c)
		s.orphans[c] = true
	}
	s.mu.Unlock()
	ctx, cancel := context.WithTimeout(context.Background(), 500*time.Millisecond)
	defer cancel()
	s.sweep(ctx, 0)

	s.session.close()
	for _, lane := range []*lane{s.acquires, s.releases, s.holders, s.waiters} {
		lane.Close()
	}
	return nil
}
