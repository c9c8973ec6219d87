// Package redisbackend keeps locks in Redis or Valkey: on one server, behind
// Sentinel, in a Cluster, or with Redlock on a majority of independent servers.
//
// Importing it registers redis://, valkey://, redis+sentinel://, redis+cluster://
// and redlock://, and for TLS rediss://, valkeys://, rediss+sentinel://,
// rediss+cluster:// and redlocks://.
package redisbackend

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/internal/claimid"
	"github.com/anylock/anylock/internal/handle"
)

const (
	// grace is GRACE in queue.lua.
	grace = 5 * time.Second
	// slack covers the server's rounding to milliseconds and a waiter's timer.
	slack = 10 * time.Millisecond
	// closeWait bounds Close when a borrowed client is stuck in a read.
	closeWait = time.Second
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

// New returns a backend that keeps its locks through client, and never closes it.
//
// The client is a [*redis.Client], which may follow Sentinel, or a
// [*redis.ClusterClient]. With any other kind every call fails with ErrInvalid,
// since a Ring, for one, moves a key to another server when its own is down.
func New(client redis.UniversalClient, opts ...Option) backend.Backend {
	s, err := newStore(client, opts...)
	if err != nil {
		return unusable{err}
	}
	return s
}

// router takes a request to the primary that has its name.
type router interface {
	do(ctx context.Context, req *request) reply
	primaries(ctx context.Context) ([]*redis.Client, error)
	close()
}

// store is the backend for one server, for Sentinel and for Cluster.
type store struct {
	router   router
	hints    *hints
	replicas int
	info     backend.Info
	// owned has the client if the backend made it.
	owned []redis.UniversalClient
}

func newStore(client redis.UniversalClient, opts ...Option) (*store, error) {
	config := nodeConfig{script: singleScript}
	for _, opt := range opts {
		opt(&config)
	}
	if config.replicas < 0 {
		return nil, fmt.Errorf("%w: %d replicas: it must be 0 or more", backend.ErrInvalid, config.replicas)
	}
	s := &store{hints: newHints(client), replicas: config.replicas, info: backend.Info{
		Slack:   slack,
		Grace:   grace,
		Caveats: []backend.Caveat{backend.NeedsPersistence, backend.LossyFailover, backend.ServerClock},
	}}
	switch client := client.(type) {
	case *redis.Client:
		if client != nil {
			s.router, s.info.Store = newNode(client, config), "redis://"+address(client)
		}
	case *redis.ClusterClient:
		if client != nil {
			s.router, s.info.Store = newCluster(client, config), "redis+cluster://"+sorted(client.Options().Addrs)
		}
	}
	if s.router == nil {
		return nil, fmt.Errorf("%w: the client is a %T: it must be a *redis.Client or a *redis.ClusterClient, and not nil", backend.ErrInvalid, client)
	}
	return s, nil
}

// address names a client's database.
func address(client *redis.Client) string {
	opts := client.Options()
	if opts.Addr == sentinelAddr {
		// The driver does not tell whom it follows, and two stores must not share a name.
		return fmt.Sprintf("%s/%d", handle.Name(client), opts.DB)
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
	if r.status == statusGone {
		r.err = errReleased
	}
	return s.ticket(c, r)
}

var errReleased = errors.New("the claim was released before it arrived")

func (s *store) Wait(ctx context.Context, t backend.Ticket) int64 {
	// Only a renewal can have the replicas confirm a grant.
	if token := s.hints.wait(ctx, t); token > 0 && s.replicas == 0 {
		s.hints.Remove(t.ID)
		return token
	}
	return 0
}

func (s *store) Renew(ctx context.Context, t backend.Ticket) (backend.Ticket, error) {
	req := &request{op: opRenew, claim: t.Claim, stamp: nextStamp()}
	if t.Held {
		req.lane = holders
	}
	// To shorten a lease takes the side keys, for the first waiter must be told.
	if t.Held && t.Limit == backend.Exclusive && time.Until(t.Until) <= t.TTL {
		req.op, req.lockKeyOnly = opKeep, true
	}
	return s.ticket(t.Claim, s.do(ctx, req))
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
	return backend.Ticket{Claim: c, Held: r.status == statusHeld, Token: r.number, Until: r.sent.Add(c.TTL)}, nil
}

func (s *store) Release(ctx context.Context, c backend.Claim) (bool, error) {
	if !claimid.Valid(c.ID) {
		return false, nil
	}
	s.hints.Remove(c.ID)
	r := s.do(ctx, &request{op: opRelease, lane: releases, claim: backend.Claim{Key: c.Key, ID: c.ID}})
	return r.status == statusOK, r.err
}

func (s *store) Mark(ctx context.Context, k backend.Key, n int64) (int64, error) {
	r := s.do(ctx, &request{op: opMark, claim: backend.Claim{Key: k}, number: n})
	return r.number, r.err
}

func (s *store) Unmark(ctx context.Context, k backend.Key) error {
	return s.do(ctx, &request{op: opUnmark, claim: backend.Claim{Key: k}}).err
}

func (s *store) Info() backend.Info { return s.info }

func (s *store) Close() error {
	shutDown(s.owned, s.hints.close, s.router.close)
	return nil
}

// shutDown closes clients, which ends the reads that stops would wait for, and
// runs stops. A read on a borrowed client is left to time out.
func shutDown(clients []redis.UniversalClient, stops ...func()) {
	for _, client := range clients {
		stops = append(stops, func() { _ = client.Close() })
	}
	done := make(chan struct{}, len(stops))
	for _, stop := range stops {
		go func() {
			stop()
			done <- struct{}{}
		}()
	}
	timeout := time.After(closeWait)
	for range stops {
		select {
		case <-done:
		case <-timeout:
			return
		}
	}
}
