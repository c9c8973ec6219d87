// Package model_test compares random histories on each backend with package queue.
package model_test

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"

	_ "github.com/anylock/anylock/all"
	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/backend/queue"
	"github.com/anylock/anylock/internal/claimid"
	"github.com/anylock/anylock/internal/testenv"
	"github.com/anylock/anylock/internal/testenv/locktest"
	"github.com/anylock/anylock/internal/testenv/servers"
)

// TestMain makes the default run short and the same each time. To search, give
// -rapid.seed=0 and a higher -rapid.checks.
func TestMain(m *testing.M) {
	if err := errors.Join(flag.Set("rapid.seed", "1"), flag.Set("rapid.checks", "25"), flag.Set("rapid.nofailfile", "true")); err != nil {
		panic(err)
	}
	m.Run()
}

func TestHistories(t *testing.T) {
	t.Run("Memory", func(t *testing.T) { check(t, "memory://model") })
	t.Run("SQLite", func(t *testing.T) { check(t, "sqlite://"+filepath.Join(t.TempDir(), "locks.db")) })
	for name, start := range map[string]servers.Start{
		"Redis": servers.Redis, "Redlock": servers.Redlock, "etcd": servers.Etcd,
		"ZooKeeper": servers.ZooKeeper, "PostgreSQL": servers.Postgres, "MariaDB": servers.MariaDB,
	} {
		t.Run(name, func(t *testing.T) { check(t, testenv.Start(t, start, servers.Options{}).URL) })
	}
}

func check(t *testing.T, url string) {
	hosts := []backend.Backend{locktest.OpenBackend(t, url), locktest.OpenBackend(t, url)}
	checkBatches(t, hosts)
	rapid.Check(t, func(t *rapid.T) {
		ctx, cancel := context.WithTimeout(t.Context(), ttl)
		defer cancel()
		m, namespace := &model{ctx: ctx, hosts: hosts}, "model"+claimid.New()
		for _, text := range []string{"a", "a/"} {
			m.names = append(m.names, &name{key: backend.Key{Namespace: namespace, Name: text}})
		}
		t.Repeat(rapid.StateMachineActions(m))
	})
}

// ttl outlasts a history, so nothing expires, and the model's clock can stand still.
const ttl = time.Minute

var now time.Time

// model sends each request to a store and to a queue.Queue. Its exported methods are the
// steps of a history.
type model struct {
	ctx   context.Context
	hosts []backend.Backend
	names []*name
}

type name struct {
	key   backend.Key
	queue queue.Queue
	all   []*claim // in order of arrival, the released ones too
	mark  int64
	token int64 // the highest so far
}

type claim struct {
	backend.Ticket
	host     backend.Backend
	storedID string // differs from ID once it is replaced
}

func (m *model) draw(t *rapid.T) (*name, backend.Backend) {
	return m.names[rapid.IntRange(0, 3).Draw(t, "name")/3], m.hosts[rapid.IntRange(0, 1).Draw(t, "host")]
}

func (m *model) drawClaim(t *rapid.T) (*name, backend.Backend, *claim) {
	n, host := m.draw(t)
	from := slices.DeleteFunc(slices.Clone(n.all), func(c *claim) bool { return !n.queue.Has(c.storedID) })
	if len(from) == 0 || rapid.IntRange(0, 4).Draw(t, "released too") == 4 {
		from = n.all
	}
	if len(from) == 0 {
		return n, host, nil
	}
	return n, host, from[rapid.IntRange(0, len(from)-1).Draw(t, "claim")]
}

func (m *model) Lock(t *rapid.T) { m.acquire(t, false) }
func (m *model) Try(t *rapid.T)  { m.acquire(t, true) }

func (m *model) acquire(t *rapid.T, try bool) {
	n, host := m.draw(t)
	c := &claim{host: host, storedID: claimid.New()}
	c.Claim = backend.Claim{Key: n.key, ID: c.storedID, Limit: rapid.IntRange(0, 3).Draw(t, "limit"), TTL: ttl, Try: try}
	want, wantErr := n.queue.Acquire(c.Claim, 1, now)
	got, err := host.Acquire(m.ctx, c.Claim)
	if !errors.Is(err, wantErr) || got.Held != want.Held {
		t.Fatalf("got %+v, %v; want held=%v, %v", got, err, want.Held, wantErr)
	}
	if err == nil {
		n.all = append(n.all, c)
		n.learn(t, c, got)
	}
}

