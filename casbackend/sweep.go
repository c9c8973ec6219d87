package casbackend

import (
	"context"
	"maps"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/backend/kit"
)

const (
	sweepEvery = 500 * time.Millisecond
	// idleTime is how long after its last use a name is swept. It is above the time between a
	// holder's renewals with the default TTL, so that a held name costs no read.
	idleTime = linger + time.Second
	// maxScanned is the most records of other clients that one scan of a namespace takes up.
	// Each costs a read, and most belong to clients that are alive.
	maxScanned = 256
	// firstScanned is the same for sweepFirst, which Close gives firstSweepTime from its start.
	firstScanned   = 8
	firstSweepTime = time.Second
)

// sweep looks at the names whose time has come.
func (a *adapter) sweep(ctx context.Context) {
	var due []*name
	now := time.Now()
	a.mu.Lock()
	for _, n := range a.names {
		if n.idle() && !n.sweeping && !now.Before(n.sweepAt) {
			n.sweeping = true
			due = append(due, n)
		}
	}
	a.mu.Unlock()

	_ = kit.Each(len(due), func(i int) error {
		n := due[i]
		again := a.sweepName(ctx, n)
		a.mu.Lock()
		forget := again.IsZero() && n.idle() && !now.Before(n.sweepAt)
		n.sweepAt, n.sweeping = later(n.sweepAt, again), false
		if forget {
			delete(a.names, n.key.Key)
		}
		a.mu.Unlock()
		if forget {
			n.lane.Close()
		}
		return nil
	})
}

func (n *name) idle() bool { return n.users == 0 && !n.following }

// sweepName deletes the record of n if it has served its purpose. It returns when to look
// again, or zero if there is no need.
func (a *adapter) sweepName(ctx context.Context, n *name) (again time.Time) {
	ctx, cancel := context.WithTimeout(ctx, batchTimeout)
	defer cancel()
	a.mu.Lock()
	before := n.known
	a.mu.Unlock()

	var r *record
	m, err := a.markers.recent(ctx)
	if err == nil {
		r, err = a.refresh(ctx, n, m)
	}
	switch {
	case backend.IsPermanent(err):
		return time.Time{}
	case err != nil:
		return time.Now().Add(linger)
	case r.version == "":
		return time.Time{}
	}
	if over := later(r.lastExpiry(), r.written.Add(linger)); time.Now().Before(over) {
		if before != nil && before.version != r.version {
			return time.Time{} // another client is at work on it, and will sweep it
		}
		return over
	}
	if !r.tokensOutlast() {
		return time.Now().Add(linger)
	}
	if err := a.store.Delete(ctx, n.key, r.version); err != nil && !backend.IsPermanent(err) {
		return time.Now().Add(linger)
	}
	return time.Time{}
}

// scan has sweep look at other clients' records, since those clients may be dead.
func (a *adapter) scan(ctx context.Context) {
	a.mu.Lock()
	namespaces := slices.Collect(maps.Keys(a.namespaces))
	clear(a.namespaces)
	a.mu.Unlock()

	for _, namespace := range namespaces {
		a.scanNamespace(ctx, namespace, maxScanned)
	}
}

func (a *adapter) scanNamespace(ctx context.Context, namespace string, most int) {
	ctx, cancel := context.WithTimeout(ctx, max(a.config.ScanInterval, batchTimeout))
	defer cancel()
	keys, err := allKeys(ctx, a.store, Key{backend.Key{Namespace: namespace}, KindQueue})
	a.mu.Lock()
	defer a.mu.Unlock()
	if len(keys) > 0 || err != nil && !backend.IsPermanent(err) {
		a.namespaces[namespace] = true
	}
	keys = slices.DeleteFunc(keys, func(k Key) bool { return a.names[k.Key] != nil })
	rand.Shuffle(len(keys), func(i, j int) { keys[i], keys[j] = keys[j], keys[i] })
	for _, key := range keys[:min(len(keys), most)] {
		a.nameOf(key.Key)
	}
}

// sweepFirst clears a few records away at the client's first use. A process that takes one lock
// and exits must leave its record, so each clears up after those before it. The context
// that it returns ends when Close need wait no longer.
func (a *adapter) sweepFirst(namespace string) context.Context {
	awaited, done := context.WithTimeout(a.tasks.Context(), firstSweepTime)
	a.tasks.Go(func() {
		defer done()
		a.scanNamespace(a.tasks.Context(), namespace, firstScanned)
		a.sweep(a.tasks.Context())
	})
	return awaited
}
