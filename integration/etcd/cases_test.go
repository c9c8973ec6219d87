package etcd_test

import (
	"context"
	"fmt"
	"net"
	"net/http/httptest"
	"regexp"
	"strings"
	"testing"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/client/v3/concurrency"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/etcdbackend"
	"github.com/anylock/anylock/internal/testenv"
	"github.com/anylock/anylock/internal/testenv/servers"
)

// server is what the cases of TestEtcdCases share. Each locks names of its own.
type server struct {
	url string
	raw *clientv3.Client
}

func TestEtcdCases(t *testing.T) {
	d := testenv.Start(t, servers.Etcd, servers.Options{})
	s := server{d.URL, driver(t, d, "", "")}
	for name, run := range map[string]func(*testing.T){
		"Format":                     s.format,
		"NewerFormat":                s.newerFormat,
		"Mutex":                      s.mutex,
		"ForeignKey":                 s.foreignKey,
		"WaiterLosesLease":           s.waiterLosesLease,
		"Compaction":                 s.compaction,
		"SpareLeaseRevoked":          s.spareLeaseRevoked,
		"ReplacedOutlastsItsClient":  s.replacedOutlastsItsClient,
		"UncheckedClaimIsNotRevoked": s.uncheckedClaimIsNotRevoked,
		"ManyMarks":                  s.manyMarks,
		"TTLChanges":                 s.ttlChanges,
		"LongQueue":                  s.longQueue,
		"WideSemaphore":              s.wideSemaphore,
		"JoiningIsFlat":              s.ordered().JoiningIsFlat,
		"FirstJoinIsFlat":            s.firstJoinIsFlat,
		"JoiningSeesOtherLimits":     s.ordered().JoiningSeesOtherLimits,
		"WaiterBehindAGap":           s.ordered().WaiterBehindAGap,
		"WideSemaphoreDrains":        s.ordered().WideSemaphoreDrains,
		"TooManyClaims":              s.tooManyClaims,
		"KeysAreUsedAgain":           s.keysAreUsedAgain,
		"BulkyQueue":                 s.bulkyQueue,
		"DistantInspect":             s.distantInspect,
		"UsersClient":                s.usersClient,
		"HostIsNamedToDial":          s.hostIsNamedToDial,
		"NotAnEtcdServer":            notAnEtcdServer,
		"ServerDoesNotDoTLS":         s.serverDoesNotDoTLS,
	} {
		t.Run(name, run)
	}
}

// leaseOf returns the etcd lease under a claim.
func (s server) leaseOf(t *testing.T, c backend.Claim) clientv3.LeaseID {
	t.Helper()
	reply, err := s.raw.Get(t.Context(), c.Namespace+"/"+c.Name+"/", clientv3.WithPrefix())
	must(t, err)
	for _, kv := range reply.Kvs {
		if strings.Contains(string(kv.Value), c.ID) {
			return clientv3.LeaseID(kv.Lease)
		}
	}
	t.Fatalf("the claim on %q has no key", c.Name)
	return 0
}

func (s server) format(t *testing.T) {
	c := open(t, s.url+"?namespace=format&epoch=2")
	l := lock(t, c, "a/b%", anylock.WithOwner("an owner"), anylock.Permits(3))
	reply, err := s.raw.Get(t.Context(), "format/", clientv3.WithPrefix())
	must(t, err)
	var stored string
	for _, kv := range reply.Kvs {
		stored += fmt.Sprintf("%s=%s\n", kv.Key, kv.Value)
	}
	want := regexp.MustCompile(`^format/%mark:=anylock/1 0{15}2\nformat/a%2Fb%25/c{8}-3-[0-9a-f]{24}=anylock/1 [0-9a-f]{32} 3 \d{13} an owner\n$`)
	if !want.MatchString(stored) {
		t.Fatalf("the store has\n%s", stored)
	}
	if created := reply.Kvs[1].CreateRevision; int64(l.Token()) != 2<<56|created {
		t.Fatalf("token %d for create revision %d", l.Token(), created)
	}
}

func (s server) newerFormat(t *testing.T) {
	for _, key := range []string{"anylock/newer/0", "newer/%mark:"} {
		_, err := s.raw.Put(t.Context(), key, "anylock/2 ?")
		must(t, err)
	}
	for _, query := range []string{"", "?namespace=newer&epoch=1"} {
		_, err := open(t, s.url+query).Lock(t.Context(), "newer")
		wantError(t, err, anylock.ErrInvalid, "upgrade")
	}
}

func (s server) mutex(t *testing.T) {
	session, err := concurrency.NewSession(s.raw)
	must(t, err)
	defer session.Close()
	for namespace, key := range map[string]string{"": "orders:42", "/": "/orders:42", "/locks": "/locks/orders:42", "a/b": "a/b/orders:42"} {
		c, theirs := open(t, s.url+"?namespace="+namespace), concurrency.NewMutex(session, key)
		must(t, theirs.Lock(t.Context()))
		busy(t, c, "orders:42", anylock.Shared())
		done := queue(t, c, "orders:42")
		waiting(t, done)
		must(t, theirs.Unlock(t.Context()))
		l := granted(t, done)
		wantError(t, theirs.TryLock(t.Context()), concurrency.ErrLocked)
		must(t, l.Unlock(t.Context()))
		must(t, theirs.TryLock(t.Context()))
	}
}

