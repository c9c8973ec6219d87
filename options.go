package anylock

import (
	"cmp"
	"fmt"
	"os"
	"sync"
	"time"

	"github.com/anylock/anylock/backend"
)

// Bounds on what a call may ask for.
const (
	minTTL     = 10 * time.Millisecond
	maxTTL     = 365 * 24 * time.Hour
	maxPermits = 1_000_000
	maxOwner   = 256
)

// Option changes how one call locks. A value out of range makes the call
// return ErrInvalid.
type Option func(*options)

type options struct {
	ttl, minHold, maxHold time.Duration
	maxWait               time.Duration // negative for no bound
	owner                 string
	limit                 int
	manual, reentrant     bool
	atLeastOnce           bool
	freeOnError           bool

	given given
	err   error
}

// given is what the call itself asked for. Only such options can conflict: a
// default just gives way.
type given struct{ shared, permits, wait, atLeastOnce, freeOnError bool }

// WithTTL sets how long the lock outlives a holder that has died or been cut
// off: from 10 ms to a year, by default 15 s. The lease is renewed at a third of it.
func WithTTL(d time.Duration) Option {
	return func(o *options) {
		o.ttl = d.Truncate(time.Millisecond)
		o.require(minTTL <= d && d <= maxTTL, "TTL %v: it must be between %v and a year", d, minTTL)
	}
}

// WithMaxWait bounds the wait for other holders; after d the call returns
// ErrBusy. With zero it tries once.
func WithMaxWait(d time.Duration) Option {
	return func(o *options) {
		o.maxWait, o.given.wait = d, d > 0
		o.require(d >= 0, "maximum wait %v: it must not be negative", d)
	}
}

// WithMaxHold makes the lease lost d after the grant, so that a holder that
// hangs cannot keep the name.
func WithMaxHold(d time.Duration) Option {
	return func(o *options) {
		o.maxHold = d
		o.require(d >= minTTL, "maximum hold %v: it must be at least %v", d, minTTL)
	}
}

// WithMinHold keeps the name busy until d after the grant, even past Unlock,
// Close and the holder's death, and so refuses a duplicate submit.
func WithMinHold(d time.Duration) Option {
	return func(o *options) {
		o.minHold = d
		o.require(0 <= d && d <= maxTTL, "minimum hold %v: it must be between zero and a year", d)
	}
}

// FreeOnError lifts the minimum hold when the function of Do returns an error or
// panics, so that a submit which failed can be tried again at once. It is for any
// call that takes a function.
func FreeOnError() Option {
	return func(o *options) { o.freeOnError, o.given.freeOnError = true, true }
}

// WithOwner sets the text, of up to 256 bytes, that Inspect shows for the claim.
// The default is host:pid. It gives no rights: two claims with one owner conflict.
func WithOwner(s string) Option {
	return func(o *options) {
		o.owner = s
		o.require(len(s) <= maxOwner, "owner %.40q: it has %d bytes, and the most is %d", s, len(s), maxOwner)
	}
}

// ManualRenew makes the lease end after its TTL unless Renew is called.
func ManualRenew() Option { return func(o *options) { o.manual = true } }

// Shared asks for a read lock: any number of shared leases can be held together.
func Shared() Option {
	return func(o *options) { o.limit, o.given.shared = backend.Shared, true }
}

// Permits asks for one of n permits: the lease is never one of more than n.
func Permits(n int) Option {
	return func(o *options) {
		o.limit, o.given.permits = n, true
		o.require(1 <= n && n <= maxPermits, "number of permits %d: it must be between 1 and %d", n, maxPermits)
	}
}

// Reentrant lets a call whose context comes from a lease of this client on the
// same name join that lease, in place of ErrDeadlock. The new handle has the same
// token and settings, and the name is free when every handle has been unlocked.
// Asking for more than is held, such as exclusive within shared, is still
// ErrDeadlock, and so is Once.
func Reentrant() Option { return func(o *options) { o.reentrant = true } }

// AtLeastOnce makes [Client.Once] count a tick as done only when its function
// has returned nil, so that another host takes over from one that died or failed.
func AtLeastOnce() Option {
	return func(o *options) { o.atLeastOnce, o.given.atLeastOnce = true, true }
}

var defaultOwner = sync.OnceValue(func() string {
	host, _ := os.Hostname() // without a host, the pid still helps
	return fmt.Sprintf("%.200s:%d", host, os.Getpid())
})

// defaultOptions is what a call gets if it asks for nothing.
func (c *config) defaultOptions(info backend.Info) options {
	o := options{
		ttl:     min(backend.DefaultTTL, cmp.Or(info.MaxTTL, maxTTL)),
		maxWait: -1, owner: defaultOwner(), limit: backend.Exclusive,
	}.with(c.defaults, backend.Info{})
	o.given = given{}
	return o
}

// with returns o changed by opts. Its err is the first fault found.
func (o options) with(opts []Option, info backend.Info) options {
	if len(opts) > 0 {
		changed := o // only this copy escapes, so a call without options allocates nothing
		changed.given = given{}
		for _, opt := range opts {
			opt(&changed)
		}
		o = changed
	}
	if o.given.shared && o.given.permits {
		o.require(false, "options: Shared conflicts with Permits")
	}
	if o.maxHold > 0 && o.minHold > o.maxHold {
		o.require(false, "options: the minimum hold %v is above the maximum hold %v", o.minHold, o.maxHold)
	}
	if longest := max(o.ttl, o.minHold); info.MaxTTL > 0 && longest > info.MaxTTL {
		o.require(false, "TTL or minimum hold %v: this store takes at most %v", longest, info.MaxTTL)
	}
	return o
}

func (o *options) require(ok bool, format string, args ...any) {
	if !ok && o.err == nil {
		o.err = fmt.Errorf("%w %s", ErrInvalid, fmt.Sprintf(format, args...))
	}
}

// options resolves the options of any call but Once.
func (c *Client) options(opts []Option) options {
	o := c.defaults.with(opts, c.info)
	o.require(!o.given.atLeastOnce, "option: AtLeastOnce is only for Once")
	return o
}

// leaseOptions resolves the options of a call that takes no function.
func (c *Client) leaseOptions(opts []Option) options {
	o := c.options(opts)
	o.require(!o.given.freeOnError, "option: FreeOnError needs a function that can fail, so give it to Do")
	return o
}

func checkName(name string) error {
	if name == "" || len(name) > backend.MaxName {
		return fmt.Errorf("%w name: it has %d bytes, and must have 1 to %d", ErrInvalid, len(name), backend.MaxName)
	}
	return nil
}
