package anylock

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/internal/claimid"
)

// Migrate returns a client that holds each lock in both stores, for moving a
// running fleet from one to the other. It excludes clients of either store, and
// its tokens are in order with theirs. It is what the URL "OLD -> NEW" opens.
//
// In the background it copies to each store the marks and minimum holds that only the
// other has. Once a client of to alone has asked for a lock, it makes from refuse the
// clients that are left there.
//
// to must be another store or namespace, with a higher epoch. The new client has
// the settings of both, those of to last, and closing it closes both.
func Migrate(from, to *Client) (*Client, error) {
	if from == nil || to == nil {
		return nil, fmt.Errorf("anylock: %w move: a client is nil", ErrInvalid)
	}
	d := &dualStore{clients: [2]*Client{from, to}}
	d.from, _ = from.store.(*singleStore)
	d.to, _ = to.store.(*singleStore)
	switch {
	case d.from == nil || d.to == nil:
		return nil, fmt.Errorf("anylock: %w move: finish one before starting the next", ErrInvalid)
	case from.info.Store == to.info.Store && d.from.namespace == d.to.namespace:
		return nil, fmt.Errorf("anylock: %w", errSameStore)
	case d.to.epoch <= d.from.epoch:
		return nil, fmt.Errorf("anylock: %w move: the new store's epoch %d must be above the old one's; add epoch=%d to its URL",
			ErrInvalid, d.to.epoch, d.from.epoch+1)
	}
	cfg := to.config
	cfg.defaults = slices.Concat(from.config.defaults, cfg.defaults)
	cfg.traces = slices.Concat(from.config.traces, cfg.traces)
	cfg.logger = cmp.Or(cfg.logger, from.config.logger)
	c := newClient(d, cfg)
	d.ttl, d.log = c.defaults.ttl, c.log
	d.carrying.Go(func() { d.keepCarrying(c.background) })
	return c, nil
}

var errSameStore = fmt.Errorf("%w move: both sides are the same store and namespace", ErrInvalid)

// dualStore is the two stores of a move. It never raises an epoch mark.
type dualStore struct {
	from, to *singleStore
	clients  [2]*Client
	ttl      time.Duration // the client's default
	log      *slog.Logger

	carrying sync.WaitGroup
	moved    atomic.Int64 // what the old store's mark of movedName is known to have reached
}

// epochMarks are the epoch marks of the old and the new store.
type epochMarks struct{ from, to int64 }

// tokenSource returns the epoch of a token and whether its number is the new store's.
//
// The marks must be read while holding the name in both stores. A client of one
// store raises its mark before it is granted anything, so the read sees the epoch
// of every earlier holder. oldEpoch, from the old store's URL, stands in for a
// mark that the store has lost.
func (m epochMarks) tokenSource(oldEpoch int64) (epoch int64, fromNew bool) {
	old := max(m.from, oldEpoch)
	return max(old, m.to), m.to > old
}

func (d *dualStore) readEpochMarks(ctx context.Context) (m epochMarks, err error) {
	var moved int64
	m.from, m.to, err = both(d.from, d.to, func(s *singleStore) (epoch int64, err error) {
		if s == d.to {
			return s.epochMark(ctx)
		}
		epoch, moved, err = s.namespaceMarks(ctx, 0)
		return epoch, err
	})
	m.to = max(m.to, moved) // in case the new store has forgotten
	return m, err
}

// checkEpochs reads the epoch marks. If they show a client of the new store alone, which
// does not exclude those of the old one alone, it has the old store refuse them.
func (d *dualStore) checkEpochs(ctx context.Context) (epochMarks, error) {
	marks, err := d.readEpochMarks(ctx)
	_, fromNew := marks.tokenSource(d.from.epoch)
	if err != nil || !fromNew || d.moved.Load() >= marks.to {
		return marks, err
	}
	if _, err := d.from.mark(ctx, movedName, marks.to); err != nil {
		return marks, err
	}
	d.moved.Store(marks.to)
	return marks, nil
}

func (d *dualStore) ping(ctx context.Context) error {
	_, err := d.readEpochMarks(ctx)
	return err
}

// mark also copies the higher mark to the other store, so that a tick which this
// client skips stays skipped in the next stage.
func (d *dualStore) mark(ctx context.Context, name string, n int64) (int64, error) {
	raise := func(n int64) (int64, int64, error) {
		return both(d.from, d.to, func(s *singleStore) (int64, error) { return s.mark(ctx, name, n) })
	}
	a, b, err := raise(n)
	if err == nil && a != b {
		a, b, err = raise(max(a, b))
	}
	return max(a, b), err
}

func (d *dualStore) marks(ctx context.Context, prefix string, yield func(backend.Mark) bool) error {
	old, merged, err := d.bothMarks(ctx, prefix)
	if err != nil {
		return err
	}
	for name, value := range old {
		merged[name] = max(merged[name], value)
	}
	for name, value := range merged {
		if !yield(backend.Mark{Name: name, Value: value}) {
			break
		}
	}
	return nil
}

// bothMarks returns each store's marks by name.
func (d *dualStore) bothMarks(ctx context.Context, prefix string) (from, to map[string]int64, err error) {
	return both(d.from, d.to, func(s *singleStore) (map[string]int64, error) {
		marks := map[string]int64{}
		return marks, s.marks(ctx, prefix, func(m backend.Mark) bool {
			marks[m.Name] = m.Value
			return true
		})
	})
}

func (d *dualStore) unmark(ctx context.Context, name string) error {
	return cmp.Or(d.from.unmark(ctx, name), d.to.unmark(ctx, name))
}

