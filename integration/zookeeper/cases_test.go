package zookeeper_test

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http/httptest"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/go-zookeeper/zk"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/internal/testenv"
	"github.com/anylock/anylock/internal/testenv/servers"
	"github.com/anylock/anylock/zkbackend"
)

var everyone = zk.WorldACL(zk.PermAll)

// server is what the cases of TestZooKeeperCases share. Each locks names of its own.
type server struct {
	*servers.Deployment
	raw *zk.Conn
}

func TestZooKeeperCases(t *testing.T) {
	// The server's own sweep of containers is out of the way, as it is by default.
	d := testenv.Start(t, servers.ZooKeeper, servers.Options{Args: []string{"-Dznode.container.checkIntervalMs=600000"}})
	s := server{d, driver(t, d, generous, "", "")}
	s.create(t, "/anylock", "", zk.FlagPersistent)
	t.Run("NothingLeft", s.nothingLeft) // It counts the server's watches.
	for name, run := range map[string]func(*testing.T){
		"Format":                    s.format,
		"NewerFormat":               s.newerFormat,
		"Lock":                      s.lock,
		"DetachKeepsZkLockOut":      s.detachKeepsZkLockOut,
		"DetachRaisesTheVersion":    s.detachRaisesTheVersion,
		"ForeignNodes":              s.foreignNodes,
		"ForeignData":               s.foreignData,
		"ReservedName":              s.reservedName,
		"WaiterLosesNode":           s.waiterLosesNode,
		"LongQueue":                 s.longQueue,
		"JoiningIsFlat":             s.ordered().JoiningIsFlat,
		"JoiningSeesOtherLimits":    s.ordered().JoiningSeesOtherLimits,
		"WaiterBehindAGap":          s.ordered().WaiterBehindAGap,
		"WideSemaphoreDrains":       s.ordered().WideSemaphoreDrains,
		"FollowersTakeTurns":        s.followersTakeTurns,
		"Keeper":                    s.keeper,
		"TooManyClaims":             s.tooManyClaims,
		"TooManyPathBytes":          s.tooManyPathBytes,
		"UsersConnection":           s.usersConnection,
		"HostIsNamedToDial":         s.hostIsNamedToDial,
		"NotAZooKeeperServer":       notAZooKeeperServer,
		"DeadClaimsEvicted":         s.deadClaimsEvicted,
		"ReleaseOutlastsCall":       s.releaseOutlastsCall,
		"WatchesRenewedFirst":       s.watchesRenewedFirst,
		"MissingChroot":             s.missingChroot,
		"OverstatedTimeout":         s.overstatedTimeout,
		"TryLockAfterDeath":         s.tryLockAfterDeath,
		"MinHoldEndsOnTime":         s.minHoldEndsOnTime,
		"MinHoldIsSwept":            s.minHoldIsSwept,
		"MinHoldOutlastsSession":    s.minHoldOutlastsSession,
		"LastingWaiterDies":         s.lastingWaiterDies,
		"ReplacedOutlastsItsClient": s.replacedOutlastsItsClient,
		"ReplacedRunsOut":           s.replacedRunsOut,
		"ReplacedAgain":             s.replacedAgain,
		"ReplaceKeepsTheEnd":        s.replaceKeepsTheEnd,
		"ReplacedIsSealed":          s.replacedIsSealed,
		"SessionExpires":            s.sessionExpires,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			run(t)
		})
	}
}

func (s server) create(t *testing.T, path, data string, flags int32) string {
	t.Helper()
	path, err := s.raw.Create(path, []byte(data), flags, everyone)
	must(t, err)
	return path
}

func (s server) children(t *testing.T, path string) []string {
	t.Helper()
	names, err := children(s.raw, path)
	must(t, err)
	return names
}

func (s server) read(t *testing.T, path string) (string, *zk.Stat) {
	t.Helper()
	data, stat, err := s.raw.Get(path)
	must(t, err)
	return string(data), stat
}

func (s server) nothingLeft(t *testing.T) {
	c := open(t, s.URL+"?namespace=idle")
	l := lock(t, c, "name")
	for range 20 {
		_, err := c.Lock(t.Context(), "name", anylock.WithMaxWait(10*time.Millisecond))
		wantError(t, err, anylock.ErrBusy)
	}
	must(t, l.Unlock(t.Context()))
	eventually(t, "the name's node is gone", func() bool { return len(s.children(t, "/idle")) == 0 })

	conn, err := new(net.Dialer).DialContext(t.Context(), "tcp", s.Nodes[0].Addr)
	must(t, err)
	defer conn.Close()
	_, err = io.WriteString(conn, "wchs")
	must(t, err)
	if reply, _ := io.ReadAll(conn); !strings.Contains(string(reply), "Total watches:0") {
		t.Fatalf("the server has %s", reply)
	}

	must(t, lock(t, c, "name").Unlock(t.Context()))
	must(t, c.Close())
	if left := s.children(t, "/idle"); len(left) > 0 {
		t.Fatalf("Close left %q", left)
	}
}

