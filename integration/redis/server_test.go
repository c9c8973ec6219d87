package redis_test

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/internal/testenv"
	"github.com/anylock/anylock/internal/testenv/faultnet"
	"github.com/anylock/anylock/internal/testenv/servers"
	"github.com/anylock/anylock/redisbackend"
)

// handOff takes a name through a wait, in each mode, and through a mark and a listing.
func handOff(t *testing.T, c *anylock.Client) {
	t.Helper()
	for _, mode := range []anylock.Option{long, anylock.Shared(), anylock.Permits(2)} {
		first := lock(t, c, "name", long)
		next := lockBehind(t, c, "name", mode)
		queued(t, c, "name", 2)
		check(t, first.Renew(t.Context()))
		check(t, first.Unlock(t.Context()))
		second := await(t, next)
		wantLater(t, first, second)
		check(t, second.Renew(t.Context()))
		for _, err := range c.List(t.Context(), "") {
			check(t, err)
		}
		check(t, second.Unlock(t.Context()))
	}
	ran, err := c.Once(t.Context(), "job", time.Now(), func(context.Context, anylock.Lease) error { return nil })
	check(t, err)
	if !ran {
		t.Fatal("the first tick did not run")
	}
	check(t, c.Forget(t.Context(), "job"))
}

func TestNewLeavesItsClientsOpen(t *testing.T) {
	onBoth(t, func(t *testing.T, d *servers.Deployment) {
		nodes := drivers(t, d.Nodes)
		b := redisbackend.New(nodes[0])
		if len(nodes) > 1 {
			b = redisbackend.NewRedlock(nodes, redisbackend.WithMaxTTL(2*time.Minute))
		}
		c := wrap(t, b)
		handOff(t, c)
		lock(t, c, "shared with a URL")
		wantBusy(t, open(t, d.URL), "shared with a URL")
		check(t, c.Close())
		everywhere(t, nodes, "ping")
	})
}

// The driver's defaults resend a command whose reply was lost, and ignore contexts.
func TestNewOverDefaultClient(t *testing.T) {
	d := testenv.Start(t, servers.Redis, servers.Options{Volatile: true})
	link, observer := newLink(t), open(t, d.URL)
	client := redis.NewClient(&redis.Options{Addr: d.Nodes[0].Addr, Dialer: link.Dial})
	defer client.Close()
	b := redisbackend.New(client)
	defer b.Close()
	acquire := func(ctx context.Context, name string) <-chan error {
		done := make(chan error, 1)
		go func() {
			_, err := b.Acquire(ctx, newClaim(name))
			done <- err
		}()
		queued(t, observer, name, 1)
		return done
	}
	check(t, <-acquire(t.Context(), "warm"))

	link.HoldReplies()
	done := acquire(t.Context(), "cut")
	link.Cut()
	link.Heal()
	if <-done == nil {
		t.Error("an Acquire whose reply was lost was sent again")
	}
	queued(t, observer, "cut", 1)

	check(t, <-acquire(t.Context(), "warm again"))
	link.HoldReplies()
	ctx, cancel := context.WithCancel(t.Context())
	done = acquire(ctx, "cancelled")
	cancel()
	wantErr(t, <-done, context.Canceled)
	link.Heal()
}

func TestScriptsAreReloaded(t *testing.T) {
	onBoth(t, func(t *testing.T, d *servers.Deployment) {
		l := lock(t, open(t, d.URL), "name")
		everywhere(t, drivers(t, d.Nodes), "script", "flush")
		check(t, l.Renew(t.Context()))
	})
}

func TestFullServerRenewsAndReleases(t *testing.T) {
	d := testenv.Start(t, servers.Redis, servers.Options{Volatile: true})
	c, node := open(t, d.URL), driver(t, d.Nodes[0])
	writer, reader := lock(t, c, "written"), lock(t, c, "read", anylock.Shared())
	next := lockBehind(t, c, "written")
	queued(t, c, "written", 2)
	check(t, node.ConfigSet(t.Context(), "maxmemory", "1").Err())

	b := openBackend(t, d.URL, nil)
	refused := newClaim("new")
	if _, err := b.Acquire(t.Context(), refused); err == nil || !strings.Contains(err.Error(), "OOM") {
		t.Fatalf("a full server answered a new claim with %v", err)
	}
	_, err := b.Release(t.Context(), refused)
	check(t, err)
	for _, l := range []anylock.Lease{writer, reader} {
		check(t, l.Renew(t.Context()))
		check(t, l.Unlock(t.Context()))
	}
	await(t, next)
}