func (d *dualStore) remove(ctx context.Context, name, id string) (bool, error) {
	wasLive, err := d.everywhere(id, func(s *singleStore, id string) (bool, error) { return s.remove(ctx, name, id) })
	if err == nil {
		_, err = d.removeCopiesAhead(ctx, name, id)
	}
	return wasLive, err
}

func (d *dualStore) revoke(ctx context.Context, name, id string) (bool, error) {
	return d.everywhere(id, func(s *singleStore, id string) (bool, error) { return s.revoke(ctx, name, id) })
}

// everywhere calls f for id and its twin in both stores, since a listing of either may
// have shown id. It reports whether any call did.
func (d *dualStore) everywhere(id string, f func(s *singleStore, id string) (bool, error)) (bool, error) {
	a, b, err := both(d.from, d.to, func(s *singleStore) (bool, error) {
		given, twin, err := both(id, claimid.Twin(id), func(id string) (bool, error) { return f(s, id) })
		return given || twin, err
	})
	return a || b, err
}

// list merges the two queues of each name. A claim reaches the new store only
// when it holds in the old, so the new store's entries come first.
func (d *dualStore) list(ctx context.Context, name string, prefix bool, yield func(Entry) bool) error {
	old, entries, err := both(d.from, d.to, func(s *singleStore) ([]Entry, error) { return listAll(ctx, s, name, prefix) })
	var marks epochMarks
	if err == nil {
		marks, err = d.readEpochMarks(ctx)
	}
	if backend.IgnoreQuarantine(err) != nil {
		return err
	}
	epoch, fromNew := marks.tokenSource(d.from.epoch)
	isCopy := func(e Entry) bool { return claimid.IsCopy(e.ID) }
	old, entries = slices.DeleteFunc(old, isCopy), slices.DeleteFunc(entries, isCopy)
	inNew := map[string]int{}
	for i, e := range entries {
		inNew[claimid.Twin(e.ID)] = i
	}
	for _, e := range old {
		i, ok := inNew[e.ID]
		if !ok || e.Foreign {
			entries = append(entries, e)
			continue
		}
		entries[i].ID, entries[i].Since = e.ID, e.Since
		if entries[i].Held && !fromNew {
			entries[i].Token = newToken(epoch, e.Token.number())
		}
	}
	slices.SortStableFunc(entries, func(a, b Entry) int { return strings.Compare(a.Name, b.Name) })
	slices.Values(entries)(yield)
	return nil
}

func (d *dualStore) check(ctx context.Context, o options) ([]Warning, error) {
	name := probeName()
	err := d.from.probe(ctx, name, o, func() error { return d.to.probe(ctx, name, o, nil) })
	if errors.Is(err, ErrBusy) {
		return nil, errSameStore // under two spellings of its address
	}
	var all []Warning
	for _, s := range []*singleStore{d.from, d.to} {
		var warnings []Warning
		warnings, err = s.warnings(ctx, err)
		for _, w := range warnings {
			all = append(all, Warning{Problem: s.info().Store + ": " + w.Problem, Fix: w.Fix})
		}
	}
	if err != nil {
		return nil, err
	}
	if !d.listsMarks() {
		all = append(all, Warning{
			Problem: "an adapter cannot list marks, so a job's mark is carried over only at its next tick",
			Fix:     "keep OLD -> NEW until every scheduled job has had a tick",
		})
	}
	marks, err := d.readEpochMarks(ctx)
	return append(all, d.stage(marks)), err
}

// stage says how far the move has come, as far as the marks can tell.
func (d *dualStore) stage(m epochMarks) Warning {
	epoch, fromNew := m.tokenSource(d.from.epoch)
	switch {
	case epoch > d.to.epoch || epoch == d.to.epoch && !fromNew:
		return Warning{
			Problem: fmt.Sprintf("the move was rolled back or overtaken: tokens have epoch %d, so those of NEW?epoch=%d alone would fall", epoch, d.to.epoch),
			Fix:     fmt.Sprintf("before going on, deploy OLD -> NEW with epoch=%d on NEW", epoch+1),
		}
	case fromNew:
		return Warning{
			Note:    true,
			Problem: "the move is in stage 3 of 3: a client of NEW alone has asked for a lock, so tokens come from NEW, and OLD refuses clients of it alone",
			Fix:     fmt.Sprintf("finish deploying NEW?epoch=%d; to go back, deploy OLD -> NEW everywhere and then OLD?epoch=%d", d.to.epoch, d.to.epoch+1),
		}
	default:
		return Warning{
			Note:    true,
			Problem: "the move is in stage 2 of 3: no client of NEW alone has asked for a lock, so tokens come from OLD",
			Fix: fmt.Sprintf("when every client runs OLD -> NEW, run this check again and deploy NEW?epoch=%d; to go back, deploy OLD?epoch=%d",
				d.to.epoch, epoch),
		}
	}
}

func (d *dualStore) info() backend.Info {
	from, to := d.from.info(), d.to.info()
	return backend.Info{
		Store:  from.Store + " -> " + to.Store,
		MaxTTL: min(cmp.Or(from.MaxTTL, maxTTL), cmp.Or(to.MaxTTL, maxTTL)),
	}
}

func (d *dualStore) close() error {
	d.carrying.Wait()
	if err := d.carry(context.Background(), carryAtClose, everyClaim); err != nil {
		d.log.Warn("marks and minimum holds were not carried over", "error", err)
	}
	return errors.Join(d.clients[0].Close(), d.clients[1].Close())
}
