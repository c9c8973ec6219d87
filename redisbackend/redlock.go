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
)

const (
	defaultMaxTTL = time.Minute
	minNodes      = 3
	// nodeKey is where a node keeps how long it has had its data.
	nodeKey = reserved + ":node"
)

// RedlockOption is a setting for [NewRedlock].
type RedlockOption func(*redlockConfig)

type redlockConfig struct {
	maxTTL     time.Duration
	quarantine bool
}

// WithMaxTTL sets the longest TTL, a minute by default, and with it how long a
// node may not vote after a restart or a flush. Every client of the nodes must set the same.
func WithMaxTTL(d time.Duration) RedlockOption {
	return func(c *redlockConfig) { c.maxTTL = d }
}

// WithQuarantine says whether a node that has lost data is kept from voting until
// the leases that it may have forgotten are over. It is on by default. Off, the
// restart of one node can give a name two holders. It is anylock.WithQuarantine(0).
func WithQuarantine(on bool) RedlockOption {
	return func(c *redlockConfig) { c.quarantine = on }
}

// NewRedlock returns a backend that holds a name while a majority of nodes agree.
// As with [New], it makes its own connections from the clients' options.
//
// They must lead to three or more independent servers, none of which fails over
// to a replica. With fewer, or with one twice, every call fails with ErrInvalid.
func NewRedlock(nodes []*redis.Client, opts ...RedlockOption) backend.Backend {
	if slices.Contains(nodes, nil) {
		return unusable(fmt.Errorf("%w: a Redlock node's client is nil", backend.ErrInvalid))
	}
	var options []*redis.Options
	for _, client := range nodes {
		options = append(options, client.Options())
	}
	r, err := newRedlock(options, opts...)
	if err != nil {
		return unusable(err)
	}
	return r
}

// redlock is the backend for a majority of independent servers.
type redlock struct {
	*quorum
	hints         *hints
	announcements announcements
	info          backend.Info
	quarantine    *quarantine
	// permits has the permit, an int64, of each semaphore holder that has one, by ID.
	permits sync.Map
	// rejoined has the ID of each claim that has been asked to join more than once.
	rejoined sync.Map
}

var _ interface {
	backend.Adopter
	backend.MarkLister
	backend.Quarantiner
} = (*redlock)(nil)

func newRedlock(servers []*redis.Options, opts ...RedlockOption) (*redlock, error) {
	config := redlockConfig{maxTTL: defaultMaxTTL, quarantine: true}
	for _, opt := range opts {
		opt(&config)
	}
	switch {
	case config.maxTTL < time.Millisecond:
		return nil, fmt.Errorf("%w: the longest TTL is %v: it must be at least 1ms", backend.ErrInvalid, config.maxTTL)
	case len(servers) < minNodes:
		return nil, fmt.Errorf("%w: Redlock needs at least %d nodes, not %d", backend.ErrInvalid, minNodes, len(servers))
	}
	var addrs []string
	for _, server := range servers {
		addr := strings.ToLower(server.Addr)
		if server.Addr == sentinelAddr {
			return nil, fmt.Errorf("%w: a Redlock node must not follow Sentinel, since a failover forgets votes", backend.ErrInvalid)
		}
		if slices.Contains(addrs, addr) {
			return nil, fmt.Errorf("%w: the Redlock node %s is listed twice", backend.ErrInvalid, addr)
		}
		addrs = append(addrs, addr)
	}

	nodes := nodeConfig{
		quarantine: &quarantine{length: backend.DefaultQuarantine},
		nodeWait:   config.maxTTL + config.maxTTL/100 + linger, // a hundredth more, for a clock that runs fast
	}
	q := newQuorum(servers, nodes)
	var sources []router
	for _, v := range q.voters {
		sources = append(sources, v.node)
	}
	r := &redlock{
		quorum:        q,
		announcements: announcements{byID: map[string]*announced{}},
		quarantine:    nodes.quarantine,
		info: backend.Info{
			Store:  fmt.Sprintf("redlock://%s/%d", sorted(addrs), servers[0].DB),
			Slack:  linger + slack,
			Grace:  grace,
			MaxTTL: config.maxTTL,
		},
	}
	r.hints = newHints(sources...)
	r.hints.hear = r.hear
	if !config.quarantine {
		r.SetQuarantine(0)
	}
	return r, nil
}

