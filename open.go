package anylock

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/internal/connstring"
)

// ClientOption changes a client. It overrides what the URL says.
type ClientOption func(*config)

type config struct {
	namespace  string
	epoch      int
	defaults   []Option
	quarantine *time.Duration // nil leaves it as the backend has it
	logger     *slog.Logger
	traces     []func(context.Context, TraceRequest) Trace
}

// WithNamespace keeps the client's names apart from others in the store. A
// namespace is up to 128 of the characters A-Z a-z 0-9 _ . / and -. The default
// is "anylock", and the empty one gives bare names. Do not nest one in another.
func WithNamespace(s string) ClientOption { return func(c *config) { c.namespace = s } }

// WithEpoch sets the top bits of every token, from 0 to 127. Raise it to put
// this store's tokens above another's, or above its own after a restore. From
// then on, clients of the namespace with a lower epoch get ErrInvalid.
func WithEpoch(n int) ClientOption { return func(c *config) { c.epoch = n } }

// WithDefaults applies opts to every call, before the call's own.
func WithDefaults(opts ...Option) ClientOption {
	return func(c *config) { c.defaults = slices.Concat(c.defaults, opts) }
}

// WithLogger logs grants and releases at the debug level, and failed renewals,
// failed releases and losses as warnings. By default the only line is the one that
// says why locks wait during a quarantine, and it goes to [slog.Default].
func WithLogger(l *slog.Logger) ClientOption { return func(c *config) { c.logger = l } }

// Open returns a client of the store at url, whose adapter must be imported. Two
// URLs joined by "->" give the client that [Migrate] returns. In place of a URL it takes
// the connection strings of libpq, JDBC, go-sql-driver and others: see docs/urls.md.
//
// Open does not wait for the store, so a service can start while it is down:
// [Client.Ping] says whether it answers. ctx is not kept.
func Open(ctx context.Context, url string, opts ...ClientOption) (*Client, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	stores, err := connstring.Stores(url)
	if err != nil {
		return nil, fmt.Errorf("anylock: %w URL: %w", ErrInvalid, err)
	}
	if len(stores) == 1 {
		return open(stores[0], opts)
	}
	from, err := open(stores[0], opts)
	if err != nil {
		return nil, err
	}
	to, err := open(stores[1], opts)
	if err != nil {
		return nil, errors.Join(err, from.Close())
	}
	from.config.traces = nil // to has the same ones
	both, err := Migrate(from, to)
	if err != nil {
		return nil, errors.Join(err, from.Close(), to.Close())
	}
	return both, nil
}

func open(url string, opts []ClientOption) (*Client, error) {
	u, err := backend.ParseURL(url)
	if err != nil {
		return nil, fmt.Errorf("anylock: %w", err)
	}
	cfg := config{namespace: u.Namespace, epoch: u.Epoch}
	if u.TTL != 0 {
		cfg.defaults = []Option{WithTTL(u.TTL)}
	}
	if err := cfg.apply(opts); err != nil {
		return nil, err
	}
	u.TTL = cfg.defaultOptions(backend.Info{}).ttl
	b, err := backend.Open(u)
	if err != nil {
		return nil, fmt.Errorf("anylock: %w", err)
	}
	return newClient(newSingleStore(b, cfg), cfg), nil
}

// New returns a client of b, and does not wait for the store. Closing the client
// closes b, but never a driver client that b was made from.
func New(b backend.Backend, opts ...ClientOption) (*Client, error) {
	if b == nil {
		return nil, fmt.Errorf("anylock: %w backend: it is nil", ErrInvalid)
	}
	cfg := config{namespace: backend.DefaultNamespace}
	if err := cfg.apply(opts); err != nil {
		return nil, err
	}
	return newClient(newSingleStore(b, cfg), cfg), nil
}

var (
	namespaceShape = regexp.MustCompile(`^[A-Za-z0-9_./-]*$`)
	hollowPart     = regexp.MustCompile(`//|(^|/)\.\.?(/|$)`)
)

// apply changes c by opts, tidies it and checks it.
func (c *config) apply(opts []ClientOption) error {
	for _, opt := range opts {
		opt(c)
	}
	c.namespace = strings.TrimSpace(c.namespace)
	hollow := hollowPart.MatchString(c.namespace)
	if c.namespace != "/" && !hollow {
		c.namespace = strings.TrimSuffix(c.namespace, "/")
	}
	o := c.defaultOptions(backend.Info{})
	o.require(len(c.namespace) <= 128 && namespaceShape.MatchString(c.namespace), "namespace %.140q: it takes up to 128 of A-Z a-z 0-9 _ . / and -", c.namespace)
	o.require(!hollow, `namespace %q: no part between slashes may be empty, "." or ".."`, c.namespace)
	o.require(0 <= c.epoch && c.epoch <= maxEpoch, "epoch %d: it must be between 0 and %d", c.epoch, maxEpoch)
	if d := c.quarantine; d != nil && *d != 0 {
		o.require(backend.MinQuarantine <= *d && *d <= backend.MaxQuarantine, "quarantine %v: it must be zero, or between 100ms and a day", *d)
	}
	if o.err != nil {
		return fmt.Errorf("anylock: %w", o.err)
	}
	return nil
}