func (m *model) Renew(t *rapid.T) {
	n, _, c := m.drawClaim(t)
	if c == nil {
		return
	}
	want, wantErr := n.queue.Renew(c.ID, ttl, now)
	got, err := c.host.Renew(m.ctx, c.Ticket)
	if !errors.Is(err, wantErr) || got.Held != want.Held {
		t.Fatalf("got %+v, %v; want held=%v, %v", got, err, want.Held, wantErr)
	}
	if err == nil {
		n.learn(t, c, got)
	}
}

// learn checks a ticket's token, which each store draws in its own way, and keeps the ticket.
func (n *name) learn(t *rapid.T, c *claim, got backend.Ticket) {
	if c.Held && got.Token != c.Token {
		t.Fatalf("the token %d has become %d", c.Token, got.Token)
	}
	for _, earlier := range n.all[:slices.Index(n.all, c)] {
		ordered := earlier.Limit == backend.Exclusive || c.Limit == backend.Exclusive
		if got.Held && earlier.Held && ordered && got.Token <= earlier.Token {
			t.Fatalf("token %d came after %d", got.Token, earlier.Token)
		}
	}
	c.Ticket = got
}

// Release is forced when another host than the claim's sends it.
func (m *model) Release(t *rapid.T) {
	n, host, c := m.drawClaim(t)
	if c == nil {
		return
	}
	id := rapid.SampledFrom([]string{c.storedID, c.ID}).Draw(t, "ID")
	released := backend.Claim{Key: c.Key, ID: id}
	if host == c.host && id == c.ID {
		released = c.Claim
	}
	wasLive, err := host.Release(m.ctx, released)
	if want := n.queue.Release(id, now); err != nil || wasLive != want {
		t.Fatalf("got %v, %v; want %v", wasLive, err, want)
	}
}

func (m *model) Replace(t *rapid.T) {
	n, host, c := m.drawClaim(t)
	if c == nil {
		return
	}
	id := claimid.New()
	err := host.(backend.Replacer).Replace(m.ctx, c.Key, c.storedID, id)
	if want := n.queue.Replace(c.storedID, id, now); !errors.Is(err, want) {
		t.Fatalf("got %v, want %v", err, want)
	}
	if err == nil {
		c.storedID = id
	}
}

func (m *model) Mark(t *rapid.T) {
	n, host := m.draw(t)
	value := rapid.Int64Range(-1, 5).Draw(t, "mark, or -1 to remove it")
	if value < 0 {
		n.mark = 0
		if err := host.Unmark(m.ctx, n.key); err != nil {
			t.Fatal(err)
		}
		return
	}
	n.mark = max(n.mark, value)
	if got, err := host.Mark(m.ctx, n.key, value); err != nil || got != n.mark {
		t.Fatalf("got %d, %v; want %d", got, err, n.mark)
	}
}

// Check runs after every step.
func (m *model) Check(t *rapid.T) {
	for _, n := range m.names {
		if err := n.compare(m.ctx, m.hosts[0]); err != nil {
			t.Fatal(err)
		}
	}
}

// compare fails unless the store lists what the model has.
func (n *name) compare(ctx context.Context, host backend.Backend) error {
	type row struct {
		id    string
		limit int
		held  bool
	}
	var got, want []row
	for e, err := range host.List(ctx, backend.Filter{Key: n.key}) {
		if err != nil {
			return err
		}
		got = append(got, row{e.ID, e.Limit, e.Held})
	}
	for _, e := range n.queue.Entries() {
		want = append(want, row{e.ID, e.Limit, e.Held})
	}
	if !slices.Equal(got, want) {
		return fmt.Errorf("%q lists\n%v, want\n%v", n.key.Name, got, want)
	}
	return nil
}
