package anylock

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/internal/claimid"
	"github.com/anylock/anylock/internal/move"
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
	p := &pair{clients: [2]*Client{from, to}}
	p.from, _ = from.store.(*single)
	p.to, _ = to.store.(*single)
	switch {
	case p.from == nil || p.to == nil:
		return nil, fmt.Errorf("anylock: %w move: finish one before starting the next", ErrInvalid)
	case from.info.Store == to.info.Store && p.from.namespace == p.to.namespace:
		return nil, fmt.Errorf("anylock: %w", errSameStore)
	case p.to.epoch <= p.from.epoch:
		return nil, fmt.Errorf("anylock: %w move: the new store's epoch %d must be above the old one's; add epoch=%d to its URL",
			ErrInvalid, p.to.epoch, p.from.epoch+1)
	}
	cfg := to.config
	cfg.defaults = slices.Concat(from.config.defaults, cfg.defaults)
	cfg.traces = slices.Concat(from.config.traces, cfg.traces)
	cfg.logger = cmp.Or(cfg.logger, from.config.logger)
	c := newClient(p, cfg)
	p.ttl, p.log = c.defaults.ttl, c.log
	p.carrying.Go(func() { p.keepCarrying(c.background) })
	return c, nil
}

var errSameStore = fmt.Errorf("%w move: both sides are the same store and namespace", ErrInvalid)

// pair is the two stores of a move. It never raises an epoch mark.
type pair struct {
	from, to *single
	clients  [2]*Client
	ttl      time.Duration // the client's default
	log      *slog.Logger

	carrying sync.WaitGroup
	moved    atomic.Int64 // what the old store's mark of movedName is known to have reached
}

// both runs f on the two stores at once, so that one that hangs does not keep a
// request from the other. Of two errors it returns the weightier.
func both[S, T any](from, to S, f func(S) (T, error)) (a, b T, err error) {
	failed := make(chan error)
	go func() {
		var err error
		b, err = f(to)
		failed <- err
	}()
	a, err = f(from)
	if other := <-failed; weight(other) > weight(err) {
		err = other
	}
	return a, b, err
}

// weight ranks errors by how much a caller needs to hear of them.
func weight(err error) int {
	switch {
	case err == nil:
		return 0
	case isQuarantine(err): // some callers can go on despite it
		return 1
	case errors.Is(classify(err), ErrUnavailable):
		return 2
	case errors.Is(err, ErrLost):
		return 4
	default:
		return 3
	}
}

func (p *pair) epochMarks(ctx context.Context) (m move.Marks, err error) {
	var moved int64
	m.Old, m.New, err = both(p.from, p.to, func(s *single) (epoch int64, err error) {
		if s == p.to {
			return s.epochMark(ctx)
		}
		epoch, moved, err = s.namespaceMarks(ctx, 0)
		return epoch, err
	})
	m.New = max(m.New, moved) // in case the new store has forgotten
	return m, err
}

// lead reads the epoch marks. If the new store leads, its clients do not exclude those
// of the old one alone, so it has the old one refuse them.
func (p *pair) lead(ctx context.Context) (move.Marks, error) {
	marks, err := p.epochMarks(ctx)
	if _, fromNew := marks.Lead(p.from.epoch); err != nil || !fromNew || p.moved.Load() >= marks.New {
		return marks, err
	}
	if _, err := p.from.mark(ctx, movedName, marks.New); err != nil {
		return marks, err
	}
	p.moved.Store(marks.New)
	return marks, nil
}

func (p *pair) ping(ctx context.Context) error {
	_, err := p.epochMarks(ctx)
	return despiteQuarantine(err)
}

// mark also copies the higher mark to the other store, so that a tick which this
// client skips stays skipped in the next stage.
func (p *pair) mark(ctx context.Context, name string, n int64) (int64, error) {
	raise := func(s *single) (int64, error) { return s.mark(ctx, name, n) }
	a, b, err := both(p.from, p.to, raise)
	if n = max(a, b); err == nil && a != b {
		a, b, err = both(p.from, p.to, raise)
	}
	return max(a, b), err
}

func (p *pair) marks(ctx context.Context, prefix string) iter.Seq2[backend.Mark, error] {
	return func(yield func(backend.Mark, error) bool) {
		old, merged, err := p.bothMarks(ctx, prefix)
		if err != nil {
			yield(backend.Mark{}, err)
			return
		}
		for name, value := range old {
			merged[name] = max(merged[name], value)
		}
		for name, value := range merged {
			if !yield(backend.Mark{Name: name, Value: value}, nil) {
				return
			}
		}
	}
}

// bothMarks returns each store's marks by name.
func (p *pair) bothMarks(ctx context.Context, prefix string) (from, to map[string]int64, err error) {
	return both(p.from, p.to, func(s *single) (map[string]int64, error) {
		marks := map[string]int64{}
		for m, err := range s.marks(ctx, prefix) {
			if err != nil {
				return nil, err
			}
			marks[m.Name] = m.Value
		}
		return marks, nil
	})
}

func (p *pair) unmark(ctx context.Context, name string) error {
	return cmp.Or(p.from.unmark(ctx, name), p.to.unmark(ctx, name))
}

