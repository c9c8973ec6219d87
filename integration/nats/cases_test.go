//go:build slow

package nats_test

import (
	"context"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/internal/testenv"
	"github.com/anylock/anylock/internal/testenv/locktest"
	"github.com/anylock/anylock/internal/testenv/servers"
	"github.com/anylock/anylock/natsbackend"
)

// An election takes up to 9 s, so the leases are trusted for three times that.
func TestNATSClusterFailover(t *testing.T) {
	const ttl = 30 * time.Second
	var faults sync.WaitGroup // they mostly wait, so all run at once
	for name, fault := range map[string]func(*testing.T, *servers.Deployment) error{
		"LeaderKilled":     func(t *testing.T, d *servers.Deployment) error { return locktest.Leader(t, d).Kill() },
		"LeaderFrozen":     func(t *testing.T, d *servers.Deployment) error { return locktest.Leader(t, d).Freeze() },
		"LeaderIsolated":   func(t *testing.T, d *servers.Deployment) error { return locktest.Leader(t, d).Isolate() },
		"FollowerFrozen":   func(t *testing.T, d *servers.Deployment) error { return locktest.Follower(t, d).Freeze() },
		"FollowerIsolated": func(t *testing.T, d *servers.Deployment) error { return locktest.Follower(t, d).Isolate() },
	} {
		faults.Go(func() {
			t.Run(name, func(t *testing.T) {
				d := testenv.Start(t, servers.NATSCluster, servers.Options{})
				url := d.URL + "?ttl=30s&quarantine=30s"
				var leases []anylock.Lease
				var waiters []<-chan locktest.Outcome
				for i, n := range d.Nodes {
					dial, widen := locktest.NearTo(n)
					c := locktest.OpenThrough(t, url, dial)
					leases = append(leases, locktest.Lock(t, c, fmt.Sprint(i)))
					waiters = append(waiters, locktest.Queue(t, c, fmt.Sprint(i)))
					widen()
				}
				locktest.Must(t, fault(t, d))
				locktest.Outlives(t, ttl/2, leases...)
				locktest.Outlives(t, ttl/2, leases...)
				for i, l := range leases {
					locktest.Waiting(t, waiters[i])
					locktest.Must(t, l.Unlock(t.Context()))
				}
				time.Sleep(ttl / 3) // of the quarantine, which would outlast the wait below
				for i, l := range leases {
					if next := locktest.Granted(t, waiters[i]); next.Token() <= l.Token() {
						t.Errorf("token %d came after %d", next.Token(), l.Token())
					}
				}
			})
		})
	}
	faults.Wait()
}

func TestNATSClusterMinority(t *testing.T) {
	locktest.Minority(t, servers.NATSCluster, "?ttl=4s&quarantine=4s")
}

func jetStream(t *testing.T, n *servers.Node) jetstream.JetStream {
	nc, err := n.ConnectNATS()
	locktest.Must(t, err)
	t.Cleanup(nc.Close)
	js, err := jetstream.New(nc)
	locktest.Must(t, err)
	return js
}

