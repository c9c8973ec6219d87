// Package model_test compares random histories on each backend with a simple model.
package model_test

import (
	"context"
	"errors"
	"flag"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"

	_ "github.com/anylock/anylock/all"
	"github.com/anylock/anylock/backend"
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
	rapid.Check(t, func(t *rapid.T) {
		ctx, cancel := context.WithTimeout(t.Context(), ttl)
		defer cancel()
		m := &model{ctx: ctx, hosts: hosts}
		for _, name := range []string{"a", "a/"} {
			m.names = append(m.names, &queue{key: backend.Key{Namespace: "model" + claimid.New(), Name: name}})
		}
		m.names[1].key.Namespace = m.names[0].key.Namespace
		t.Repeat(rapid.StateMachineActions(m))
	})
}

// ttl outlasts a history, so nothing expires.
const ttl = time.Minute

// model is what a store should be. Its exported methods are the steps of a history.
type model struct {
	ctx   context.Context
	hosts []backend.Backend
	names []*queue
}

type queue struct {
	key  backend.Key
	live []*claim // in order of arrival
	all  []*claim // the released ones too
	mark int64
}

type claim struct {
	backend.Ticket
	host backend.Backend
}

// holds states the admission rule afresh: no claim up to the ith has a limit of i or less.
func (q *queue) holds(i int) bool {
	return !slices.ContainsFunc(q.live[:i+1], func(c *claim) bool { return c.Limit != backend.Shared && c.Limit <= i })
}

func (m *model) draw(t *rapid.T) (*queue, backend.Backend) {
	return m.names[rapid.IntRange(0, 3).Draw(t, "name")/3], m.hosts[rapid.IntRange(0, 1).Draw(t, "host")]
}

func (m *model) drawClaim(t *rapid.T) (*queue, backend.Backend, *claim) {
	q, host := m.draw(t)
	from := q.live
	if len(from) == 0 || rapid.IntRange(0, 4).Draw(t, "released too") == 4 {
		from = q.all
	}
	if len(from) == 0 {
		return q, host, nil
	}
	return q, host, from[rapid.IntRange(0, len(from)-1).Draw(t, "claim")]
}

func (m *model) Lock(t *rapid.T) { m.acquire(t, false) }
func (m *model) Try(t *rapid.T)  { m.acquire(t, true) }

func (m *model) acquire(t *rapid.T, try bool) {
	q, host := m.draw(t)
	c := &claim{host: host}
	c.Claim = backend.Claim{Key: q.key, ID: claimid.New(), Limit: rapid.IntRange(0, 3).Draw(t, "limit"), TTL: ttl, Try: try}
	q.live = append(q.live, c)
	got, err := host.Acquire(m.ctx, c.Claim)
	if last := len(q.live) - 1; try && !q.holds(last) {
		if q.live = q.live[:last]; !errors.Is(err, backend.ErrBusy) {
			t.Fatalf("a try that should be busy gave %+v, %v", got, err)
		}
		return
	}
	q.all = append(q.all, c)
	q.learn(t, c, got, err)
}

func (m *model) Renew(t *rapid.T) {
	q, _, c := m.drawClaim(t)
	if c == nil {
		return
	}
	got, err := c.host.Renew(m.ctx, c.Ticket)
	if slices.Contains(q.live, c) {
		q.learn(t, c, got, err)
	} else if !errors.Is(err, backend.ErrLost) {
		t.Fatalf("renewing a released claim gave %+v, %v", got, err)
	}
}

// learn checks a ticket against the model, and keeps it.
func (q *queue) learn(t *rapid.T, c *claim, got backend.Ticket, err error) {
	if want := q.holds(slices.Index(q.live, c)); err != nil || got.Held != want || c.Held && got.Token != c.Token {
		t.Fatalf("got %+v, %v; want held=%v, after %+v", got, err, want, c.Ticket)
	}
	for _, earlier := range q.all[:slices.Index(q.all, c)] {
		ordered := earlier.Limit == backend.Exclusive || c.Limit == backend.Exclusive
		if got.Held && earlier.Held && ordered && got.Token <= earlier.Token {
			t.Fatalf("token %d came after %d", got.Token, earlier.Token)
		}
	}
	c.Ticket = got
}

// Release is forced when another host than the claim's sends it.
func (m *model) Release(t *rapid.T) {
	q, host, c := m.drawClaim(t)
	if c == nil {
		return
	}
	wasLive, err := host.Release(m.ctx, backend.Claim{Key: c.Key, ID: c.ID})
	if want := slices.Contains(q.live, c); err != nil || wasLive != want {
		t.Fatalf("got %v, %v; want %v", wasLive, err, want)
	}
	q.live = slices.DeleteFunc(q.live, func(other *claim) bool { return other == c })
}

func (m *model) Mark(t *rapid.T) {
	q, host := m.draw(t)
	n := rapid.Int64Range(-1, 5).Draw(t, "mark, or -1 to remove it")
	if n < 0 {
		if q.mark = 0; host.Unmark(m.ctx, q.key) != nil {
			t.Fatal("Unmark failed")
		}
		return
	}
	q.mark = max(q.mark, n)
	if got, err := host.Mark(m.ctx, q.key, n); err != nil || got != q.mark {
		t.Fatalf("got %d, %v; want %d", got, err, q.mark)
	}
}

// Check runs after every step.
func (m *model) Check(t *rapid.T) {
	type row struct {
		id    string
		limit int
		held  bool
	}
	for _, q := range m.names {
		var got, want []row
		for e, err := range m.hosts[0].List(m.ctx, backend.Filter{Key: q.key}) {
			if err != nil {
				t.Fatal(err)
			}
			got = append(got, row{e.ID, e.Limit, e.Held})
		}
		for i, c := range q.live {
			want = append(want, row{c.ID, c.Limit, q.holds(i)})
		}
		if !slices.Equal(got, want) {
			t.Fatalf("%q lists\n%v, want\n%v", q.key.Name, got, want)
		}
	}
}
