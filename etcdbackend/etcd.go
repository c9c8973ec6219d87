// Package etcdbackend keeps anylock's claims in etcd. Importing it registers the
// URL schemes etcd:// and etcds://.
//
// A claim is a key on an etcd lease of its own, and its create revision is both
// its place in the queue and its token. The keys are laid out as those of
// concurrency.Mutex and etcdctl lock are, so the three exclude each other.
package etcdbackend

import (
	"context"
	"slices"
	"strings"
	"sync"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"
	"golang.org/x/sync/semaphore"
	"google.golang.org/grpc"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/backend/kit"
	"github.com/anylock/anylock/internal/ordered"
)

// New returns a backend on the cluster of client, which it never closes.
//
// It makes a connection of its own from the client's endpoints, credentials and
// dial options, because the client's takes turns among members that may be
// frozen. A wrapper set on client.KV, such as a namespace, does not apply.
func New(client *clientv3.Client) backend.Backend {
	template := shallowCopy(client) // which nothing writes to
	return newStore(cluster{endpoints: client.Endpoints, dial: func(endpoint string) (*grpc.ClientConn, error) {
		// The client signs in again for each stream, and when its token has expired. It would do so over
		// its own connection, which may be dead, so a copy dials and is given the new one for that.
		dialer := shallowCopy(template)
		conn, err := dialer.Dial(endpoint)
		if err == nil {
			dialer.Auth = clientv3.NewAuthFromAuthClient(pb.NewAuthClient(conn), dialer)
		}
		return conn, err
	}})
}

func shallowCopy[T any](original *T) *T { return new(*original) }

var (
	_ backend.Adopter    = (*store)(nil)
	_ backend.MarkLister = (*store)(nil)
)

type store struct {
	name     string
	tasks    *kit.Tasks
	router   *router
	leases   *leases
	rollback *ordered.RollbackDetector
	wakeups  kit.Wakeups
	// These bound the grants of leases in flight: for new claims, and for those that change lease.
	arriving, moving *semaphore.Weighted

	// Each kind of request has a lane, so that a flood of one delays no other.
	acquires, releases, holders, waiters *kit.Lane[request, result]

	mu       sync.Mutex
	claims   map[string]*claim     // by ID
	queues   map[string]*waitQueue // by the prefix of their keys
	watches  map[string]*watch     // by the same
	lengths  map[string]length     // of long queues, by the same
	slotEnds []string              // of the slots that are free
	readable string                // the prefix of a queue that this client has been allowed to use
}

func newStore(c cluster) *store {
	tasks := kit.NewTasks()
	s := &store{
		name:     storeName(c.endpoints()),
		tasks:    tasks,
		router:   &router{cluster: c, tasks: tasks},
		rollback: ordered.NewRollbackDetector("revision"),
		arriving: semaphore.NewWeighted(1024),
		moving:   semaphore.NewWeighted(512),
		claims:   map[string]*claim{},
		queues:   map[string]*waitQueue{},
		watches:  map[string]*watch{},
		lengths:  map[string]length{},
	}
	s.leases = newLeases(s.router)
	s.acquires, s.releases = s.newLane(once), s.newLane(once)
	s.holders, s.waiters = s.newLane(repeatable), s.newLane(repeatable)
	s.watchForRollback()
	tasks.Every(keepWatchFor, s.endIdleWatches)
	return s
}

// storeName is the same however the members are spelled or ordered.
func storeName(endpoints []string) string {
	hosts := make([]string, len(endpoints))
	for i, endpoint := range endpoints {
		hosts[i] = strings.TrimPrefix(strings.TrimPrefix(endpoint, "http://"), "https://")
	}
	slices.Sort(hosts)
	return "etcd://" + strings.Join(hosts, ",")
}

func (s *store) Info() backend.Info {
	return backend.Info{
		Store: s.name,
		// A lease lasts whole seconds, by default two at least, and the server looks
		// for expired ones every half second.
		Slack: 2500 * time.Millisecond,
		// Only empty leases outlast a claim: see leases.sweep.
		Grace:   maxSpareAge + 2*sweepEvery,
		MaxTTL:  clientv3.MaxLeaseTTL * time.Second,
		Caveats: []backend.Caveat{backend.ElectionExtends},
	}
}

func (s *store) Close() error {
	if s.router.current() != nil {
		ctx, cancel := context.WithTimeout(context.Background(), 300*time.Millisecond)
		defer cancel()
		s.leases.discardEmpty()
		s.leases.sweep(ctx)
	}
	s.router.close()
	for _, lane := range []*kit.Lane[request, result]{s.acquires, s.releases, s.holders, s.waiters} {
		lane.Close()
	}
	s.wakeups.WakeAll()
	return nil
}