func TestOneServer(t *testing.T) {
	t.Parallel()
	d := testenv.Start(t, servers.NATS, servers.Options{})
	js := jetStream(t, d.Nodes[0])

	t.Run("FullQueue", func(t *testing.T) {
		if taken := locktest.FullQueue(t, d.URL); taken != 500 {
			t.Errorf("a name took %d claims", taken)
		}
	})
	t.Run("ShortLivedClients", func(t *testing.T) {
		locktest.ShortLivedClients(t, d.URL, func() []string {
			subjects, err := traces(t.Context(), d, "brief")
			locktest.Must(t, err)
			return subjects
		})
	})
	t.Run("OwnConnection", func(t *testing.T) {
		c := locktest.Over(t, natsbackend.New(js.Conn(), ""))
		locktest.Lock(t, c, "a.b *")
		locktest.Busy(t, locktest.Open(t, d.URL), "a.b *")
		bucket, err := js.KeyValue(t.Context(), "anylock")
		locktest.Must(t, err)
		_, err = bucket.Get(t.Context(), "queue.anylock.a=2Eb=20=2A")
		locktest.Must(t, err)
		if warnings := locktest.Warnings(t, c); warnings != "" {
			t.Errorf("a sound bucket has the warnings %s", warnings)
		}
		locktest.Must(t, c.Close())
		locktest.Must(t, js.Conn().Flush())
	})
	t.Run("PlainBucket", func(t *testing.T) {
		_, err := js.CreateKeyValue(t.Context(), jetstream.KeyValueConfig{Bucket: "plain", Storage: jetstream.MemoryStorage, History: 5})
		locktest.Must(t, err)
		url := d.URL + "/plain?quarantine=1s"
		c := locktest.Open(t, url)
		l := locktest.Lock(t, c, "name")
		waiter := locktest.Queue(t, locktest.Open(t, url), "name")
		locktest.Must(t, l.Unlock(t.Context()))
		locktest.Granted(t, waiter)
		if warnings := locktest.Warnings(t, c); !strings.Contains(warnings, "waiters poll") || !strings.Contains(warnings, "in memory") {
			t.Errorf("the warnings are %q", warnings)
		}
	})
	t.Run("UnfitBuckets", func(t *testing.T) {
		_, err := js.CreateKeyValue(t.Context(), jetstream.KeyValueConfig{Bucket: "cache", TTL: time.Hour})
		locktest.Must(t, err)
		locktest.Refused(t, d.URL+"/cache", anylock.ErrInvalid, "drops keys after 1h")
		locktest.Refused(t, d.URL+"/mistyped", anylock.ErrInvalid, `"mistyped"`, "nats kv add")
		locktest.Refused(t, d.URL+"/a.b", anylock.ErrInvalid, "letters")
	})
}

func TestNewClusterMakesABucketOfThreeAndQuarantinesIt(t *testing.T) {
	t.Parallel()
	d := testenv.Start(t, servers.NATSCluster, servers.Options{Fresh: true})
	url := d.URL + "?quarantine=3s"
	start := time.Now()
	c, rival := locktest.Open(t, url), locktest.Open(t, url)
	first, second := locktest.Start(t, c, "one"), locktest.Start(t, rival, "two")
	locktest.Granted(t, first)
	locktest.Granted(t, second)
	if took := time.Since(start); took < 3*time.Second {
		t.Errorf("a new bucket granted after %v", took)
	}
	js := jetStream(t, d.Nodes[0])
	stream, err := js.Stream(t.Context(), "KV_anylock")
	locktest.Must(t, err)
	if replicas := stream.CachedInfo().Config.Replicas; replicas != 3 {
		t.Errorf("the bucket has %d replicas", replicas)
	}

	_, err = js.CreateKeyValue(t.Context(), jetstream.KeyValueConfig{Bucket: "single"})
	locktest.Must(t, err)
	locktest.Refused(t, d.URL+"/single", anylock.ErrInvalid, "one replica")
}

func TestJetStreamIsOff(t *testing.T) {
	d := testenv.Start(t, servers.NATS, servers.Options{Fresh: true, Args: []string{"jetstream: disabled"}})
	locktest.Refused(t, d.URL, anylock.ErrInvalid, "--jetstream")
}

func TestTLSAndPassword(t *testing.T) {
	d := testenv.Start(t, servers.NATS, servers.Options{ClientCerts: true, Password: "s3cret"})
	locktest.Lock(t, locktest.Open(t, d.URL), "name")
	locktest.Refused(t, strings.Replace(d.URL, "s3cret", "s3cret2", 1), anylock.ErrDenied)
	address, _, _ := strings.Cut(d.URL, "?")
	locktest.Refused(t, address, anylock.ErrDenied, "certificate")
	locktest.Refused(t, "natss://"+testenv.Start(t, servers.NATS, servers.Options{}).Nodes[0].Addr, anylock.ErrInvalid, "secure")
}