func TestLateRenewalDoesNotShorten(t *testing.T) {
	onBoth(t, func(t *testing.T, d *servers.Deployment) {
		link, links := newLink(t), map[string]*faultnet.Link{}
		for _, n := range d.Nodes {
			links[n.Addr] = link
		}
		b, nodes := openBackend(t, d.URL, links), drivers(t, d.Nodes)
		ticket, err := b.Acquire(t.Context(), newClaim("name"))
		check(t, err)
		queued(t, open(t, d.URL), "name", 1)
		_, err = b.Renew(t.Context(), ticket) // so that what is held back is no handshake
		check(t, err)

		link.HoldRequests()
		short := ticket
		short.TTL = 10 * time.Second
		ctx, cancel := context.WithTimeout(t.Context(), 300*time.Millisecond)
		defer cancel()
		_, err = b.Renew(ctx, short)
		wantErr(t, err, context.DeadlineExceeded)
		link.Strand()
		eventually(t, "the claim is renewed", func() bool {
			_, err = b.Renew(t.Context(), ticket)
			return err == nil
		})
		deliver(t, link, nodes[0])
		if life := nodes[0].PTTL(t.Context(), "anylock:name").Val(); life < 30*time.Second {
			t.Errorf("a late renewal left %v of a minute", life)
		}
	})
}

// scriptCalls returns how many scripts node has run.
func scriptCalls(t *testing.T, node *redis.Client) (calls int) {
	t.Helper()
	_, stats, _ := strings.Cut(node.Info(t.Context(), "commandstats").Val(), "cmdstat_evalsha:calls=")
	_, err := fmt.Sscanf(stats, "%d", &calls)
	check(t, err)
	return calls
}

// deliver lets link's stranded requests arrive, and waits until each of nodes has run one.
func deliver(t *testing.T, link *faultnet.Link, nodes ...*redis.Client) {
	t.Helper()
	var before []int
	for _, node := range nodes {
		before = append(before, scriptCalls(t, node))
	}
	link.Deliver()
	for i, node := range nodes {
		eventually(t, "the late request has run", func() bool { return scriptCalls(t, node) > before[i] })
	}
}

func TestUncontendedLockIsOneScript(t *testing.T) {
	d := testenv.Start(t, servers.Redis, servers.Options{Volatile: true})
	c, node := open(t, d.URL), driver(t, d.Nodes[0])
	lock(t, c, "warm", long)
	before := scriptCalls(t, node)
	check(t, lock(t, c, "name", long).Unlock(t.Context()))
	if calls := scriptCalls(t, node) - before; calls != 2 {
		t.Errorf("Lock and Unlock ran %d scripts", calls)
	}
}

func TestWaiterLimit(t *testing.T) {
	d := testenv.Start(t, servers.Redis, servers.Options{Volatile: true})
	b, node := openBackend(t, d.URL, nil), driver(t, d.Nodes[0])
	for range 2 {
		_, err := b.Acquire(t.Context(), newClaim("name"))
		check(t, err)
	}
	fill := `for i = 1, 99998 do redis.call('ZADD', KEYS[1], i, i) end return 1`
	check(t, node.Eval(t.Context(), fill, []string{keyLike(t, node, "*}waiters:name")}).Err())
	_, err := b.Acquire(t.Context(), newClaim("name"))
	check(t, err)
	_, err = b.Acquire(t.Context(), newClaim("name"))
	wantErr(t, err, backend.ErrInvalid, "100000 waiters")
}

// wantHinted fails unless a release on name ends a wait that has no timer of its own.
func wantHinted(t *testing.T, b backend.Backend, name string, before func()) {
	t.Helper()
	holder, waiter := newClaim(name), newClaim(name)
	_, err := b.Acquire(t.Context(), holder)
	check(t, err)
	ticket, err := b.Acquire(t.Context(), waiter)
	check(t, err)
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	b.Wait(ctx, ticket) // ends when the subscription is made, or refused
	before()
	_, err = b.Release(ctx, holder)
	check(t, err)
	admit(t, b, ticket)
}

// admit waits until ticket holds, with no heartbeat to make up for a missing hint.
func admit(t *testing.T, b backend.Backend, ticket backend.Ticket) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	for !ticket.Held {
		b.Wait(ctx, ticket)
		var err error
		ticket, err = b.Renew(ctx, ticket)
		check(t, err)
	}
}

func TestWaitersOutliveTheirSubscription(t *testing.T) {
	onBoth(t, func(t *testing.T, d *servers.Deployment) {
		nodes := drivers(t, d.Nodes)
		wantHinted(t, openBackend(t, d.URL, nil), "killed", func() { everywhere(t, nodes, "client", "kill", "type", "pubsub") })
		everywhere(t, nodes, "acl", "setuser", "deaf", "on", ">secret", "~*", "resetchannels", "+@all")
		wantHinted(t, openBackend(t, as(d.URL, "deaf", "secret"), nil), "forbidden", func() {})
	})
}
