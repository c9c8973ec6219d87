package redis_test

import (
	"context"
	"errors"
	"fmt"
	"regexp"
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

// startRedlock starts n nodes that keep no data, and puts them in service.
func startRedlock(t *testing.T, n int) (d *servers.Deployment, storeURL string) {
	return startRedlockWith(t, n, servers.Options{Volatile: true})
}

func startRedlockWith(t *testing.T, n int, o servers.Options) (d *servers.Deployment, storeURL string) {
	d = testenv.Start(t, servers.Redlock, o)
	var addrs []string
	for _, node := range d.Nodes[:n] {
		addrs = append(addrs, node.Addr)
	}
	storeURL = "redlock://" + strings.Join(addrs, ",")
	check(t, open(t, with(storeURL, "quarantine=100ms")).Ping(t.Context())) // a test may ask for any longer one
	return d, storeURL
}

// blindTo returns a backend that cannot reach the given nodes until the link is healed.
func blindTo(t *testing.T, storeURL string, nodes ...*servers.Node) (backend.Backend, *faultnet.Link) {
	link, links := newLink(t), map[string]*faultnet.Link{}
	link.Cut()
	for _, n := range nodes {
		links[n.Addr] = link
	}
	return openBackend(t, storeURL, links), link
}

// around returns a client that cannot reach the given nodes.
func around(t *testing.T, storeURL string, nodes ...*servers.Node) *anylock.Client {
	b, _ := blindTo(t, storeURL, nodes...)
	return wrap(t, b)
}

func TestRedlockTokensRiseAcrossMajorities(t *testing.T) {
	d, storeURL := startRedlock(t, 5)
	var clients []*anylock.Client
	for i := range d.Nodes {
		clients = append(clients, around(t, storeURL, d.Nodes[i], d.Nodes[(i+1)%5]))
	}
	last := lock(t, clients[0], "name")
	check(t, last.Unlock(t.Context()))
	// With one node's floor ahead of every clock, only the floors keep the order.
	node := driver(t, d.Nodes[4])
	floor := fmt.Sprintf("anylock1 %d 0", time.Now().Add(time.Hour).UnixMicro())
	check(t, node.Set(t.Context(), keyLike(t, node, "*}state:name"), floor, time.Hour).Err())

	modes := []anylock.Option{long, anylock.Shared(), long, anylock.Permits(3)}
	for i := range 200 {
		l := lock(t, clients[i*3%5], "name", modes[i%len(modes)])
		wantLater(t, last, l)
		check(t, l.Unlock(t.Context()))
		last = l
	}
}

// Each holder has a different two of three nodes, so no node sees more than two.
func TestRedlockDoesNotOverAdmit(t *testing.T) {
	d, storeURL := startRedlock(t, 3)
	clients := []*anylock.Client{around(t, storeURL, d.Nodes[0]), around(t, storeURL, d.Nodes[1]), around(t, storeURL, d.Nodes[2])}
	two, three, shared := anylock.Permits(2), anylock.Permits(3), anylock.Shared()
	for i, modes := range [][3]anylock.Option{
		{two, two, two}, {two, shared, shared}, {shared, two, shared}, {shared, shared, two}, {two, three, three}, {three, three, two},
	} {
		name := fmt.Sprint(i)
		first := lock(t, clients[0], name, modes[0])
		check(t, lock(t, clients[1], name, modes[1]).Renew(t.Context()))
		wantBusy(t, clients[2], name, modes[2])
		check(t, first.Unlock(t.Context()))
		lock(t, clients[2], name, modes[2])
	}
}

// One of a holder's two nodes had given its permit to another claim, which has left since.
func TestRedlockKeepsThePermitOfADisplacedHolder(t *testing.T) {
	d, storeURL := startRedlock(t, 3)
	two, node := anylock.Permits(2), driver(t, d.Nodes[2])
	displaced := lock(t, around(t, storeURL, d.Nodes[1]), "name", two)
	claims, id := keyLike(t, node, "*}claims:name"), queued(t, open(t, storeURL), "name", 1)[0].ID
	record := strings.Split(node.HGet(t.Context(), claims, id).Val(), " ")
	permit := "permit:" + record[6]
	record[6] = "0"
	check(t, node.HSet(t.Context(), claims, id, strings.Join(record, " "), permit, "another").Err())
	check(t, displaced.Renew(t.Context()))
	check(t, node.HDel(t.Context(), claims, permit).Err())

	lock(t, around(t, storeURL, d.Nodes[2]), "name", two)
	wantBusy(t, around(t, storeURL, d.Nodes[0]), "name", two)
}

// A waiter's round that would give its votes back arrives after a later round has won.
func TestRedlockLateRoundKeepsTheGrant(t *testing.T) {
	d, storeURL := startRedlock(t, 3)
	nodes, observer, direct := drivers(t, d.Nodes[:3]), open(t, storeURL), openBackend(t, storeURL, nil)
	b, link := blindTo(t, storeURL, d.Nodes...)
	link.Heal()
	holder := lock(t, observer, "name", long)
	ticket, err := b.Acquire(t.Context(), newClaim("name"))
	check(t, err)
	// The call returns with a majority. A node that is still being dialled would never get the renewal.
	for _, node := range nodes {
		eventually(t, "the waiter is on every node", func() bool { return len(node.Keys(t.Context(), "*}waiters:name").Val()) > 0 })
	}

	link.HoldRequests()
	ctx, cancel := context.WithTimeout(t.Context(), 300*time.Millisecond)
	defer cancel()
	_, err = b.Renew(ctx, ticket)
	wantErr(t, err, context.DeadlineExceeded)
	link.Strand()
	check(t, holder.Unlock(t.Context()))
	eventually(t, "the waiter holds", func() bool {
		renewed, err := b.Renew(t.Context(), ticket)
		if err == nil {
			ticket = renewed
		}
		return ticket.Held
	})

	// A rival whose clock is slow gets the earlier place, to which a round gives way.
	rival := newClaim("name")
	_, err = direct.Acquire(t.Context(), rival)
	check(t, err)
	queued(t, observer, "name", 2)
	everywhere(t, nodes, "zadd", keyLike(t, nodes[0], "*}waiters:name"), "xx", 1, rival.ID)
	deliver(t, link, nodes...)
	if e := queued(t, observer, "name", 2)[0]; e.ID != ticket.ID || int64(e.Token) != ticket.Token {
		t.Fatalf("after the late round the holder is %+v, want %+v", e, ticket)
	}
}

func TestRedlockOneOfRivalTriesWins(t *testing.T) {
	d, storeURL := startRedlock(t, 5)
	// With three nodes left, every split leaves all without a majority.
	check(t, errors.Join(d.Nodes[0].Kill(), d.Nodes[1].Kill()))
	clients := []*anylock.Client{open(t, storeURL), open(t, storeURL), open(t, storeURL), open(t, storeURL)}
	for round := range 100 {
		errs := make(chan error)
		for _, c := range clients {
			go func() {
				_, err := c.TryLock(t.Context(), fmt.Sprint(round), long)
				errs <- err
			}()
		}
		won := 0
		for range clients {
			if err := <-errs; err == nil {
				won++
			} else if !errors.Is(err, anylock.ErrBusy) {
				t.Error(err)
			}
		}
		if won != 1 {
			t.Fatalf("%d tries won a free name in round %d", won, round)
		}
	}
}

func TestRedlockHolderSpreadsToReturningNodes(t *testing.T) {
	d, storeURL := startRedlock(t, 5)
	b, link := blindTo(t, storeURL, d.Nodes[3:]...)
	l := lock(t, wrap(t, b), "name", long)
	link.Heal()
	for _, node := range drivers(t, d.Nodes[3:]) {
		eventually(t, "the node has the claim", func() bool {
			check(t, l.Renew(t.Context()))
			return node.Exists(t.Context(), "anylock:name").Val() == 1
		})
	}
	check(t, errors.Join(d.Nodes[0].Kill(), d.Nodes[1].Kill()))
	check(t, l.Renew(t.Context()))
}

func TestRedlockDataLost(t *testing.T) {
	for name, lose := range map[string]func(*testing.T, *servers.Node){
		"empty": func(t *testing.T, n *servers.Node) { wipe(t, n) },
		"flush": func(t *testing.T, n *servers.Node) { check(t, driver(t, n).FlushAll(t.Context()).Err()) },
		"old snapshot": func(t *testing.T, n *servers.Node) {
			check(t, errors.Join(n.Kill(), n.Start(t.Context())))
		},
		// The node has an append-only file, which lacks the last second.
		"power cut": func(t *testing.T, n *servers.Node) {
			check(t, errors.Join(driver(t, n).Del(t.Context(), "anylock:name").Err(), n.Kill(), n.Start(t.Context())))
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			d, storeURL := startRedlockWith(t, 5, servers.Options{Volatile: name != "power cut"})
			storeURL = with(storeURL, "max_ttl=4s&quarantine=2s")
			longest := anylock.WithTTL(4 * time.Second)
			everywhere(t, drivers(t, d.Nodes), "save")
			// Like one of the first release, this holder neither reclaims nor stops at the quarantine's length.
			holder := around(t, strings.Replace(storeURL, "quarantine=2s", "quarantine=off", 1), d.Nodes[3:]...)
			rival := around(t, storeURL, d.Nodes[:2]...)
			first := lock(t, holder, "name", longest, anylock.ManualRenew())
			lose(t, d.Nodes[2])

			eventually(t, "the error says how long is left", func() bool {
				_, err := rival.TryLock(t.Context(), "name", longest)
				wantErr(t, err, anylock.ErrUnavailable)
				return regexp.MustCompile(`quarantine for another \d`).MatchString(err.Error())
			})
			var second anylock.Lease
			eventually(t, "the quarantine ends", func() bool {
				second, _ = rival.TryLock(t.Context(), "name", longest)
				return second != nil
			})
			wantErr(t, first.Err(), anylock.ErrLost)
			wantLater(t, first, second)
		})
	}
}

