// Package membackend keeps locks in one process's memory. It serves the URL
// memory://NAME, where clients of one NAME share a store, and it is the fake for
// tests: [New] works under testing/synctest, and can lose a lease or go down.
package membackend

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/anylock/anylock/backend"
)

func init() { backend.Register(open, "memory") }

var named sync.Map // of *Backend, by address

func open(u *backend.URL) (backend.Backend, error) {
	if err := u.Allow(); err != nil {
		return nil, err
	}
	b, _ := named.LoadOrStore(u.String(), newBackend(u.String()))
	return b.(*Backend), nil
}

// Backend is a store in memory. Any number of clients can share it, and closing
// one leaves it as it is.
type Backend struct {
	address string

	mu     sync.Mutex
	down   bool
	token  int64
	queues map[backend.Key]*queue
	marks  map[backend.Key]int64
	// released has the IDs whose Release found nothing, and when.
	released map[string]time.Time
	swept    time.Time
}

var (
	_ backend.Replacer   = (*Backend)(nil)
	_ backend.MarkLister = (*Backend)(nil)
)

// grace is how long a Release that overtook its Acquire is remembered.
const grace = 5 * time.Second

var (
	unnamed atomic.Int64
	errDown = errors.New("the store is set down")
)

// New returns an empty store.
func New() *Backend { return newBackend(fmt.Sprintf("memory://#%d", unnamed.Add(1))) }

func newBackend(address string) *Backend {
	return &Backend{
		address:  address,
		queues:   map[backend.Key]*queue{},
		marks:    map[backend.Key]int64{},
		released: map[string]time.Time{},
	}
}

// Lose drops the holders of name, in every namespace, as a store that lost its
// data would. Their leases end at once, with ErrLost, and waiters move up.
func (b *Backend) Lose(name string) {
	var lost []backend.Claim
	b.mu.Lock()
	for key, q := range b.queues {
		if key.Name == name {
			for _, c := range q.holders() {
				lost = append(lost, c.Claim)
			}
		}
	}
	b.mu.Unlock()

	for _, c := range lost {
		if c.Lost != nil {
			c.Lost()
		}
		b.mu.Lock()
		b.remove(c)
		b.mu.Unlock()
	}
}

// SetDown makes every request fail, or work again. Claims go on expiring.
func (b *Backend) SetDown(down bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.down = down
}

// enter locks the store for a request, unless it returns an error.
func (b *Backend) enter(ctx context.Context) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	b.mu.Lock()
	if b.down {
		b.mu.Unlock()
		return errDown
	}
	b.sweep()
	return nil
}

// sweep drops what idle names left, since no timer may outlive a test.
func (b *Backend) sweep() {
	now := time.Now()
	if now.Sub(b.swept).Abs() < grace {
		return
	}
	b.swept = now
	maps.DeleteFunc(b.released, func(_ string, at time.Time) bool { return now.Sub(at) > grace })
	for key := range b.queues {
		b.settle(key)
	}
}

// Acquire implements [backend.Backend].
func (b *Backend) Acquire(ctx context.Context, c backend.Claim) (backend.Ticket, error) {
	if err := b.enter(ctx); err != nil {
		return backend.Ticket{}, err
	}
	defer b.mu.Unlock()
	if _, ok := b.released[c.ID]; ok {
		return backend.Ticket{}, backend.ErrLost
	}
	q := b.settle(c.Key)
	if q == nil {
		q = &queue{}
		b.queues[c.Key] = q
	}
	now := time.Now()
	b.token++
	joined := &claim{Claim: c, token: b.token, since: now, expires: now.Add(c.TTL)}
	q.add(joined)
	if c.Try && !joined.held {
		q.remove(joined)
		return backend.Ticket{}, backend.ErrBusy
	}
	return joined.ticket(), nil
}

// Wait implements [backend.Backend].
func (b *Backend) Wait(ctx context.Context, t backend.Ticket) (token int64) {
	b.mu.Lock()
	q := b.settle(t.Key)
	c := q.find(t.ID)
	if c == nil || c.held {
		b.mu.Unlock()
		return 0
	}
	expiry := time.After(time.Until(q.soonest))
	b.mu.Unlock()

	select {
	case <-c.woken:
	case <-expiry:
	case <-ctx.Done():
	}
	return 0
}

// Renew implements [backend.Backend].
func (b *Backend) Renew(ctx context.Context, t backend.Ticket) (backend.Ticket, error) {
	if err := b.enter(ctx); err != nil {
		return backend.Ticket{}, err
	}
	defer b.mu.Unlock()
	q := b.settle(t.Key)
	c := q.find(t.ID)
	if c == nil {
		return backend.Ticket{}, backend.ErrLost
	}
	q.expire(c, time.Now().Add(t.TTL))
	return c.ticket(), nil
}

