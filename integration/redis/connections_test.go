package redis_test

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/backend/kit"
	"github.com/anylock/anylock/internal/testenv"
	"github.com/anylock/anylock/internal/testenv/faultnet"
	"github.com/anylock/anylock/internal/testenv/locktest"
	"github.com/anylock/anylock/internal/testenv/servers"
	"github.com/anylock/anylock/redisbackend"
)

var deployments = map[string]servers.Start{
	"Redis": servers.Redis, "Sentinel": servers.Sentinel, "Cluster": servers.Cluster, "Redlock": servers.Redlock,
}

// through opens a backend whose every connection goes through link.
func through(t *testing.T, storeURL string, link *faultnet.Link) backend.Backend {
	t.Helper()
	u, err := backend.ParseURL(storeURL)
	check(t, err)
	u.Dial = link.Dial
	b, err := backend.Open(u)
	check(t, err)
	t.Cleanup(func() { _ = b.Close() })
	return b
}

// overOwnClient is through for a driver client with its default settings.
func overOwnClient(t *testing.T, d *servers.Deployment, link *faultnet.Link) backend.Backend {
	var clients []*redis.Client
	var client redis.UniversalClient
	switch scheme, _, _ := strings.Cut(d.URL, "://"); scheme {
	case "redis+sentinel":
		client = redis.NewFailoverClient(&redis.FailoverOptions{MasterName: servers.MasterName, SentinelAddrs: []string{d.Sentinels[0].Addr}, Dialer: link.Dial})
	case "redis+cluster":
		client = redis.NewClusterClient(&redis.ClusterOptions{Addrs: []string{d.Nodes[0].Addr}, Dialer: link.Dial})
	default:
		for _, n := range d.Nodes {
			node := redis.NewClient(&redis.Options{Addr: n.Addr, Dialer: link.Dial})
			t.Cleanup(func() { _ = node.Close() })
			client, clients = node, append(clients, node)
		}
	}
	t.Cleanup(func() { _ = client.Close() })
	b := redisbackend.New(client)
	if len(clients) > 1 {
		b = redisbackend.NewRedlock(clients)
	}
	t.Cleanup(func() { _ = b.Close() })
	return b
}

// opener opens a backend through a link of its own.
type opener func(*testing.T) (backend.Backend, *faultnet.Link)

// onEveryKind runs test on each deployment, from a URL and over a user's own client.
func onEveryKind(t *testing.T, test func(t *testing.T, d *servers.Deployment, open opener)) {
	t.Parallel()
	for name, start := range deployments {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			d := testenv.Start(t, start, servers.Options{Volatile: true})
			check(t, open(t, d.URL).Ping(t.Context())) // which puts a Redlock in service
			t.Run("URL", func(t *testing.T) {
				test(t, d, func(t *testing.T) (backend.Backend, *faultnet.Link) {
					link := newLink(t)
					return through(t, d.URL, link), link
				})
			})
			t.Run("OwnClient", func(t *testing.T) {
				test(t, d, func(t *testing.T) (backend.Backend, *faultnet.Link) {
					link := newLink(t)
					return overOwnClient(t, d, link), link
				})
			})
		})
	}
}

func TestSetUpOutlivesItsCall(t *testing.T) {
	onEveryKind(t, func(t *testing.T, _ *servers.Deployment, open opener) {
		b, link := open(t)
		link.Delay(50 * time.Millisecond)
		// There is time for a round trip, and not for two.
		eventually(t, "a call in a hurry works", func() bool {
			ctx, cancel := context.WithTimeout(t.Context(), 190*time.Millisecond)
			defer cancel()
			_, err := b.Mark(ctx, backend.Key{Namespace: "anylock", Name: "job"}, 0)
			return err == nil
		})
	})
}

func TestUnsentClaimNeedsNoRelease(t *testing.T) {
	onEveryKind(t, func(t *testing.T, _ *servers.Deployment, open opener) {
		for name, fault := range map[string]func(*faultnet.Link){"cut": (*faultnet.Link).Cut, "silent": (*faultnet.Link).Blackhole} {
			b, link := open(t)
			fault(link)
			ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
			_, err := b.Acquire(ctx, newClaim(name))
			cancel()
			wantErr(t, err, backend.ErrNoClaim)
		}

		b, link := open(t)
		name := t.Name()
		_, err := b.Acquire(t.Context(), newClaim(name))
		check(t, err)
		link.HoldReplies()
		ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
		defer cancel()
		if _, err = b.Acquire(ctx, newClaim(name)); err == nil || link.Held() && errors.Is(err, backend.ErrNoClaim) {
			t.Errorf("an Acquire that was sent and not answered returned %v", err)
		}
	})
}

