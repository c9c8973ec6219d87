package conformance

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"sync/atomic"
	"time"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/internal/claimid"
	"github.com/anylock/anylock/internal/testenv/faultnet"
)

// client stands for one host: a backend of its own, and a client over it. Its
// helpers fail the case on any error.
type client struct {
	*anylock.Client
	s       *scene
	backend backend.Backend
	ttl     time.Duration
	link    link // nil unless it came from faulty
}

// meet learns what the backend declares, and whether it has connections.
func (s *suite) meet(sc *scene) {
	var dialled atomic.Bool
	b := sc.openBackend(backend.DefaultTTL, func(ctx context.Context, network, addr string) (net.Conn, error) {
		dialled.Store(true)
		return new(net.Dialer).DialContext(ctx, network, addr)
	})
	s.info = b.Info()
	_, s.replaces = b.(backend.Replacer)
	_, s.adopts = b.(backend.Adopter)
	_, s.listsMarks = b.(backend.MarkLister)
	sc.newClient(b, s.long(), nil).ready()
	s.networked = dialled.Load()
}

func (s *scene) openBackend(ttl time.Duration, dial func(context.Context, string, string) (net.Conn, error)) backend.Backend {
	u, err := backend.ParseURL(s.URL)
	s.must(err)
	u.TTL, u.Dial, u.Quarantine = ttl, dial, cmp.Or(s.quarantine, u.Quarantine)
	b, err := s.open(u)
	s.must(err)
	return b
}

func (s *scene) newClient(b backend.Backend, ttl time.Duration, opts []anylock.ClientOption) *client {
	base := []anylock.ClientOption{
		anylock.WithNamespace(s.namespace), anylock.WithDefaults(anylock.WithTTL(ttl)), anylock.WithLogger(slog.New(slog.DiscardHandler)),
	}
	c, err := anylock.New(b, append(base, opts...)...)
	s.must(err)
	s.cleanUp(func() { _ = c.Close() })
	return &client{Client: c, s: s, backend: b, ttl: ttl}
}

// client returns a host that reaches the store directly.
func (s *scene) client(ttl time.Duration, opts ...anylock.ClientOption) *client {
	return s.newClient(s.openBackend(ttl, nil), ttl, opts).ready()
}

func (s *scene) clients(n int, ttl time.Duration) []*client {
	all := make([]*client, n)
	s.together(n, func(i int) { all[i] = s.client(ttl) })
	return all
}

// faulty returns a host whose link can fail.
func (s *scene) faulty(ttl time.Duration) *client { return s.unconnected(ttl, func(link) {}).ready() }

// unconnected is faulty for a link that is broken before the backend is opened.
func (s *scene) unconnected(ttl time.Duration, fault func(link)) *client {
	b, l := s.linked(ttl, fault)
	c := s.newClient(b, ttl, nil)
	c.link = l
	s.cleanUp(l.Heal) // runs before Close, which would wait for the store
	return c
}