// Release implements [backend.Backend].
func (b *Backend) Release(ctx context.Context, c backend.Claim) (bool, error) {
	if err := b.enter(ctx); err != nil {
		return false, err
	}
	defer b.mu.Unlock()
	wasLive := b.remove(c)
	if !wasLive {
		b.released[c.ID] = time.Now()
	}
	return wasLive, nil
}

// Replace implements [backend.Replacer].
func (b *Backend) Replace(ctx context.Context, k backend.Key, oldID, newID string) error {
	if err := b.enter(ctx); err != nil {
		return err
	}
	defer b.mu.Unlock()
	c := b.settle(k).find(oldID)
	if c == nil {
		return backend.ErrLost
	}
	c.ID = newID
	return nil
}

func (b *Backend) remove(c backend.Claim) bool {
	q := b.settle(c.Key)
	found := q.find(c.ID)
	if found != nil {
		q.remove(found)
		b.settle(c.Key)
	}
	return found != nil
}

// settle drops the expired claims of key and returns its queue, or nil if that is empty.
func (b *Backend) settle(key backend.Key) *queue {
	q := b.queues[key]
	if q == nil {
		return nil
	}
	if q.dropExpired(time.Now()); len(q.claims) == 0 {
		delete(b.queues, key)
		return nil
	}
	return q
}

// List implements [backend.Backend].
func (b *Backend) List(ctx context.Context, f backend.Filter) iter.Seq2[backend.Entry, error] {
	return func(yield func(backend.Entry, error) bool) {
		entries, err := b.entries(ctx, f)
		if err != nil {
			yield(backend.Entry{}, err)
		}
		for _, e := range entries {
			if !yield(e, nil) {
				return
			}
		}
	}
}

func (b *Backend) entries(ctx context.Context, f backend.Filter) ([]backend.Entry, error) {
	if err := b.enter(ctx); err != nil {
		return nil, err
	}
	defer b.mu.Unlock()
	keys := []backend.Key{f.Key}
	if f.Prefix {
		keys = slices.DeleteFunc(slices.Collect(maps.Keys(b.queues)), func(k backend.Key) bool {
			return k.Namespace != f.Namespace || !strings.HasPrefix(k.Name, f.Name)
		})
		slices.SortFunc(keys, func(a, b backend.Key) int { return strings.Compare(a.Name, b.Name) })
	}
	var entries []backend.Entry
	for _, key := range keys {
		if q := b.settle(key); q != nil {
			for _, c := range q.claims {
				entries = append(entries, backend.Entry{
					Name: c.Name, ID: c.ID, Owner: c.Owner, Token: c.ticket().Token, Held: c.held,
					Limit: c.Limit, Since: c.since, Expires: c.expires,
				})
			}
		}
	}
	return entries, nil
}

// Mark implements [backend.Backend].
func (b *Backend) Mark(ctx context.Context, k backend.Key, n int64) (int64, error) {
	if err := b.enter(ctx); err != nil {
		return 0, err
	}
	defer b.mu.Unlock()
	if n > b.marks[k] {
		b.marks[k] = n
	}
	return b.marks[k], nil
}

// Marks implements [backend.MarkLister].
func (b *Backend) Marks(ctx context.Context, prefix backend.Key) iter.Seq2[backend.Mark, error] {
	return func(yield func(backend.Mark, error) bool) {
		if err := b.enter(ctx); err != nil {
			yield(backend.Mark{}, err)
			return
		}
		marks := maps.Clone(b.marks)
		b.mu.Unlock()
		for k, value := range marks {
			selected := k.Namespace == prefix.Namespace && k.Name != "" && strings.HasPrefix(k.Name, prefix.Name)
			if selected && !yield(backend.Mark{Name: k.Name, Value: value}, nil) {
				return
			}
		}
	}
}

// Unmark implements [backend.Backend].
func (b *Backend) Unmark(ctx context.Context, k backend.Key) error {
	if err := b.enter(ctx); err != nil {
		return err
	}
	defer b.mu.Unlock()
	delete(b.marks, k)
	return nil
}

// Check implements [backend.Backend].
func (*Backend) Check(context.Context) ([]backend.Warning, error) {
	return []backend.Warning{{
		Problem: "the locks are in this process's memory, so they exclude no other process",
		Fix:     "outside tests, use sqlite:// for one host or a server for several",
	}}, nil
}

// Info implements [backend.Backend].
func (b *Backend) Info() backend.Info {
	return backend.Info{Store: b.address, Grace: 2 * grace, Caveats: []backend.Caveat{backend.OneProcess}}
}

// Close implements [backend.Backend]. It does nothing.
func (*Backend) Close() error { return nil }