// Holders whose limits differ are counted, and each renewal notes that again.
func TestRedlockFullNodesRenewCountedHolders(t *testing.T) {
	d, storeURL := startRedlock(t, 3)
	c := open(t, storeURL)
	leases := []anylock.Lease{lock(t, c, "name", anylock.Permits(3)), lock(t, c, "name", anylock.Permits(4))}
	everywhere(t, drivers(t, d.Nodes), "config", "set", "maxmemory", "1")
	for _, l := range leases {
		wantRenewed(t, l)
	}
}

func TestRedlockWithoutQuarantine(t *testing.T) {
	d, storeURL := startRedlock(t, 5)
	first := lock(t, around(t, with(storeURL, "quarantine=off"), d.Nodes[3:]...), "name", long)
	wipe(t, d.Nodes[2])
	rival := wrap(t, redisbackend.NewRedlock(drivers(t, d.Nodes), redisbackend.WithQuarantine(false)))
	second := lock(t, rival, "name")
	check(t, first.Err())
	wantLater(t, first, second)
}

func TestRedlockRefusesOneNodeTwice(t *testing.T) {
	d, storeURL := startRedlock(t, 3)
	alias := redis.NewClient(&redis.Options{Addr: strings.Replace(d.Nodes[0].Addr, "127.0.0.1", "localhost", 1), DB: 1})
	defer alias.Close()
	check(t, d.Nodes[1].Kill())
	c := wrap(t, redisbackend.NewRedlock(append(drivers(t, d.Nodes[:2]), alias), redisbackend.WithQuarantine(false)))
	_, err := c.TryLock(t.Context(), "name")
	wantErr(t, err, anylock.ErrInvalid, "listed twice")

	_, err = openBackend(t, with(storeURL, "max_ttl=10s"), nil).Acquire(t.Context(), newClaim("name"))
	wantErr(t, err, backend.ErrInvalid, "max_ttl=10s")
}