func TestRenewalThatIsGivenUpOnKeepsItsConnection(t *testing.T) {
	t.Parallel()
	d, link := testenv.Start(t, servers.Redis, servers.Options{Volatile: true}), newLink(t)
	b, node := through(t, d.URL, link), driver(t, d.Nodes[0])
	link.Delay(20 * time.Millisecond)
	ticket, err := b.Acquire(t.Context(), newClaim("name"))
	check(t, err)
	_, err = b.Renew(t.Context(), ticket)
	check(t, err)
	dials := statistic(t, node, "total_connections_received")
	for range 5 {
		ctx, cancel := context.WithTimeout(t.Context(), 10*time.Millisecond)
		_, err = b.Renew(ctx, ticket)
		cancel()
		wantErr(t, err, context.DeadlineExceeded)
		time.Sleep(150 * time.Millisecond)
	}
	if more := statistic(t, node, "total_connections_received") - dials; more > 1 {
		t.Errorf("five renewals made %d connections", more)
	}
}

// statistic returns a number from INFO.
func statistic(t *testing.T, node *redis.Client, name string) (n int) {
	t.Helper()
	_, value, _ := strings.Cut(node.Info(t.Context(), "all").Val(), "\n"+name+":")
	_, err := fmt.Sscanf(value, "%d", &n)
	check(t, err)
	return n
}

func TestOneClaimNeedsOneConnection(t *testing.T) {
	t.Parallel()
	d, link := testenv.Start(t, servers.Redis, servers.Options{Volatile: true}), newLink(t)
	b := through(t, d.URL, link)
	ticket, err := b.Acquire(t.Context(), newClaim("name"))
	check(t, err)
	_, err = b.Renew(t.Context(), ticket)
	check(t, err)
	_, err = b.Release(t.Context(), ticket.Claim)
	check(t, err)
	if n := link.Connections(); n != 1 {
		t.Errorf("there are %d connections", n)
	}
}

func TestFullPoolOfTheApplicationCostsNothing(t *testing.T) {
	t.Parallel()
	d := testenv.Start(t, servers.Redis, servers.Options{Volatile: true})
	client := redis.NewClient(&redis.Options{Addr: d.Nodes[0].Addr, PoolSize: 1})
	defer client.Close()
	l := lock(t, wrap(t, redisbackend.New(client)), "name", anylock.WithTTL(time.Second))
	go client.BLPop(t.Context(), 0, "nothing")
	locktest.Outlives(t, 2*time.Second, l)
}

func TestSecretsAreReadAtEachDial(t *testing.T) {
	t.Parallel()
	for name, start := range deployments {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			d := testenv.Start(t, start, servers.Options{Volatile: true})
			nodes, link, file := drivers(t, d.Nodes), newLink(t), filepath.Join(t.TempDir(), "password")
			rotate := func(password string) {
				everywhere(t, nodes, "acl", "setuser", "app", "on", "resetpass", ">"+password, "~*", "&*", "+@all")
				check(t, os.WriteFile(file, []byte(password+"\n"), 0o600))
			}
			rotate("first")
			c := wrap(t, through(t, with(strings.Replace(d.URL, "://", "://app@", 1), "password_file="+file), link))
			l := lock(t, c, "held", long)
			rotate("second")
			link.Cut()
			link.Heal()
			wantRenewed(t, l)
			handOff(t, c)
		})
	}
}

func TestCertificatesAreReadAtEachDial(t *testing.T) {
	t.Parallel()
	o := servers.Options{TLS: true, Volatile: true}
	d, other := testenv.Start(t, servers.Redis, o), testenv.Start(t, servers.Redis, o)
	file := filepath.Join(t.TempDir(), "ca.crt")
	trust := func(d *servers.Deployment) {
		ca, err := os.ReadFile(d.CAFile)
		check(t, err)
		check(t, os.WriteFile(file, ca, 0o600))
	}
	trust(other)
	c := open(t, with(without(d.URL, "ca"), "ca="+file))
	wantErr(t, c.Ping(t.Context()), anylock.ErrDenied)
	trust(d)
	check(t, c.Ping(t.Context()))
}