func (s server) foreignKey(t *testing.T) {
	b, theirs := openBackend(t, s.url), newClaim("foreign", time.Minute)
	key := "anylock/foreign/" + theirs.ID
	_, err := s.raw.Put(t.Context(), key, "no lease")
	must(t, err)
	ticket := acquire(t, b, newClaim("foreign", time.Minute))
	release(t, b, theirs)

	entries := inspect(t, open(t, s.url), "foreign")
	if want := (anylock.Entry{Name: "foreign", Held: true, Limit: 1, Foreign: true}); len(entries) != 2 || entries[0] != want || ticket.Held {
		t.Fatalf("the queue is %+v", entries)
	}
	_, err = s.raw.Delete(t.Context(), key)
	must(t, err)
	admitted(t, b, ticket)
}

func (s server) waiterLosesLease(t *testing.T) {
	b := openBackend(t, s.url)
	holder, waiter := acquire(t, b, newClaim("lost", time.Minute)), acquire(t, b, newClaim("lost", time.Minute))
	_, err := s.raw.Revoke(t.Context(), s.leaseOf(t, waiter.Claim))
	must(t, err)
	release(t, b, holder.Claim)
	_, err = b.Renew(t.Context(), waiter)
	wantError(t, err, backend.ErrLost)
}

func (s server) compaction(t *testing.T) {
	holder, b := openBackend(t, s.url), openBackend(t, s.url)
	held, waiter := acquire(t, holder, newClaim("compacted", time.Minute)), acquire(t, b, newClaim("compacted", time.Minute))
	release(t, holder, held.Claim)
	reply, err := s.raw.Get(t.Context(), "any")
	must(t, err)
	_, err = s.raw.Compact(t.Context(), reply.Header.Revision, clientv3.WithCompactPhysical())
	must(t, err)
	admitted(t, b, waiter)
}

func (s server) spareLeaseRevoked(t *testing.T) {
	b := openBackend(t, s.url)
	var spare clientv3.LeaseID
	eventually(t, "a lease is used twice", func() bool {
		c, last := acquire(t, b, newClaim("spare", time.Minute)).Claim, spare
		spare = s.leaseOf(t, c)
		release(t, b, c)
		return spare == last
	})
	_, err := s.raw.Revoke(t.Context(), spare)
	must(t, err)
	c := acquire(t, b, newClaim("spare", time.Minute)).Claim
	spare = s.leaseOf(t, c)
	release(t, b, c)
	eventually(t, "the idle lease is revoked", func() bool {
		reply, err := s.raw.TimeToLive(t.Context(), spare)
		must(t, err)
		return reply.TTL < 0
	})
}

func (s server) ttlChanges(t *testing.T) {
	b := openBackend(t, s.url)
	first := acquire(t, b, newClaim("ttl", 10*time.Second))
	ticket := first
	for _, ttl := range []time.Duration{time.Hour, 4 * time.Second} {
		var err error
		ticket.TTL = ttl
		ticket, err = b.Renew(t.Context(), ticket)
		must(t, err)
		lease, err := s.raw.TimeToLive(t.Context(), s.leaseOf(t, ticket.Claim))
		must(t, err)
		if lease.GrantedTTL != int64(ttl.Seconds()) || ticket.Token != first.Token {
			t.Fatalf("renewing for %v gave %d s, and token %d for %d", ttl, lease.GrantedTTL, ticket.Token, first.Token)
		}
	}
}

// longQueue has a waiter too far back to read everything ahead of it.
func (s server) longQueue(t *testing.T) {
	others, b := openBackend(t, s.url), openBackend(t, s.url)
	var ahead []backend.Claim
	for range 40 {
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
	admitted(t, b, ticket)
}

func (s server) wideSemaphore(t *testing.T) {
	const permits = 30
	others, b := openBackend(t, s.url), openBackend(t, s.url)
	permit := func() backend.Claim {
		c := newClaim("wide", time.Minute)
		c.Limit = permits
		return c
	}
	var held []backend.Claim
	for range permits {
		held = append(held, acquire(t, others, permit()).Claim)
	}
	first, second := acquire(t, b, permit()), acquire(t, b, permit())
	release(t, others, held[permits/2])
	admitted(t, b, first)
	second, err := b.Renew(t.Context(), second)
	must(t, err)
	if second.Held {
		t.Fatal("one permit admitted two waiters")
	}
}

func (s server) usersClient(t *testing.T) {
	c, other := over(t, etcdbackend.New(s.raw)), open(t, s.url)
	l := lock(t, other, "own")
	done := queue(t, c, "own")
	must(t, l.Unlock(t.Context()))
	must(t, granted(t, done).Renew(t.Context()))
	busy(t, other, "own")
	must(t, c.Close())
	left, err := keys(t.Context(), s.raw, "anylock/own/")
	must(t, err)
	if len(left) > 0 {
		t.Fatalf("Close left %q", left)
	}
}

// hostIsNamedToDial shows that a server's new address is found: the name is not resolved ahead.
func (s server) hostIsNamedToDial(t *testing.T) {
	c := openThrough(t, "etcd://member.invalid", func(ctx context.Context, network, addr string) (net.Conn, error) {
		if addr != "member.invalid:2379" {
			return nil, fmt.Errorf("asked for %s", addr)
		}
		return new(net.Dialer).DialContext(ctx, network, s.raw.Endpoints()[0])
	})
	must(t, c.Ping(t.Context()))
}

func notAnEtcdServer(t *testing.T) {
	web := httptest.NewServer(nil)
	defer web.Close()
	err := open(t, strings.Replace(web.URL, "http", "etcd", 1)).Ping(t.Context())
	wantError(t, err, anylock.ErrInvalid, "not the client port")
}

func (s server) serverDoesNotDoTLS(t *testing.T) {
	err := open(t, strings.Replace(s.url, "etcd", "etcds", 1)).Ping(t.Context())
	wantError(t, err, anylock.ErrUnavailable, "TLS")
}
