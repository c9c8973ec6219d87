package anylock

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/anylock/anylock/backend"
)

// Client takes locks in one store. It is safe for concurrent use, and its
// goroutines exclude each other just as other processes do.
type Client struct {
	store    store
	info     backend.Info
	config   config
	defaults options
	log      *slog.Logger
	gate     gate
	sleepers atomic.Int64 // waiters that are between two requests
	lends    bool         // its leases go to other processes: see lend.go
	// quarantineLog is log if the user gave one, and otherwise slog's default.
	quarantineLog *slog.Logger

	// background bounds the clean-up that goes on behind calls.
	background context.Context
	stop       context.CancelFunc
	close      func() error
	// serving ends when Shutdown or Close is called. From then on nothing is granted.
	serving     context.Context
	stopServing context.CancelFunc
	// holdersAtWork is set when Shutdown has given up waiting for them.
	holdersAtWork atomic.Bool

	// Both counts rise only under mu and before closed is set.
	unfinished sync.WaitGroup // claims that may still be in the store
	functions  sync.WaitGroup // calls of Do and its like that hold a lease

	mu            sync.Mutex
	claims        map[*claim]struct{}
	handlesInUse  map[string]chan struct{} // by ID; each is closed when its use ends
	closed        atomic.Bool              // set under mu, and read anywhere
	quarantineEnd time.Time                // of the last one that was logged
}

var _ Locker = (*Client)(nil)

func newClient(s store, cfg config) *Client {
	c := &Client{
		store:    s,
		info:     s.info(),
		config:   cfg,
		defaults: cfg.defaultOptions(s.info()),
		gate:     gate{window: window{size: firstWindow}},
		claims:   map[*claim]struct{}{},

		handlesInUse: map[string]chan struct{}{},
	}
	c.log = cmp.Or(cfg.logger, slog.New(slog.DiscardHandler)).With("store", c.info.Store)
	c.quarantineLog = cmp.Or(cfg.logger, slog.Default()).With("store", c.info.Store)
	c.background, c.stop = context.WithCancel(context.Background())
	c.serving, c.stopServing = context.WithCancel(context.Background())
	c.close = sync.OnceValue(c.closeOnce)
	return c
}

// Lock implements [Locker].
func (c *Client) Lock(ctx context.Context, name string, opts ...Option) (Lease, error) {
	return asLease(c.lock(ctx, name, c.leaseOptions(opts)))
}

// TryLock implements [Locker].
func (c *Client) TryLock(ctx context.Context, name string, opts ...Option) (Lease, error) {
	o := c.leaseOptions(opts)
	o.require(!o.given.wait, "option: TryLock does not wait, so give WithMaxWait to Lock")
	o.maxWait = 0
	return asLease(c.lock(ctx, name, o))
}

// lock returns a new lease, or joins the one that ctx came from.
func (c *Client) lock(ctx context.Context, name string, o options) (l *lease, err error) {
	defer func() { err = c.wrapError("lock", name, err) }()
	if err := errors.Join(checkName(name), o.err); err != nil {
		return nil, err
	}
	if c.closed.Load() {
		return nil, ErrClosed
	}
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	if l, err := c.reenter(ctx, name, o); l != nil || err != nil {
		return l, err
	}
	return c.newLease(ctx, name, o, (*claim).waitForGrant)
}

// newLease makes a claim, and returns its lease once obtain has returned its grant.
func (c *Client) newLease(ctx context.Context, name string, o options, obtain func(*claim, context.Context) (grant, error)) (*lease, error) {
	cl := &claim{client: c, name: name, opts: o, values: ctx, inFlight: make(chan struct{}, 1), done: make(chan struct{})}
	if err := c.register(cl); err != nil {
		return nil, err
	}
	defer cl.abandon() // unless it has come to hold; a hook may panic
	for _, start := range c.config.traces {
		cl.traces = append(cl.traces, start(ctx, TraceRequest{Name: name, Store: c.info.Store, Limit: o.limit}))
	}

	g, err := obtain(cl, ctx)
	if err != nil {
		cl.traces.refused(err)
		return nil, err
	}
	l, err := cl.becomeHolding(cl.traces.granted(ctx, g.token), g)
	if err != nil {
		cl.traces.ended(err)
	}
	return l, err
}

// asLease keeps a nil *lease from becoming a Lease that is not nil.
func asLease(l *lease, err error) (Lease, error) {
	if err != nil {
		return nil, err
	}
	return l, nil
}

// Ping reports within 5 s whether the store answers and accepts the credentials. A
// store in quarantine does.
func (c *Client) Ping(ctx context.Context) error {
	return c.wrapError("ping", "", backend.IgnoreQuarantine(c.call(ctx, c.store.ping)))
}