func TestRedlockMarks(t *testing.T) {
	d, storeURL := startRedlock(t, 5)
	key := backend.Key{Namespace: "anylock", Name: "job"}
	mark := func(n, want int64, blind ...*servers.Node) backend.Backend {
		t.Helper()
		b, _ := blindTo(t, storeURL, blind...)
		if got, err := b.Mark(t.Context(), key, n); err != nil || got != want {
			t.Fatalf("Mark(%d) = %d, %v; want %d", n, got, err, want)
		}
		return b
	}
	mark(5, 5, d.Nodes[3:]...)
	mark(3, 5, d.Nodes[:2]...)

	// A raise that reached one node may be seen or not, but never seen and then not.
	node := driver(t, d.Nodes[0])
	check(t, node.Set(t.Context(), keyLike(t, node, "*}mark:job"), "anylock1 9", 0).Err())
	mark(0, 9, d.Nodes[3:]...)
	partial := mark(0, 9, d.Nodes[:2]...)

	if err := partial.Unmark(t.Context(), key); err == nil || !strings.Contains(err.Error(), d.Nodes[0].Addr) {
		t.Errorf("Unmark without two nodes returned %v", err)
	}
	check(t, openBackend(t, storeURL, nil).Unmark(t.Context(), key))
	mark(0, 0)
}

// One node misses the hand-over, and another loses its data. Those two must not make a second holder.
func TestRedlockHandleWorksOnce(t *testing.T) {
	d, storeURL := startRedlock(t, 3)
	first := around(t, storeURL, d.Nodes[1])
	detacher := open(t, storeURL)
	l := lock(t, detacher, "name", anylock.WithTTL(time.Minute))
	eventually(t, "the node that is to miss it has the claim", func() bool {
		return l.Renew(t.Context()) == nil && len(driver(t, d.Nodes[1]).Keys(t.Context(), "*name*").Val()) > 0
	})
	h, err := detacher.Detach(t.Context(), l)
	check(t, errors.Join(err, detacher.Close()))
	l, err = first.Resume(t.Context(), h)
	check(t, err)
	wipe(t, d.Nodes[2])

	second := open(t, storeURL)
	wantErr(t, second.RenewHandle(t.Context(), h), anylock.ErrLost)
	_, err = second.Resume(t.Context(), h)
	wantErr(t, err, anylock.ErrLost)
	eventually(t, "the holder renews", func() bool { return l.Renew(t.Context()) == nil })
}
