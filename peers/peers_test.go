//go:build linux

package peers

import (
	"context"
	"errors"
	"testing"

	"github.com/anylock/anylock"
	_ "github.com/anylock/anylock/etcdbackend"
	"github.com/anylock/anylock/internal/testenv"
	"github.com/anylock/anylock/internal/testenv/servers"
	_ "github.com/anylock/anylock/redisbackend"
	_ "github.com/anylock/anylock/zkbackend"
)

// A peer is another library's lock on one key.
type peer struct {
	// lock waits if the library has a queue, and otherwise returns errRefused.
	lock, unlock func(context.Context) error
}

var errRefused = errors.New("the peer found the lock taken")

// A driver connects a peer to the servers at addrs, for as long as the test lasts.
type driver func(t testing.TB, addrs []string, key string) peer

// A row pairs the key that a peer locks with the namespace and name that meet it.
type row struct {
	peer                 string
	connect              driver
	key, namespace, name string
}

var stores = []struct {
	name  string
	start servers.Start
	rows  []row
}{
	{"ZooKeeper", servers.ZooKeeper, []row{
		{"zk.Lock", zkLock, "/locks/orders/42", "locks/orders", "42"},
		{"Curator", curator, "/locks/stock/7", "locks/stock", "7"},
		{"kazoo", kazoo, "/report", "", "report"},
	}},
	{"etcd", servers.Etcd, []row{
		{"Mutex", etcdMutex, "/locks/orders/42", "/locks/orders", "42"},
		{"etcdctl", etcdctl, "job", "", "job"},
	}},
	{"Redis", servers.Redis, []row{
		{"redsync", redsyncMutex, "lock:orders:42", "lock", "orders:42"},
		{"redislock", redislockLock, "my-key", "", "my-key"},
		{"redis-py", redisPy, "lock:stock:7", "lock", "stock:7"},
		{"SET-NX", setNX, "app:lock:{user/9}", "app", "lock:{user/9}"},
		{"Redisson", redisson, "orderLock", "", "orderLock"},
	}},
	{"Redlock", servers.Redlock, []row{
		{"redsync", redsyncMutex, "lock:orders:42", "lock", "orders:42"},
	}},
}

var cases = []struct {
	name string
	run  func(*scene)
}{
	// This one is first so that anylock comes to a store that is already in use.
	{"PeerBlocksAnylock", peerBlocksAnylock},
	{"AnylockBlocksPeer", anylockBlocksPeer},
	{"OneNameLosesNoUpdate", oneNameLosesNoUpdate},
	{"TwoNamesLoseUpdates", twoNamesLoseUpdates},
}

func TestPeers(t *testing.T) {
	for _, store := range stores {
		t.Run(store.name, func(t *testing.T) {
			t.Parallel()
			d := testenv.Start(t, store.start, servers.Options{Volatile: true})
			for _, r := range store.rows {
				t.Run(r.peer, func(t *testing.T) {
					t.Parallel()
					r.run(t, d)
				})
			}
		})
	}
}

func (r row) run(t *testing.T, d *servers.Deployment) {
	var addrs []string
	for _, n := range d.Nodes {
		addrs = append(addrs, n.Addr)
	}
	p := r.connect(t, addrs, r.key)
	for _, c := range cases {
		passed := t.Run(c.name, func(t *testing.T) {
			ctx, cancel := context.WithTimeout(t.Context(), patience)
			defer cancel()
			locks, err := anylock.Open(ctx, d.URL+"?namespace="+r.namespace)
			if err != nil {
				t.Fatal(err)
			}
			defer locks.Close()
			c.run(&scene{T: t, ctx: ctx, locks: locks, name: r.name, peer: p})
		})
		if !passed {
			return // the peer may still hold or wait
		}
	}
}
