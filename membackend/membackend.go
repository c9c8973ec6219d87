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
	"github.com/anylock/anylock/backend/kit"
	"github.com/anylock/anylock/backend/queue"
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
	waiters kit.Wakeups // those that are in Wait

	mu     sync.Mutex
	down   bool
	token  int64
	queues map[backend.Key]*timedQueue
	marks  map[backend.Key]int64
	swept  time.Time
}

// timedQueue is one name's queue.
type timedQueue struct {
	queue.Queue
	// While any call of Wait sleeps, expiry fires when the next claim expires. There is
	// none otherwise, since no timer may outlive a test.
	sleepers int
	expiry   *time.Timer
}

var (
	_ backend.Adopter    = (*Backend)(nil)
	_ backend.MarkLister = (*Backend)(nil)
)

var (
	unnamed atomic.Int64
	errDown = errors.New("the store is set down")
)

// New returns an empty store.
func New() *Backend { return newBackend(fmt.Sprintf("memory://#%d", unnamed.Add(1))) }

func newBackend(address string) *Backend {
	return &Backend{address: address, queues: map[backend.Key]*timedQueue{}, marks: map[backend.Key]int64{}}
}

// Lose drops the holders of name, in every namespace, as a store that lost its
// data would. Their leases end at once, with ErrLost, and waiters move up.
func (b *Backend) Lose(name string) {
	var lost []queue.Claim
	b.mu.Lock()
	for key, q := range b.queues {
		if key.Name == name {
			lost = append(lost, q.Holders()...)
		}
	}
	b.mu.Unlock()

	for _, c := range lost {
		if c.Lost != nil {
			c.Lost()
		}
		b.mu.Lock()
		b.release(c.Claim)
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

// sweep drops what idle names left. It runs in requests, since no timer may outlive a test.
func (b *Backend) sweep() {
	if time.Since(b.swept).Abs() < queue.RefusalTime {
		return
	}
	b.swept = time.Now()
	for key := range b.queues {
		b.expire(key)
	}
}

// load returns the queue of key. Whoever changes it must call save.
func (b *Backend) load(key backend.Key) *timedQueue {
	if q := b.queues[key]; q != nil {
		return q
	}
	return &timedQueue{Queue: queue.Queue{Wake: b.waiters.Wake}}
}

// save stores the queue of key, and keeps its timer true.
func (b *Backend) save(key backend.Key, q *timedQueue) {
	switch {
	case q.sleepers > 0 && q.Len() > 0 && q.expiry != nil:
		q.expiry.Reset(time.Until(q.NextExpiry()))
	case q.sleepers > 0 && q.Len() > 0:
		q.expiry = time.AfterFunc(time.Until(q.NextExpiry()), func() {
			b.mu.Lock()
			defer b.mu.Unlock()
			b.expire(key)
		})
	case q.expiry != nil:
		q.expiry.Stop()
		q.expiry = nil
	}
	if q.Empty() && q.sleepers == 0 {
		delete(b.queues, key)
	} else {
		b.queues[key] = q
	}
}

// expire returns the queue of key without what has expired.
func (b *Backend) expire(key backend.Key) *timedQueue {
	q := b.load(key)
	q.Expire(time.Now())
	b.save(key, q)
	return q
}

// Acquire implements [backend.Backend].
func (b *Backend) Acquire(ctx context.Context, c backend.Claim) (backend.Ticket, error) {
	if err := b.enter(ctx); err != nil {
		return backend.Ticket{}, err
	}
	defer b.mu.Unlock()
	b.token++
	q, now := b.load(c.Key), time.Now()
	t, err := q.Acquire(c, b.token, now)
	b.save(c.Key, q)
	t.Until = now.Add(c.TTL)
	return t, err
}

// Wait implements [backend.Backend].
func (b *Backend) Wait(ctx context.Context, t backend.Ticket) (token int64) {
	b.waiters.Add(t.ID)
	defer b.waiters.Remove(t.ID)
	b.mu.Lock()
	defer b.mu.Unlock()
	q := b.expire(t.Key)
	if !q.Waits(t.ID) {
		return 0
	}
	q.sleepers++
	b.save(t.Key, q)

	b.mu.Unlock()
	b.waiters.Wait(ctx, t.ID)
	b.mu.Lock()

	q.sleepers--
	b.save(t.Key, q)
	return 0
}

// Renew implements [backend.Backend].
func (b *Backend) Renew(ctx context.Context, t backend.Ticket) (backend.Ticket, error) {
	if err := b.enter(ctx); err != nil {
		return backend.Ticket{}, err
	}
	defer b.mu.Unlock()
	q, now := b.load(t.Key), time.Now()
	renewed, err := q.Renew(t.ID, t.TTL, now)
	b.save(t.Key, q)
	renewed.Until = now.Add(t.TTL)
	return renewed, err
}

// Release implements [backend.Backend].
func (b *Backend) Release(ctx context.Context, c backend.Claim) (bool, error) {
	if err := b.enter(ctx); err != nil {
		return false, err
	}
	defer b.mu.Unlock()
	return b.release(c), nil
}

func (b *Backend) release(c backend.Claim) (wasLive bool) {
	q := b.load(c.Key)
	wasLive = q.Release(c.ID, time.Now())
	b.save(c.Key, q)
	return wasLive
}

// Replace implements [backend.Replacer].
func (b *Backend) Replace(ctx context.Context, k backend.Key, oldID, newID string) error {
	if err := b.enter(ctx); err != nil {
		return err
	}
	defer b.mu.Unlock()
	q := b.load(k)
	err := q.Replace(oldID, newID, time.Now())
	b.save(k, q)
	return err
}

// Adopt implements [backend.Adopter].
func (b *Backend) Adopt(_ context.Context, t backend.Ticket) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.load(t.Key).SetLost(t.ID, t.Lost)
	return nil
}

// Disown implements [backend.Adopter].
func (b *Backend) Disown(t backend.Ticket) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.load(t.Key).SetLost(t.ID, nil)
}

// List implements [backend.Backend].
func (b *Backend) List(ctx context.Context, f backend.Filter) iter.Seq2[backend.Entry, error] {
	return kit.Pages(func(emit func([]backend.Entry) bool) error {
		entries, err := b.entries(ctx, f)
		emit(entries)
		return err
	})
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
		entries = append(entries, b.expire(key).Entries()...)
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
	return backend.Info{Store: b.address, Grace: 2 * queue.RefusalTime, Caveats: []backend.Caveat{backend.OneProcess}}
}

// Close implements [backend.Backend]. It does nothing.
func (*Backend) Close() error { return nil }