func (s server) format(t *testing.T) {
	s.create(t, "/chroot", "", zk.FlagPersistent)
	c := open(t, s.URL+"/chroot/?namespace=/a/b&epoch=2")
	l := lock(t, c, "x/y\n", anylock.WithOwner("an owner"), anylock.Permits(3))
	const queue = "/chroot/a/b/x%2Fy%0A"
	nodes := s.children(t, queue)
	if len(nodes) != 1 || !regexp.MustCompile(`^_c_[0-9a-f]{32}-3-lock-0{10}$`).MatchString(nodes[0]) {
		t.Fatalf("the queue is %q", nodes)
	}
	for path, want := range map[string]string{
		"/chroot/a/b/%mark:": "anylock/1 2", queue: "anylock/1", queue + "/" + nodes[0]: "anylock/1 15000 an owner",
	} {
		if data, _ := s.read(t, path); data != want {
			t.Errorf("%s has %q, want %q", path, data, want)
		}
	}
	if _, stat := s.read(t, queue+"/"+nodes[0]); int64(l.Token()) != 2<<56|stat.Czxid || stat.EphemeralOwner == 0 {
		t.Fatalf("token %d for the node %+v", l.Token(), stat)
	}
}

func (s server) newerFormat(t *testing.T) {
	for _, path := range []string{"/anylock/newer", "/newer", "/newer/%mark:"} {
		s.create(t, path, "anylock/2", zk.FlagPersistent)
	}
	for _, query := range []string{"", "?namespace=newer&epoch=1"} {
		_, err := open(t, s.URL+query).Lock(t.Context(), "newer")
		wantError(t, err, anylock.ErrInvalid, "upgrade")
	}
}

func (s server) reservedName(t *testing.T) {
	c := open(t, s.URL+"?namespace=")
	lock(t, c, "zookeeper")
	if entries := inspect(t, c, "zookeeper"); len(entries) != 1 || entries[0].Name != "zookeeper" || len(s.children(t, "/%7Aookeeper")) != 1 {
		t.Fatalf("the queue is %+v", entries)
	}
}

func (s server) waiterLosesNode(t *testing.T) {
	b := openBackend(t, s.URL)
	holder, waiter := acquire(t, b, newClaim("lost", time.Minute)), acquire(t, b, newClaim("lost", time.Minute))
	release(t, openBackend(t, s.URL), waiter.Claim)
	release(t, b, holder.Claim)
	_, err := b.Renew(t.Context(), waiter)
	wantError(t, err, backend.ErrLost)
}

// longQueue has waiters in a queue that is too long to list at every turn.
func (s server) longQueue(t *testing.T) {
	others, b := openBackend(t, s.URL), openBackend(t, s.URL)
	var ahead []backend.Claim
	for range 80 {
		ahead = append(ahead, acquire(t, others, newClaim("long", time.Minute)).Claim)
	}
	ticket := acquire(t, b, newClaim("long", time.Minute))
	for _, c := range ahead[1:] {
		release(t, others, c)
	}
	ticket, err := b.Renew(t.Context(), ticket)
	must(t, err)
	if ticket.Held {
		t.Fatal("a waiter passed the holder when those between them left")
	}
	release(t, others, ahead[0])
	ticket, err = b.Renew(t.Context(), ticket)
	must(t, err)
	if !ticket.Held {
		t.Fatal("the last claim does not hold")
	}
}

func (s server) tooManyClaims(t *testing.T) {
	s.create(t, "/anylock/full", "", zk.FlagPersistent)
	creates := make([]any, 1000)
	for i := range creates {
		creates[i] = &zk.CreateRequest{Path: "/anylock/full/lock-", Acl: everyone, Flags: zk.FlagSequence}
	}
	for range 15 {
		_, err := s.raw.Multi(creates...)
		must(t, err)
	}
	_, err := open(t, s.URL).Lock(t.Context(), "full")
	wantError(t, err, anylock.ErrInvalid, "15000")
	if _, stat := s.read(t, "/anylock/full"); stat.NumChildren != 15_000 {
		t.Fatalf("the refused claim left the queue at %d", stat.NumChildren)
	}
}