func (p *pair) remove(ctx context.Context, name, id string) (bool, error) {
	wasLive, err := p.everywhere(id, func(s *single, id string) (bool, error) { return s.remove(ctx, name, id) })
	if err == nil {
		_, err = p.clearWay(ctx, name, id)
	}
	return wasLive, err
}

func (p *pair) revoke(ctx context.Context, name, id string) (bool, error) {
	return p.everywhere(id, func(s *single, id string) (bool, error) { return s.revoke(ctx, name, id) })
}

// everywhere calls f for id and its twin in both stores, since a listing of either may
// have shown id. It reports whether any call did.
func (p *pair) everywhere(id string, f func(s *single, id string) (bool, error)) (bool, error) {
	a, b, err := both(p.from, p.to, func(s *single) (bool, error) {
		given, twin, err := both(id, claimid.Twin(id), func(id string) (bool, error) { return f(s, id) })
		return given || twin, err
	})
	return a || b, err
}

// list merges the two queues of each name. A claim reaches the new store only
// when it holds in the old, so the new store's entries come first.
func (p *pair) list(ctx context.Context, name string, prefix bool) iter.Seq2[Entry, error] {
	return func(yield func(Entry, error) bool) {
		old, entries, err := both(p.from, p.to, func(s *single) ([]Entry, error) { return collect(s.list(ctx, name, prefix)) })
		var marks move.Marks
		if err == nil {
			marks, err = p.epochMarks(ctx)
		}
		if despiteQuarantine(err) != nil {
			yield(Entry{}, err)
			return
		}
		epoch, fromNew := marks.Lead(p.from.epoch)
		isCopy := func(e Entry) bool { return claimid.IsCopy(e.ID) }
		old, entries = slices.DeleteFunc(old, isCopy), slices.DeleteFunc(entries, isCopy)
		inNew := map[string]int{}
		for i, e := range entries {
			inNew[claimid.Twin(e.ID)] = i
		}
		for _, e := range old {
			if i, ok := inNew[e.ID]; !ok || e.Foreign {
				entries = append(entries, e)
			} else if entries[i].ID, entries[i].Since = e.ID, e.Since; entries[i].Held && !fromNew {
				entries[i].Token = newToken(epoch, e.Token.number())
			}
		}
		slices.SortStableFunc(entries, func(a, b Entry) int { return strings.Compare(a.Name, b.Name) })
		for _, e := range entries {
			if !yield(e, nil) {
				return
			}
		}
	}
}

func (p *pair) check(ctx context.Context, o options) ([]Warning, error) {
	name := probeName()
	err := p.from.probe(ctx, name, o, func() error { return p.to.probe(ctx, name, o, nil) })
	if errors.Is(err, ErrBusy) {
		return nil, errSameStore // under two spellings of its address
	}
	var all []Warning
	for _, s := range []*single{p.from, p.to} {
		var warnings []Warning
		warnings, err = s.warnings(ctx, err)
		for _, w := range warnings {
			all = append(all, Warning{Problem: s.info().Store + ": " + w.Problem, Fix: w.Fix})
		}
	}
	if err != nil {
		return nil, err
	}
	if !p.listsMarks() {
		all = append(all, Warning{
			Problem: "an adapter cannot list marks, so a job's mark is carried over only at its next tick",
			Fix:     "keep OLD -> NEW until every scheduled job has had a tick",
		})
	}
	marks, err := p.epochMarks(ctx)
	return append(all, p.stage(marks)), err
}

// stage says how far the move has come, as far as the marks can tell.
func (p *pair) stage(m move.Marks) Warning {
	epoch, fromNew := m.Lead(p.from.epoch)
	switch {
	case epoch > p.to.epoch || epoch == p.to.epoch && !fromNew:
		return Warning{
			Problem: fmt.Sprintf("the move was rolled back or overtaken: tokens have epoch %d, so those of NEW?epoch=%d alone would fall", epoch, p.to.epoch),
			Fix:     fmt.Sprintf("before going on, deploy OLD -> NEW with epoch=%d on NEW", epoch+1),
		}
	case fromNew:
		return Warning{
			Note:    true,
			Problem: "the move is in stage 3 of 3: a client of NEW alone has asked for a lock, so tokens come from NEW, and OLD refuses clients of it alone",
			Fix:     fmt.Sprintf("finish deploying NEW?epoch=%d; to go back, deploy OLD -> NEW everywhere and then OLD?epoch=%d", p.to.epoch, p.to.epoch+1),
		}
	default:
		return Warning{
			Note:    true,
			Problem: "the move is in stage 2 of 3: no client of NEW alone has asked for a lock, so tokens come from OLD",
			Fix: fmt.Sprintf("when every client runs OLD -> NEW, run this check again and deploy NEW?epoch=%d; to go back, deploy OLD?epoch=%d",
				p.to.epoch, epoch),
		}
	}
}

func (p *pair) info() backend.Info {
	from, to := p.from.info(), p.to.info()
	return backend.Info{
		Store:  from.Store + " -> " + to.Store,
		MaxTTL: min(cmp.Or(from.MaxTTL, maxTTL), cmp.Or(to.MaxTTL, maxTTL)),
	}
}

func (p *pair) close() error {
	p.carrying.Wait()
	if err := p.carry(context.Background(), carryAtClose, 0); err != nil {
		p.log.Warn("marks and minimum holds were not carried over", "error", err)
	}
	return errors.Join(p.clients[0].Close(), p.clients[1].Close())
}
