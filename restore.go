package anylock

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/anylock/anylock/backend"
)

// maxKnownMarks bounds the marks that one client remembers.
const maxKnownMarks = 100_000

// restorer puts back what a store has forgotten and no renewal would reclaim: marks,
// minimum holds whose leases have ended, and detached claims. While it knows of any, it asks the store
// three times per quarantine whether there has been a loss.
//
// A nil restorer, which a store without a quarantine has, does nothing.
type restorer struct {
	store  *singleStore
	losses backend.Quarantiner

	ctx      context.Context
	stop     context.CancelFunc
	watching sync.WaitGroup

	mu     sync.Mutex
	marks  map[string]knownMark // by name
	holds  map[string]knownHold // by ID
	active bool                 // watch is running
}

// knownMark and knownHold were in the store at some time after seen.
type knownMark struct {
	value int64
	seen  time.Time
}

type knownHold struct {
	ticket    backend.Ticket
	end, seen time.Time
	// detached is set for a claim that any client may resume, and then release.
	detached bool
}

func newRestorer(s *singleStore) *restorer {
	losses, ok := s.backend.(backend.Quarantiner)
	if !ok || s.quarantine == 0 {
		return nil
	}
	r := &restorer{store: s, losses: losses, marks: map[string]knownMark{}, holds: map[string]knownHold{}}
	r.ctx, r.stop = context.WithCancel(context.Background())
	return r
}

func (r *restorer) close() {
	if r == nil {
		return
	}
	r.mu.Lock()
	r.stop()
	r.mu.Unlock()
	r.watching.Wait()
}

// mark is backend.Mark, and remembers the result. If that is below what it knew and
// the store has had a loss since, it puts the mark back first.
func (r *restorer) mark(ctx context.Context, name string, n int64) (int64, error) {
	r.mu.Lock()
	known := r.marks[name]
	r.mu.Unlock()

	value, err := r.raise(ctx, name, n)
	if backend.IgnoreQuarantine(err) != nil || value >= known.value {
		return value, err
	}
	loss, lossErr := r.losses.LastLoss(ctx, r.store.namespace)
	switch {
	case lossErr != nil:
		return 0, lossErr
	case r.mayHaveLost(known.seen, loss):
		return r.raise(ctx, name, known.value)
	}

	// Another client has removed it on purpose.
	r.mu.Lock()
	if r.marks[name] == known {
		delete(r.marks, name)
		r.learnMark(name, knownMark{value, known.seen})
	}
	r.mu.Unlock()
	return value, err
}

func (r *restorer) raise(ctx context.Context, name string, n int64) (int64, error) {
	sent := time.Now()
	value, err := r.store.backend.Mark(ctx, r.store.key(name), n)
	if backend.IgnoreQuarantine(err) == nil {
		r.mu.Lock()
		r.learnMark(name, knownMark{value, sent})
		r.mu.Unlock()
	}
	return value, err
}

// learnMark needs r.mu.
func (r *restorer) learnMark(name string, m knownMark) {
	if m.value == 0 || m.value < r.marks[name].value || isWild(m.value) {
		return
	}
	r.marks[name] = m
	for other := range r.marks {
		if len(r.marks) <= maxKnownMarks {
			break
		}
		if other != name && isJob(other) {
			delete(r.marks, other)
		}
	}
	r.start()
}

func (r *restorer) dropMark(name string) {
	if r == nil {
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.marks, name)
}

func (r *restorer) learnHold(h knownHold) {
	if r == nil {
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.holds[h.ticket.ID] = h
	r.start()
}

func (r *restorer) dropHold(id string) {
	if r == nil {
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.holds, id)
}

// start needs r.mu.
func (r *restorer) start() {
	if !r.active && r.ctx.Err() == nil {
		r.active = true
		r.watching.Go(r.watch)
	}
}

func (r *restorer) watch() {
	pause := r.store.quarantine / 3
	for sleep(r.ctx, pause) && r.stayActive() {
		pause = r.store.quarantine / 3
		if r.restore() != nil {
			pause = min(r.store.quarantine/10, time.Second)
		}
	}
}

// stayActive drops the holds that are over, and reports whether anything is left.
func (r *restorer) stayActive() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	now := time.Now()
	maps.DeleteFunc(r.holds, func(_ string, h knownHold) bool { return !now.Before(h.end) })
	r.active = len(r.marks)+len(r.holds) > 0
	return r.active
}

