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

// New returns a backend on store. It leaves the store alone until it is used, and never closes it.
func New(store Store, config Config) backend.Backend { return newAdapter(store, config).backend() }

func newAdapter(store Store, config Config) *adapter {
	config.MaxBytes = cmp.Or(config.MaxBytes, 1_000_000)
	config.MaxClaims = cmp.Or(config.MaxClaims, 500)
	config.PollInterval = cmp.Or(config.PollInterval, 100*time.Millisecond)
	config.ScanInterval = cmp.Or(config.ScanInterval, time.Minute)
	a := &adapter{store: store, config: config, tasks: kit.NewTasks(), names: map[backend.Key]*name{}, namespaces: map[string]bool{}}
	a.tasks.Every(sweepEvery, a.sweep)
	if config.ScanInterval > 0 {
		a.tasks.Every(config.ScanInterval, a.scan)
	}
	return a
}

func (a *adapter) backend() backend.Backend {
	if !a.config.Forgets {
		return a
	}
	q := quarantiner{a}
	q.SetQuarantine(backend.DefaultQuarantine)
	return q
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
	markers *markers // nil without a quarantine

	mu         sync.Mutex
	names      map[backend.Key]*name
	namespaces map[string]bool // those to scan
	firstSweep context.Context // from sweepFirst, or nil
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
	sweeping   bool
	waiters    map[string]bool // by ID, those that are in Wait
	following  bool
	firstID    string    // of the first claim that the waiters have seen
	movedAt    time.Time // when that last changed
	turn       int       // 1 if a waiter of this client is next, 2 if it is behind one other, and so on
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
	if a.firstSweep == nil && a.config.ScanInterval > 0 {
		a.firstSweep = a.sweepFirst(key.Namespace)
	}
	return n, func() {
		a.mu.Lock()
		defer a.mu.Unlock()
		n.users--
		n.sweepAt = time.Now().Add(idleTime)
	}, nil
}

// nameOf needs a.mu.
func (a *adapter) nameOf(key backend.Key) *name {
	if a.names[key] == nil {
		n := &name{key: Key{key, KindQueue}, changed: make(chan struct{}, 1), waiters: map[string]bool{}}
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
		return r.acquire(c, a.config, now)
	})
	if state.CompareAndSwap(pending, withdrawn) {
		return backend.Ticket{}, fmt.Errorf("%w: %w", backend.ErrNoClaim, res.err)
	}
	return res.ticket, res.err
}

func (a *adapter) Renew(ctx context.Context, t backend.Ticket) (backend.Ticket, error) {
	res := a.do(ctx, t.Key, func(r *record, now time.Time) result { return r.renew(t, now) })
	return res.ticket, res.err
}

func (a *adapter) Release(ctx context.Context, c backend.Claim) (bool, error) {
	if err := claimid.Check(c.ID); err != nil {
		return false, err
	}
	res := a.do(ctx, c.Key, func(r *record, now time.Time) result { return r.release(c.ID, now) })
	return res.wasLive, res.err
}

func (a *adapter) Replace(ctx context.Context, k backend.Key, oldID, newID string) error {
	if err := claimid.Check(newID); err != nil {
		return err
	}
	return a.do(ctx, k, func(r *record, now time.Time) result { return r.replace(oldID, newID, now) }).err
}

func (a *adapter) Check(ctx context.Context) ([]backend.Warning, error) {
	return check(ctx, a.store)
}

func check(ctx context.Context, store Store) ([]backend.Warning, error) {
	if checker, ok := store.(Checker); ok {
		return checker.Check(ctx)
	}
	return nil, nil
}

func (a *adapter) Info() backend.Info {
	info := backend.Info{
		Store:     a.config.Name,
		Slack:     a.config.MaxAgeLag + a.config.PollInterval,
		Grace:     a.config.MaxAgeLag + max(a.config.ScanInterval, 0) + idleTime + 2*sweepEvery,
		MaxClaims: a.config.MaxClaims,
		Caveats:   slices.Clone(a.config.Caveats),
	}
	if a.markers != nil {
		info.Quarantine = a.markers.length
	}
	return info
}

func (a *adapter) Close() error {
	a.mu.Lock()
	firstSweep := a.firstSweep
	a.mu.Unlock()
	if firstSweep != nil {
		<-firstSweep.Done()
	}
	a.tasks.Stop()
	a.mu.Lock()
	names := slices.Collect(maps.Values(a.names))
	a.mu.Unlock()
	for _, n := range names {
		n.lane.Close()
	}
	a.markers.close()
	a.wakeups.WakeAll()
	if p, ok := a.store.(*pool); ok {
		p.conns.Close()
	}
	return nil
}