// reworded is a connection on which a server's refusal to write has other words.
type reworded struct {
	net.Conn
	refusal string
}

func (c reworded) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	if strings.Contains(string(p[:n]), "READONLY") {
		n = copy(p, "-"+c.refusal+"\r\n")
	}
	return n, err
}

func TestDemotedPrimaryInOtherWords(t *testing.T) {
	t.Parallel()
	old, promoted, url := replicated(t)
	url = strings.Replace(url, "replicas=1", "", 1)
	var mu sync.Mutex
	serving := old
	var leases []anylock.Lease
	for i, refusal := range []string{
		"READONLY You can't write against a read only slave.",
		"ERR READONLY you can't write against a read only instance",
		"DISABLE You can't write or read against a disable instance",
		"REDIRECT 127.0.0.1:6379",
		"MASTERDOWN Link with MASTER is down and replica-serve-stale-data is set to 'no'.",
		"ERR Error running script (call to f_0): @user_script:1: @user_script: 1: -READONLY You can't write against a read only slave.",
	} {
		c := locktest.OpenThrough(t, url, func(ctx context.Context, network, _ string) (net.Conn, error) {
			mu.Lock()
			defer mu.Unlock()
			conn, err := new(net.Dialer).DialContext(ctx, network, serving.Addr)
			return reworded{conn, refusal}, err
		})
		l := lock(t, c, fmt.Sprint(i), long)
		check(t, l.Renew(t.Context()))
		leases = append(leases, l)
	}

	check(t, driver(t, promoted).Do(t.Context(), "replicaof", "no", "one").Err())
	follow(t, old, promoted)
	mu.Lock()
	serving = promoted
	mu.Unlock()
	for _, l := range leases {
		wantRenewed(t, l)
	}
}

func TestSentinelsThatHaveGoneAreForgotten(t *testing.T) {
	t.Parallel()
	d := testenv.Start(t, servers.Sentinel, servers.Options{Volatile: true})
	gone, links := newLink(t), map[string]*faultnet.Link{}
	links[d.Sentinels[2].Addr] = gone
	c := wrap(t, openBackend(t, "redis+sentinel://"+d.Sentinels[0].Addr+"?quarantine=1s&master_name="+servers.MasterName, links))
	eventually(t, "the client has met the third sentinel", func() bool { return c.Ping(t.Context()) == nil && gone.Connections() > 0 })

	sentinels := drivers(t, d.Sentinels)
	everywhere(t, sentinels[2:], "sentinel", "remove", servers.MasterName)
	everywhere(t, sentinels[:2], "sentinel", "reset", servers.MasterName)
	eventually(t, "it has let go of it", func() bool { return c.Ping(t.Context()) == nil && gone.Connections() == 0 })
}

func TestClusterNodesThatHaveGoneAreForgotten(t *testing.T) {
	t.Parallel()
	d := testenv.Start(t, servers.Cluster, servers.Options{Volatile: true})
	gone, nodes := newLink(t), drivers(t, d.Nodes)
	c := wrap(t, openBackend(t, d.URL+"?quarantine=off", map[string]*faultnet.Link{d.Nodes[2].Addr: gone}))
	check(t, kit.Each(30, func(i int) error { return c.Forget(t.Context(), fmt.Sprint(i)) }))
	if gone.Connections() == 0 {
		t.Fatal("the third node was not used")
	}

	everywhere(t, nodes[:2], "cluster", "forget", nodes[2].ClusterMyID(t.Context()).Val())
	check(t, nodes[1].ClusterAddSlotsRange(t.Context(), 10922, 16383).Err())
	check(t, nodes[2].FlushAll(t.Context()).Err())
	check(t, nodes[2].ClusterResetHard(t.Context()).Err())
	eventually(t, "the client has let go of it", func() bool {
		err := kit.Each(30, func(i int) error { return c.Forget(t.Context(), fmt.Sprint(i)) })
		return err == nil && gone.Connections() == 0
	})
}