func (s server) tooManyPathBytes(t *testing.T) {
	b := openBackend(t, s.URL)
	named := func(i int) backend.Claim {
		return newClaim(fmt.Sprintf("%s%04d", strings.Repeat("/", 508), i), time.Hour)
	}
	first := acquire(t, b, named(0))
	var err error
	for i := 1; err == nil && i < 1<<20/1528; i++ {
		_, err = b.Acquire(t.Context(), named(i))
	}
	wantError(t, err, backend.ErrInvalid, "shorter names")
	release(t, b, first.Claim)
	acquire(t, b, named(0))
}

func (s server) usersConnection(t *testing.T) {
	const timeout = 4 * time.Second
	conn := driver(t, s.Deployment, timeout, "", "")
	c, other := over(t, zkbackend.New(conn, timeout)), open(t, s.URL)
	l := lock(t, other, "own")
	done := queue(t, c, "own")
	must(t, l.Unlock(t.Context()))
	l = granted(t, done)
	if time.Until(l.ValidUntil()) > timeout {
		t.Fatalf("the lease is valid for %v, in a session of %v", time.Until(l.ValidUntil()), timeout)
	}
	outlives(t, 2*timeout, l)
	busy(t, other, "own")
	warnings, err := c.Check(t.Context())
	must(t, err)
	if len(warnings) > 0 {
		t.Fatalf("the warnings are %+v", warnings)
	}
	must(t, c.Close())

	b := zkbackend.New(conn, timeout)
	acquire(t, b, newClaim("own", time.Hour))
	must(t, b.Close())
	left, err := children(conn, "/anylock/own")
	must(t, err)
	if len(left) > 0 {
		t.Fatalf("Close left %q in a session that lives on", left)
	}
	wantError(t, over(t, zkbackend.New(conn, 30)).Ping(t.Context()), anylock.ErrInvalid, "30ns")
}

// overstatedTimeout gives the backend a figure far above the session's.
func (s server) overstatedTimeout(t *testing.T) {
	const timeout = 4 * time.Second
	c := over(t, zkbackend.New(driver(t, s.Deployment, timeout, "", ""), time.Minute))
	if l := lock(t, c, "overstated"); time.Until(l.ValidUntil()) > timeout {
		t.Fatalf("the lease is valid for %v, in a session of %v", time.Until(l.ValidUntil()), timeout)
	}
	warnings, err := c.Check(t.Context())
	must(t, err)
	if len(warnings) != 1 || !strings.Contains(warnings[0].Problem, "is 4s, not 1m0s") {
		t.Fatalf("the warnings are %+v", warnings)
	}
}

func (s server) missingChroot(t *testing.T) {
	const url = "/misspelt/app"
	for _, query := range []string{"", "?namespace=", "?epoch=1"} {
		c := open(t, s.URL+url+query)
		_, lockErr := c.TryLock(t.Context(), "name")
		_, inspectErr := c.Inspect(t.Context(), "name")
		_, checkErr := c.Check(t.Context())
		for _, err := range []error{lockErr, inspectErr, checkErr, c.Ping(t.Context())} {
			wantError(t, err, anylock.ErrInvalid, "does not exist", "create /misspelt/app")
		}
	}
	if slices.Contains(s.children(t, "/"), "misspelt") {
		t.Fatal("the chroot was created")
	}
	c := open(t, s.URL+url)
	s.create(t, "/misspelt", "", zk.FlagPersistent)
	s.create(t, url, "", zk.FlagPersistent)
	lock(t, c, "name")
}

// hostIsNamedToDial shows that Open needs no address, and that a server's new one is found.
func (s server) hostIsNamedToDial(t *testing.T) {
	dial, resolve := nearTo(&servers.Node{})
	c := openThrough(t, "zookeeper://member.invalid", func(ctx context.Context, network, addr string) (net.Conn, error) {
		if addr != "member.invalid:2181" {
			return nil, fmt.Errorf("asked for %s", addr)
		}
		return dial(ctx, network, s.Nodes[0].Addr)
	})
	resolve()
	must(t, c.Ping(t.Context()))
}

func notAZooKeeperServer(t *testing.T) {
	web := httptest.NewUnstartedServer(nil)
	web.Config.ReadTimeout = 50 * time.Millisecond // It answers only when it gives up on the line's end.
	web.Start()
	defer web.Close()
	err := open(t, strings.Replace(web.URL, "http", "zk", 1)).Ping(t.Context())
	wantError(t, err, anylock.ErrInvalid, "not a ZooKeeper server")
}
