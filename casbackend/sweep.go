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
	// maxScanned is the most records of other clients that one scan of a namespace takes up.
	// Each costs a read, and most belong to clients that are alive.
	maxScanned = 256
)

// sweep looks at the names whose time has come.
func (a *adapter) sweep(ctx context.Context) {
	var due []*name
	now := time.Now()
	a.mu.Lock()
	for _, n := range a.names {
		if n.idle() && !now.Before(n.sweepAt) {
			due = append(due, n)
		}
	}
	a.mu.Unlock()

	_ = kit.Each(len(due), func(i int) error {
		n := due[i]
		again := a.sweepName(ctx, n)
		a.mu.Lock()
		forget := again.IsZero() && n.idle() && !now.Before(n.sweepAt)
		n.sweepAt = later(n.sweepAt, again)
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

	r, err := a.refresh(ctx, n)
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
		listing, cancel := context.WithTimeout(ctx, max(a.config.Scan, batchTimeout))
		keys, err := a.keys(listing, Key{backend.Key{Namespace: namespace}, Queue})
		cancel()
		a.mu.Lock()
		if len(keys) > 0 || err != nil && !backend.IsPermanent(err) {
			a.namespaces[namespace] = true
		}
		keys = slices.DeleteFunc(keys, func(k Key) bool { return a.names[k.Key] != nil })
		rand.Shuffle(len(keys), func(i, j int) { keys[i], keys[j] = keys[j], keys[i] })
		for _, key := range keys[:min(len(keys), maxScanned)] {
			a.nameOf(key.Key)
		}
		a.mu.Unlock()
	}
}
