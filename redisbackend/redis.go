// Package redisbackend keeps locks in Redis or Valkey: on one server, behind
// Sentinel, in a Cluster, or with Redlock on a majority of independent servers.
//
// Importing it registers redis://, valkey://, redis+sentinel://, redis+cluster://
// and redlock://, and for TLS rediss://, valkeys://, rediss+sentinel://,
// rediss+cluster:// and redlocks://.
package redisbackend

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/backend/kit"
	"github.com/anylock/anylock/backend/queue"
	"github.com/anylock/anylock/internal/claimid"
)

const (
	// grace is GRACE in requests.lua.
	grace = 5 * time.Second
	// slack covers the server's rounding to milliseconds and a waiter's timer.
	slack = 10 * time.Millisecond
	// closeWait bounds Close when a user's dialer ignores its context.
	closeWait = 500 * time.Millisecond
	// sentinelAddr is what the driver gives as the address of a client that follows Sentinel.
	sentinelAddr = "FailoverClient"
)

// Option is a setting for [New].
type Option func(*nodeConfig)

// WithReplicas makes every grant, renewal and mark wait until n replicas have
// confirmed it, and fail if they have not within a second.
func WithReplicas(n int) Option {
	return func(c *nodeConfig) { c.replicas = n }
}

// New returns a backend that keeps its locks where client leads. It makes connections of its
// own from the client's options, so the client's pool, timeouts and hooks have no part in them.
// A Cluster client's NewClient must return a new client each time, since the backend closes those.
//
// The client is a [*redis.Client], which may follow Sentinel, or a [*redis.ClusterClient].
// With any other kind every call fails with ErrInvalid, since a Ring, for one, moves a key
// to another server when its own is down. A ClusterClient must lead to a real Cluster, so
// one from NewFailoverClusterClient will not do.
//
// For Sentinel prefer a URL. That asks a majority of the sentinels who the primary is, and
// the driver's client asks only one.
func New(client redis.UniversalClient, opts ...Option) backend.Backend {
	config, err := newConfig(opts...)
	if err != nil {
		return unusable(err)
	}
	switch client := client.(type) {
	case *redis.Client:
		if client != nil && client.Options().Addr == sentinelAddr {
			return newStore("redis://"+address(client), newFailoverClient(client.Options(), config), config)
		}
		if client != nil {
			return newStore("redis://"+address(client), newNode(client.Options().Addr, client.Options(), config), config)
		}
	case *redis.ClusterClient:
		if client != nil {
			return newStore("redis+cluster://"+sorted(client.Options().Addrs), newClusterLike(client.Options(), config), config)
		}
	}
	return unusable(fmt.Errorf("%w: the client is a %T: it must be a *redis.Client or a *redis.ClusterClient, and not nil", backend.ErrInvalid, client))
}

// unusable is what a constructor returns for bad arguments. Every call fails with err.
func unusable(err error) backend.Backend {
	return newStore("redis", refusingRouter{err}, nodeConfig{quarantine: new(quarantine)})
}

type refusingRouter struct{ err error }

func (r refusingRouter) do(context.Context, *request) reply           { return reply{err: r.err} }
func (r refusingRouter) primaries(context.Context) ([]*server, error) { return nil, r.err }
func (refusingRouter) close()                                         {}

// router takes a request to the primary that has its name.
type router interface {
	do(ctx context.Context, req *request) reply
	primaries(ctx context.Context) ([]*server, error)
	close()
}

// shardedRouter is a router that may have several primaries behind it.
type shardedRouter interface {
	mayBeSharded() bool
	// askEach returns a reply of each primary, whatever its status.
	askEach(ctx context.Context, namespace string) ([]reply, error)
}

// store is the backend for one server, for Sentinel and for Cluster.
type store struct {
	kit.StatelessAdopter
	router     router
	hints      *hints
	quarantine *quarantine
	replicas   int
	name       string
}

var _ interface {
	backend.Adopter
	backend.MarkLister
	backend.Quarantiner
} = (*store)(nil)

// newConfig returns the settings of a store's nodes.
func newConfig(opts ...Option) (nodeConfig, error) {
	config := nodeConfig{quarantine: &quarantine{length: backend.DefaultQuarantine}}
	for _, opt := range opts {
		opt(&config)
	}
	if config.replicas < 0 {
		return config, fmt.Errorf("%w: %d replicas: it must be 0 or more", backend.ErrInvalid, config.replicas)
	}
	return config, nil
}

func newStore(name string, r router, config nodeConfig) *store {
	return &store{router: r, hints: newHints(r), quarantine: config.quarantine, replicas: config.replicas, name: name}
}

// address names a client's database.
func address(client *redis.Client) string {
	opts := client.Options()
	if opts.Addr == sentinelAddr {
		// The driver does not tell whom it follows, and two stores must not share a name.
		return fmt.Sprintf("%s/%d", kit.ClientName(client), opts.DB)
	}
	return fmt.Sprintf("%s/%d", opts.Addr, opts.DB)
}

func sorted(addrs []string) string {
	return strings.Join(slices.Sorted(slices.Values(addrs)), ",")
}

