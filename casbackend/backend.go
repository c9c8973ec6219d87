package casbackend

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/backend/kit"
	"github.com/anylock/anylock/internal/claimid"
)

// New returns a backend on store. It leaves the store alone until it is used.
func New(store Store, config Config) backend.Backend {
	config.MaxClaims = cmp.Or(config.MaxClaims, 1200)
	config.Poll = cmp.Or(config.Poll, 100*time.Millisecond)
	config.Scan = cmp.Or(config.Scan, time.Minute)
	a := &adapter{store: store, config: config, tasks: kit.NewTasks(), names: map[backend.Key]*name{}, namespaces: map[string]bool{}}
	a.tasks.Every(sweepEvery, a.sweep)
	a.tasks.Every(config.Scan, a.scan)
	return a
}

var (
	_ backend.Adopter    = (*adapter)(nil)
	_ backend.MarkLister = (*adapter)(nil)
)

type adapter struct {
	kit.StatelessAdopter
	store   Store
	config  Config
	tasks   *kit.Tasks
	wakeups kit.Wakeups

	mu         sync.Mutex
	names      map[backend.Key]*name
	namespaces map[string]bool // those to scan
}

// name is what this client knows of a name that it has used lately, or is to sweep.
type name struct {
	key     Key
	lane    *kit.Lane[request, result]
	changed chan struct{} // asks follow to read the record

	// The rest is guarded by adapter.mu.
	known      *record // the latest that was read or written; nil before the first
	current    bool    // known is thought to be what the store has, so a write needs no read
	pacer      pacer
	users      int // calls that are under way
	sweepAt    time.Time
	waiters    map[string]bool // by ID, those that are in Wait
	following  bool
	nextExpiry time.Time // the first that the waiters have not been woken for
}

// use returns the name of key, which is kept until the call of done.
func (a *adapter) use(key backend.Key) (n *name, done func(), err error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.tasks.Context().Err() != nil {
		return nil, nil, kit.ErrClosed
	}
	n = a.nameOf(key)
	n.users++
	a.namespaces[key.Namespace] = true
	return n, func() {
		a.mu.Lock()
		defer a.mu.Unlock()
		n.users--
		n.sweepAt = time.Now().Add(linger)
	}, nil
}

// nameOf needs a.mu.
func (a *adapter) nameOf(key backend.Key) *name {
	if a.names[key] == nil {
		n := &name{key: Key{key, Queue}, changed: make(chan struct{}, 1), waiters: map[string]bool{}}
		n.lane = a.newLane(n)
		a.names[key] = n
	}
	return a.names[key]
}

func (a *adapter) Acquire(ctx context.Context, c backend.Claim) (backend.Ticket, error) {
	if err := claimid.Check(c.ID); err != nil {
		return backend.Ticket{}, err
	}
	// Either the claim is put in a record, or this call returns before that and withdraws it.
	const pending, recorded, withdrawn = 0, 1, 2
	var state atomic.Int32
	res := a.do(ctx, c.Key, func(r *record, now time.Time) result {
		state.CompareAndSwap(pending, recorded)
		if state.Load() == withdrawn {
			return result{}
		}
		t, err := r.queue.Acquire(c, r.drawToken(), now)
		if r.queue.Len() > a.config.MaxClaims {
			r.queue.Release(c.ID, now)
			return result{err: fmt.Errorf("%w: a name on this store takes at most %d holders and waiters", backend.ErrInvalid, a.config.MaxClaims)}
		}
		t.Until = now.Add(c.TTL)
		return result{ticket: t, err: err, changed: err == nil}
	})
	if state.CompareAndSwap(pending, withdrawn) {
		return backend.Ticket{}, fmt.Errorf("%w: %w", backend.ErrNoClaim, res.err)
	}
	return res.ticket, res.err
}

func (a *adapter) Renew(ctx context.Context, t backend.Ticket) (backend.Ticket, error) {
	res := a.do(ctx, t.Key, func(r *record, now time.Time) result {
		renewed, err := r.queue.Renew(t.ID, t.TTL, now)
		if err != nil {
			return result{err: err}
		}
		r.renewals[t.ID]++
		renewed.Claim, renewed.Until = t.Claim, now.Add(t.TTL)
		return result{ticket: renewed, changed: true}
	})
	return res.ticket, res.err
}

func (a *adapter) Release(ctx context.Context, c backend.Claim) (bool, error) {
	if err := claimid.Check(c.ID); err != nil {
		return false, err
	}
	res := a.do(ctx, c.Key, func(r *record, now time.Time) result {
		// Even if it finds no claim, this write makes the Put of an Acquire that it overtook fail.
		return result{wasLive: r.queue.Release(c.ID, now), changed: true}
	})
	return res.wasLive, res.err
}

func (a *adapter) Replace(ctx context.Context, k backend.Key, oldID, newID string) error {
	if err := claimid.Check(newID); err != nil {
		return err
	}
	return a.do(ctx, k, func(r *record, now time.Time) result {
		err := r.queue.Replace(oldID, newID, now)
		if err == nil {
			// The claim may come back to an ID, and what was learnt of its expiry then is no longer true.
			r.renewals[newID] = r.renewals[oldID] + 1
		}
		return result{err: err, changed: err == nil}
	}).err
}

func (a *adapter) Check(ctx context.Context) ([]backend.Warning, error) {
	if a.config.Check == nil {
		return nil, nil
	}
	return a.config.Check(ctx)
}

func (a *adapter) Info() backend.Info {
	return backend.Info{
		Store:   a.config.Name,
		Slack:   a.config.AgeError + a.config.Poll,
		Grace:   a.config.AgeError + a.config.Scan + linger + 2*sweepEvery,
		Caveats: slices.Clone(a.config.Caveats),
	}
}

func (a *adapter) Close() error {
	a.tasks.Stop()
	a.mu.Lock()
	names := slices.Collect(maps.Values(a.names))
	a.mu.Unlock()
	for _, n := range names {
		n.lane.Close()
	}
	a.wakeups.WakeAll()
	if a.config.Close == nil {
		return nil
	}
	return a.config.Close()
}