func (r *redlock) Acquire(ctx context.Context, c backend.Claim) (backend.Ticket, error) {
	if c.TTL > r.info.MaxTTL {
		return backend.Ticket{}, r.tooLong(c)
	}
	var got outcome
	var err error
	if c.Try {
		got, err = r.try(ctx, c)
	} else {
		r.hints.Add(c.ID)
		got, err = r.round(ctx, opJoin, c, nextStamp())
	}
	switch {
	case err == nil:
		return got.Ticket, nil
	case errors.Is(err, backend.ErrBusy) || backend.IsQuarantine(err):
		err = cmp.Or(r.withdraw(ctx, c, got.only), err)
	case got.only != nil && got.only.unsent():
		r.stopWaiting(c.ID)
		err = kit.NoClaim(kit.NotSent(err))
	}
	return backend.Ticket{}, err
}

func (r *redlock) tooLong(c backend.Claim) error {
	return fmt.Errorf("%w: a TTL of %v is above max_ttl=%v: raise that in every client", backend.ErrInvalid, c.TTL, r.info.MaxTTL)
}

func (r *redlock) Renew(ctx context.Context, t backend.Ticket) (backend.Ticket, error) {
	if t.TTL > r.info.MaxTTL {
		return backend.Ticket{}, r.tooLong(t.Claim)
	}
	if t.Held {
		return r.hold(ctx, t)
	}
	got, err := r.round(ctx, opRenew, t.Claim, 0)
	return got.Ticket, err
}

// hold renews a holder.
func (r *redlock) hold(ctx context.Context, t backend.Ticket) (backend.Ticket, error) {
	req := r.request(opHold, t.Claim)
	req.number, req.permit, req.lane = t.Token, 1, holders
	if t.Limit > backend.Exclusive {
		stored, _ := r.permits.Load(t.ID)
		req.permit, _ = stored.(int64)
	}
	start := time.Now()
	b := r.broadcast(ctx, req)
	lost := func() bool { return b.count(statusGone) > b.minority() }
	b.await(ctx, func() bool { return b.has(statusHeld) || lost() || b.failed() })
	switch {
	case b.has(statusHeld):
		r.restore(b, *req)
		t.Until = start.Add(t.TTL)
		return t, nil
	case lost():
		return backend.Ticket{}, backend.ErrLost
	default:
		return backend.Ticket{}, b.err(ctx, statusHeld)
	}
}

// Replace has done its work once a majority lacks oldID, since that is then never renewed.
func (r *redlock) Replace(ctx context.Context, k backend.Key, oldID, newID string) error {
	req, err := replacement(k, oldID, newID)
	if err != nil {
		return err
	}
	b := r.broadcast(ctx, req)
	b.awaitLive(ctx, b.down)
	switch {
	case !b.answered():
		return b.err(ctx, statusOK, statusGone)
	case b.count(statusOK) > 0:
		return nil
	case b.has(statusGone):
		return backend.ErrLost
	default:
		return b.err(ctx, statusGone)
	}
}

func (r *redlock) SetQuarantine(length time.Duration) {
	r.quarantine.length = length
	r.hints.setLedger(length > 0)
}

func (r *redlock) LastLoss(ctx context.Context, namespace string) (time.Time, error) {
	b := r.broadcast(ctx, readEpoch(namespace))
	b.awaitLive(ctx, b.down)
	if !b.answered() {
		return time.Time{}, b.err(ctx, statusOK, statusQuarantined)
	}
	var replies []reply
	for _, a := range b.answers {
		replies = append(replies, a.reply)
	}
	return lossOf(replies...), nil
}

func (r *redlock) Info() backend.Info {
	info := r.info
	info.Quarantine, info.Caveats = r.quarantine.length, []backend.Caveat{backend.ApproximateOrder, backend.ServerClock}
	if info.Quarantine == 0 {
		info.Caveats = append(info.Caveats, backend.NeedsPersistence)
	}
	return info
}

func (r *redlock) Close() error {
	r.drain()
	shutDown(r.hints.close, r.close)
	return nil
}