// mayHaveLost reports whether a loss can have taken what the store had at seen. A primary
// that has been replaced may go on answering while its successor is in quarantine.
func (r *restorer) mayHaveLost(seen, loss time.Time) bool {
	return seen.Before(loss.Add(r.store.quarantine))
}

// restore puts back all that the store's last loss may have taken.
func (r *restorer) restore() error {
	r.mu.Lock()
	holds := slices.Collect(maps.Values(r.holds))
	r.mu.Unlock()
	// This comes first, so that a loss which hides a claim from it shows below.
	holds, listErr := r.withoutListed(holds)

	var loss time.Time
	// If a part of the store fails, the rest may still have told of a loss.
	askErr := r.try(func(ctx context.Context) (err error) {
		loss, err = r.losses.LastLoss(ctx, r.store.namespace)
		return err
	})

	var requests []func(context.Context) error
	r.mu.Lock()
	for name, m := range r.marks {
		if r.mayHaveLost(m.seen, loss) {
			requests = append(requests, func(ctx context.Context) error {
				_, err := r.raise(ctx, name, m.value)
				return backend.IgnoreQuarantine(err)
			})
		}
	}
	r.mu.Unlock()
	for _, h := range holds {
		if r.mayHaveLost(h.seen, loss) {
			requests = append(requests, func(ctx context.Context) error { return r.reclaim(ctx, h) })
		} else if h.detached && askErr == nil {
			r.dropHold(h.ticket.ID) // it has been released
		}
	}
	errs := inParallel(len(requests), maxParallel, func(i int) error { return r.try(requests[i]) })
	return errors.Join(listErr, askErr, cmp.Or(errs...))
}

// withoutListed looks up the holds that are detached claims, and leaves out all but
// those that are missing. It forgets one that has been resumed or revoked.
func (r *restorer) withoutListed(holds []knownHold) ([]knownHold, error) {
	leaveOut := make([]bool, len(holds))
	errs := inParallel(len(holds), maxParallel, func(i int) error {
		h := holds[i]
		if !h.detached {
			return nil
		}
		leaveOut[i], h.seen = true, time.Now()
		return r.try(func(ctx context.Context) error {
			entries, err := listAll(ctx, r.store, h.ticket.Name, false)
			e, listed := findOrigin(entries, h.ticket.ID)
			switch {
			case !listed:
				leaveOut[i] = err != nil
			case e.ID == h.ticket.ID:
				h.end = later(h.end, e.Expires) // any client may have renewed it
				r.learnHold(h)
			default:
				r.dropHold(h.ticket.ID)
			}
			return err
		})
	})
	var rest []knownHold
	for i, h := range holds {
		if !leaveOut[i] {
			rest = append(rest, h)
		}
	}
	return rest, cmp.Or(errs...)
}

func (r *restorer) try(request func(context.Context) error) error {
	return withTimeout(r.ctx, min(requestTimeout, max(r.store.quarantine/5, minTimeout)), request)
}

func (r *restorer) reclaim(ctx context.Context, h knownHold) error {
	h.seen = time.Now()
	h.ticket.TTL = wholeMilliseconds(time.Until(h.end))
	if h.ticket.TTL <= 0 {
		return nil
	}
	_, err := r.store.backend.Renew(ctx, h.ticket)
	if errors.Is(err, ErrLost) {
		h.end = time.Time{}
	} else if err != nil {
		return err
	}
	r.learnHold(h)
	return nil
}