func TestToken(t *testing.T) {
	d := testenv.Start(t, servers.NATS, servers.Options{Fresh: true, Args: []string{"authorization { token: s3cret }"}})
	file := filepath.Join(t.TempDir(), "token")
	locktest.Must(t, os.WriteFile(file, []byte("s3cret\r\n"), 0o600))
	addr := d.Nodes[0].Addr
	locktest.Lock(t, locktest.Open(t, "nats://s3cret@"+addr+"?quarantine=off"), "name")
	locktest.Busy(t, locktest.Open(t, "nats://"+addr+"?quarantine=off&password_file="+file), "name")
	locktest.Busy(t, locktest.Open(t, "nats://s3cret@127.0.0.1:1, nats://s3cret@"+addr+"?quarantine=off"), "name")
	locktest.Refused(t, "nats://s3cret2@"+addr, anylock.ErrDenied)
}

// The manual's permissions are enough, and the lack of any is named at once.
func TestLeastPermissions(t *testing.T) {
	publish := []string{"$KV.anylock.>", "$JS.API.STREAM.INFO.KV_anylock", "$JS.API.STREAM.MSG.GET.KV_anylock", "$JS.API.STREAM.PURGE.KV_anylock"}
	subscribe := []string{"_INBOX.>", "anylock.anylock.>"}
	user := func(name, lacks string) string {
		list := func(subjects []string) string {
			return `"` + strings.Replace(strings.Join(subjects, `","`), lacks, "other", 1) + `"`
		}
		return fmt.Sprintf("{user: %s, password: s3cret, permissions: {publish: [%s], subscribe: [%s]}}", name, list(publish), list(subscribe))
	}
	needed := append(publish, subscribe...)
	users := []string{"{user: admin, password: s3cret}", user("least", "nothing")}
	for i, subject := range needed {
		users = append(users, user(fmt.Sprint("user", i), subject))
	}
	d := testenv.Start(t, servers.NATS, servers.Options{Args: []string{"authorization { users: [" + strings.Join(users, ",") + "] }", "no_auth_user: admin"}})
	as := func(name string) string { return "nats://" + name + ":s3cret@" + d.Nodes[0].Addr }

	c := locktest.Open(t, as("least"))
	l := locktest.Lock(t, c, "least")
	waiter := locktest.Queue(t, locktest.Open(t, as("least")), "least")
	locktest.Must(t, l.Unlock(t.Context()))
	locktest.Granted(t, waiter)
	for i, subject := range needed {
		locktest.Refused(t, as(fmt.Sprint("user", i)), anylock.ErrDenied, strings.TrimSuffix(subject, ">"))
	}
}

// A server that is cut off comes to know that, and then refuses at once. Its clients must move on.
func TestIdleClientLeavesAServerThatIsCutOff(t *testing.T) {
	t.Parallel()
	d := testenv.Start(t, servers.NATSCluster, servers.Options{})
	follower := locktest.Follower(t, d)
	dial, widen := locktest.NearTo(follower)
	c := locktest.OpenThrough(t, d.URL, dial)
	locktest.Must(t, c.Ping(t.Context()))
	widen()
	locktest.Must(t, follower.Isolate())
	js := jetStream(t, follower)
	locktest.Eventually(t, "the server knows that it has no leader", func() bool {
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		stream, err := js.Stream(ctx, "KV_anylock")
		return ctx.Err() == nil && (err != nil || stream.CachedInfo().Cluster.Leader == "")
	})
	locktest.Lock(t, c, "name")
}

func TestWaitersPollPastTheLimitOfSubscriptions(t *testing.T) {
	d := testenv.Start(t, servers.NATS, servers.Options{Args: []string{"max_subscriptions: 5"}})
	var dials atomic.Int32
	holder, c := locktest.Open(t, d.URL), locktest.OpenThrough(t, d.URL, func(ctx context.Context, network, addr string) (net.Conn, error) {
		dials.Add(1)
		return new(net.Dialer).DialContext(ctx, network, addr)
	})
	waiters := map[anylock.Lease]<-chan locktest.Outcome{}
	for i := range 8 {
		l := locktest.Lock(t, holder, fmt.Sprint(i))
		waiters[l] = locktest.Queue(t, c, l.Name())
	}
	time.Sleep(2 * time.Second)
	for l, waiter := range waiters {
		locktest.Must(t, l.Unlock(t.Context()))
		locktest.Granted(t, waiter)
	}
	if n := dials.Load(); n > 4 {
		t.Errorf("the client has connected %d times", n)
	}
}