func (s *store) do(ctx context.Context, req *request) reply {
	r := s.router.do(ctx, req)
	r.err = explain(r.err)
	return r
}

func (s *store) Acquire(ctx context.Context, c backend.Claim) (backend.Ticket, error) {
	req := &request{op: opTry, claim: c, stamp: nextStamp(), client: s.hints.client}
	if !c.Try {
		req.op = opJoin
		s.hints.Add(c.ID)
	}
	r := s.do(ctx, req)
	switch r.status {
	case statusGone:
		r.err = queue.ErrOvertaken
	case statusQuarantined:
		s.hints.Remove(c.ID)
		r.err = r.quarantineError()
	default:
		if errors.Is(r.err, kit.ErrNotSent) {
			s.hints.Remove(c.ID)
			r.err = kit.NoClaim(r.err)
		}
	}
	return s.ticket(c, r)
}

func (s *store) Wait(ctx context.Context, t backend.Ticket) int64 {
	// Only a renewal can have the replicas confirm a grant.
	if token := s.hints.wait(ctx, t); token > 0 && s.replicas == 0 {
		s.hints.Remove(t.ID)
		return token
	}
	return 0
}

func (s *store) Renew(ctx context.Context, t backend.Ticket) (backend.Ticket, error) {
	if !t.Held {
		return s.ticket(t.Claim, s.do(ctx, &request{op: opRenew, claim: t.Claim, stamp: nextStamp()}))
	}
	req := request{op: opHold, claim: t.Claim, stamp: nextStamp(), number: t.Token, client: s.hints.client, lane: holders}
	if t.Limit == backend.Exclusive {
		short := req
		short.op, short.lockKeyOnly = opKeep, true
		if r := s.do(ctx, &short); r.status != statusGone {
			return s.ticket(t.Claim, r)
		}
	}
	return s.ticket(t.Claim, s.do(ctx, &req))
}

func (s *store) ticket(c backend.Claim, r reply) (backend.Ticket, error) {
	switch {
	case r.err != nil:
		return backend.Ticket{}, r.err
	case r.status == statusBusy:
		return backend.Ticket{}, backend.ErrBusy
	case r.status == statusGone:
		s.hints.Remove(c.ID)
		return backend.Ticket{}, backend.ErrLost
	case r.status == statusHeld:
		s.hints.Remove(c.ID)
	default:
		s.hints.Recheck(c.ID, r.recheck)
	}
	t := backend.Ticket{Claim: c, Held: r.status == statusHeld, Token: r.number, Until: r.sent.Add(c.TTL)}
	if length := s.quarantine.length; length > 0 && !r.confirmed.IsZero() && r.confirmed.Add(length).Before(t.Until) {
		t.Until = r.confirmed.Add(length)
	}
	return t, nil
}

func (s *store) Release(ctx context.Context, c backend.Claim) (bool, error) {
	if !claimid.Valid(c.ID) {
		return false, nil
	}
	s.hints.Remove(c.ID)
	r := s.do(ctx, &request{op: opRelease, lane: releases, claim: backend.Claim{Key: c.Key, ID: c.ID}})
	return r.status == statusOK, r.err
}

func (s *store) Replace(ctx context.Context, k backend.Key, oldID, newID string) error {
	req, err := replacement(k, oldID, newID)
	if err != nil {
		return err
	}
	switch r := s.do(ctx, req); r.status {
	case statusGone:
		return backend.ErrLost
	case statusQuarantined:
		return r.quarantineError()
	default:
		return r.err
	}
}

func replacement(k backend.Key, oldID, newID string) (*request, error) {
	req := &request{op: opReplace, claim: backend.Claim{Key: k, ID: oldID, Owner: newID}}
	return req, cmp.Or(claimid.Check(oldID), claimid.Check(newID))
}

func (s *store) SetQuarantine(length time.Duration) {
	s.quarantine.length = length
	s.hints.setLedger(length > 0)
}

func (s *store) LastLoss(ctx context.Context, namespace string) (time.Time, error) {
	if sharded, ok := s.router.(shardedRouter); ok && sharded.mayBeSharded() {
		replies, err := sharded.askEach(ctx, namespace)
		return lossOf(replies...), explain(err)
	}
	r := s.do(ctx, readEpoch(namespace))
	return lossOf(r), r.err
}

func (s *store) Info() backend.Info {
	info := backend.Info{Store: s.name, Slack: slack, Grace: grace, Quarantine: s.quarantine.length}
	if info.Quarantine == 0 {
		info.Caveats = []backend.Caveat{backend.NeedsPersistence, backend.LossyFailover}
	}
	info.Caveats = append(info.Caveats, backend.ServerClock)
	return info
}

func (s *store) Close() error {
	shutDown(s.hints.close, s.router.close)
	return nil
}

// shutDown runs stops side by side, and waits for at most closeWait.
func shutDown(stops ...func()) {
	ctx, cancel := context.WithTimeout(context.Background(), closeWait)
	defer cancel()
	go func() {
		defer cancel()
		var running sync.WaitGroup
		for _, stop := range stops {
			running.Go(stop)
		}
		running.Wait()
	}()
	<-ctx.Done()
}