// linked opens a backend behind a link, which fault may break first.
func (s *scene) linked(ttl time.Duration, fault func(link)) (b backend.Backend, l link) {
	if s.networked {
		proxy := faultnet.New()
		s.cleanUp(proxy.Close)
		fault(proxy)
		b, l = s.openBackend(ttl, proxy.Dial), proxy
	} else {
		calls := newCallLink(s.openBackend(ttl, nil))
		s.cleanUp(calls.Cut)
		fault(calls)
		b, l = s.adapter(calls), calls
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.links = append(s.links, l)
	return b, l
}

// ready waits until the store answers, and is out of any quarantine.
func (c *client) ready() *client {
	var err error
	for deadline := time.Now().Add(3 * generous); time.Now().Before(deadline); {
		if err = c.Ping(c.s.ctx); !errors.Is(err, anylock.ErrUnavailable) {
			break
		}
	}
	c.s.must(err)
	if c.s.info.Quarantine > 0 {
		c.awaitGrants("")
	}
	if c.s.quarantine > 0 {
		c.awaitAllShards()
	}
	return c
}

// awaitGrants waits until the shard that has name is out of quarantine.
func (c *client) awaitGrants(name string) {
	c.s.eventually(pause, "the quarantine is over", func() bool {
		_, err := c.backend.Mark(c.s.timeout(generous), c.s.key(name), 0)
		return err == nil
	})
}

// warm takes a lock through its life, so that the next request is the one that a
// case means to disturb, and not a handshake or the epoch's check.
func (c *client) warm() *client {
	l := c.lock("warm-" + claimid.New())
	c.s.must(l.Renew(c.s.ctx))
	c.unlock(l)
	return c
}

func (c *client) lock(name string, opts ...anylock.Option) anylock.Lease {
	return c.lockWithin(generous, name, opts...)
}

func (c *client) lockWithin(limit time.Duration, name string, opts ...anylock.Option) anylock.Lease {
	ctx, cancel := context.WithTimeout(c.s.ctx, limit)
	defer cancel()
	l, err := c.Lock(ctx, name, opts...)
	c.s.must(err)
	return l
}

// take expects name to be free now.
func (c *client) take(name string, opts ...anylock.Option) anylock.Lease {
	l, err := c.TryLock(c.s.ctx, name, opts...)
	c.s.must(err)
	return l
}

func (c *client) busy(name string, opts ...anylock.Option) {
	_, err := c.TryLock(c.s.ctx, name, opts...)
	c.s.is(err, anylock.ErrBusy)
}

func (c *client) unlock(l anylock.Lease) { c.s.must(l.Unlock(c.s.ctx)) }

func (c *client) inspect(name string) []anylock.Entry {
	entries, err := c.Inspect(c.s.ctx, name)
	c.s.must(err)
	return entries
}

// sees waits until name has n claims.
func (c *client) sees(name string, n int) {
	c.s.eventually(generous, fmt.Sprintf("%q has %d claims", name, n), func() bool { return len(c.inspect(name)) == n })
}

// pending is a call of Lock that runs beside the case.
type pending struct {
	s      *scene
	cancel context.CancelFunc
	done   <-chan struct{}
	lease  anylock.Lease
	err    error
}

func (c *client) start(name string, opts ...anylock.Option) *pending {
	ctx, cancel := context.WithCancel(c.s.ctx)
	p := &pending{s: c.s, cancel: cancel}
	p.done = c.s.spawn(func() { p.lease, p.err = c.Lock(ctx, name, opts...) })
	return p
}

// queue starts a Lock and returns when it is in the queue.
func (c *client) queue(name string, opts ...anylock.Option) *pending {
	ahead := len(c.inspect(name))
	p := c.start(name, opts...)
	c.sees(name, ahead+1)
	return p
}

func (p *pending) granted(limit time.Duration) anylock.Lease {
	p.s.await(p.done, limit, "the waiter is granted")
	p.s.must(p.err)
	return p.lease
}

func (p *pending) waiting() {
	if closed(p.done) {
		p.s.fail("a Lock that had to wait has returned, with error %v", p.err)
	}
}

func (p *pending) giveUp() {
	p.cancel()
	p.s.await(p.done, generous, "the cancelled Lock returns")
	p.s.is(p.err, context.Canceled)
}

// The rest works on the backend itself, where no core makes up for its faults.

func (c *client) claim(name string, limit int) backend.Claim {
	return backend.Claim{Key: c.s.key(name), ID: claimid.New(), Limit: limit, TTL: c.ttl}
}

func (c *client) acquire(name string, limit int) backend.Ticket {
	t, err := c.backend.Acquire(c.s.ctx, c.claim(name, limit))
	c.s.must(err)
	return t
}

// hold is acquire for a claim that nothing stands in the way of.
func (c *client) hold(name string, limit int) backend.Ticket {
	t, _ := c.admit(c.acquire(name, limit), generous)
	return t
}

// admit waits as the core would, but only for hints and at a third of the TTL.
// It returns the holder's ticket, and how often the wait ended.
func (c *client) admit(t backend.Ticket, limit time.Duration) (backend.Ticket, int) {
	deadline, wakes := time.Now().Add(limit), 0
	for ; !t.Held; wakes++ {
		ctx, cancel := context.WithTimeout(c.s.ctx, min(time.Until(t.Until)/3, time.Until(deadline)))
		token := c.backend.Wait(ctx, t)
		cancel()
		c.s.expect(time.Now().Before(deadline), "waited %v in vain until a waiter is woken and holds", limit)
		if token != 0 {
			c.listsHolder(t.Claim, token)
			t.Held, t.Token = true, token
		}
		t = c.renew(t)
	}
	return t, wakes
}

// listsHolder expects the store to agree with a token that Wait has returned.
func (c *client) listsHolder(claim backend.Claim, token int64) {
	for e, err := range c.backend.List(c.s.ctx, backend.Filter{Key: claim.Key}) {
		c.s.must(err)
		if e.ID == claim.ID {
			c.s.expect(e.Held && e.Token == token, "Wait returned the token %d for %+v", token, e)
			return
		}
	}
	c.s.fail("Wait returned the token %d for a claim that is not listed", token)
}

func (c *client) renew(t backend.Ticket) backend.Ticket {
	renewed, err := c.backend.Renew(c.s.ctx, t)
	c.s.must(err)
	c.s.expect(!t.Held || renewed.Held && renewed.Token == t.Token, "renewal turned %+v into %+v", t, renewed)
	return renewed
}

func (c *client) release(claim backend.Claim) (wasLive bool) {
	wasLive, err := c.backend.Release(c.s.ctx, claim)
	c.s.must(err)
	return wasLive
}
