package anylock

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/anylock/anylock/backend"
)

const (
	// maxClaims bounds one client's leases, waits and clean-ups together.
	maxClaims = 250_000
	// How long Close waits for running functions, and then for the store.
	closeFunctions = 5 * time.Second
	closeReleases  = 2 * time.Second
)

// Client takes locks in one store. It is safe for concurrent use, and its
// goroutines exclude each other just as other processes do.
type Client struct {
	store    store
	info     backend.Info
	config   config
	defaults options
	log      *slog.Logger
	// quarantineLog is log if the user gave one, and otherwise slog's default.
	quarantineLog *slog.Logger

	// background bounds the clean-up that goes on behind calls.
	background context.Context
	stop       context.CancelFunc
	close      func() error

	// Both counts rise only under mu and before closed is set.
	unfinished sync.WaitGroup // claims that may still be in the store
	functions  sync.WaitGroup // calls of Do, Lead and Once that hold a lease

	mu            sync.Mutex
	claims        map[*claim]struct{}
	closed        bool
	quarantineEnd time.Time // of the last one that was logged
}

var _ Locker = (*Client)(nil)

func newClient(s store, cfg config) *Client {
	c := &Client{
		store:    s,
		info:     s.info(),
		config:   cfg,
		defaults: cfg.defaultOptions(s.info()),
		claims:   map[*claim]struct{}{},
	}
	c.log = cmp.Or(cfg.logger, slog.New(slog.DiscardHandler)).With("store", c.info.Store)
	c.quarantineLog = cmp.Or(cfg.logger, slog.Default()).With("store", c.info.Store)
	c.background, c.stop = context.WithCancel(context.Background())
	c.close = sync.OnceValue(c.shutDown)
	return c
}

// Lock implements [Locker].
func (c *Client) Lock(ctx context.Context, name string, opts ...Option) (Lease, error) {
	return asLease(c.lock(ctx, name, c.options(opts)))
}

// TryLock implements [Locker].
func (c *Client) TryLock(ctx context.Context, name string, opts ...Option) (Lease, error) {
	o := c.options(opts)
	o.require(!o.given.wait, "option: TryLock does not wait, so give WithMaxWait to Lock")
	o.maxWait = 0
	return asLease(c.lock(ctx, name, o))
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
	return c.failed("ping", "", c.call(ctx, c.store.ping))
}

// Close ends every lease and wait with ErrClosed, and stops all renewals. It gives
// running functions 5 s to return and the store 2 s to free the names, and then closes
// the backend. A name that could not be freed is free after its TTL.
//
// A function that runs on keeps its name until it returns or its lease's ValidUntil
// has passed. Close does not wait for that, and the backend closes afterwards.
func (c *Client) Close() error { return c.close() }

func (c *Client) shutDown() error {
	c.mu.Lock()
	c.closed = true
	claims := slices.Collect(maps.Keys(c.claims))
	c.mu.Unlock()

	for _, cl := range claims {
		_ = cl.end(ErrClosed)
	}
	await(&c.functions, closeFunctions)
	var idle, running []*claim
	for _, cl := range claims {
		if cl.functions.Load() > 0 {
			running = append(running, cl)
		} else {
			idle = append(idle, cl)
			cl.leaveBehind()
		}
	}
	awaitGone(idle, closeReleases)
	if len(running) == 0 {
		return c.closeStore()
	}

	// On a store that ties claims to a session, closing the backend would free their names.
	go func() {
		for _, cl := range running {
			awaitGone([]*claim{cl}, time.Until(cl.storeDeadline())+closeReleases)
		}
		_ = c.closeStore() // nobody is left to tell
	}()
	return nil
}

func (c *Client) closeStore() error {
	c.stop()
	c.unfinished.Wait()
	return c.failed("close", "", c.store.close())
}

func awaitGone(claims []*claim, limit time.Duration) {
	timeout := time.After(limit)
	for _, cl := range claims {
		select {
		case <-cl.gone:
		case <-timeout:
			return
		}
	}
}

func await(wg *sync.WaitGroup, limit time.Duration) {
	done := make(chan struct{})
	go func() {
		wg.Wait()
		close(done)
	}()
	select {
	case <-done:
	case <-time.After(limit):
	}
}

// admit counts a claim until its call of forget.
func (c *Client) admit(cl *claim) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	switch {
	case c.closed:
		return ErrClosed
	case len(c.claims) >= maxClaims:
		return fmt.Errorf("%w: one client holds or waits for at most %d locks", ErrInvalid, maxClaims)
	}
	c.claims[cl] = struct{}{}
	c.unfinished.Add(1)
	return nil
}

func (c *Client) forget(cl *claim) {
	c.mu.Lock()
	delete(c.claims, cl)
	c.mu.Unlock()
	c.unfinished.Done()
}

// begin counts a function that runs under cl until its call of done, unless the
// client is closed.
func (c *Client) begin(cl *claim) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.closed {
		c.functions.Add(1)
		cl.functions.Add(1)
	}
	return !c.closed
}

func (c *Client) done(cl *claim) {
	cl.functions.Add(-1)
	c.functions.Done()
}

func (c *Client) isClosed() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.closed
}
