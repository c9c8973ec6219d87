package anylock

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"slices"
	"strings"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/internal/move"
)

// Migrate returns a client that holds each lock in both stores, for moving a
// running fleet from one to the other. It excludes clients of either store, and
// its tokens are in order with theirs. It is what the URL "OLD -> NEW" opens.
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
	return newClient(p, cfg), nil
}

var errSameStore = fmt.Errorf("%w move: both sides are the same store and namespace", ErrInvalid)

// pair is the two stores of a move. It never raises an epoch mark.
type pair struct {
	from, to *single
	clients  [2]*Client
}

// both runs f on the two stores at once, so that one that hangs does not keep a
// request from the other. Of two errors it returns a loss, or else a definite one.
func both[S, T any](from, to S, f func(S) (T, error)) (a, b T, err error) {
	failed := make(chan error)
	go func() {
		var err error
		b, err = f(to)
		failed <- err
	}()
	a, err = f(from)
	other := <-failed
	if definite := other != nil && !errors.Is(classify(other), ErrUnavailable); err == nil || definite && !errors.Is(err, ErrLost) {
		err = other
	}
	return a, b, err
}

func (p *pair) epochMarks(ctx context.Context) (m move.Marks, err error) {
	m.Old, m.New, err = both(p.from, p.to, func(s *single) (int64, error) { return s.epochMark(ctx) })
	return m, err
}

func (p *pair) ping(ctx context.Context) error {
	_, err := p.epochMarks(ctx)
	return err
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

func (p *pair) unmark(ctx context.Context, name string) error {
	return cmp.Or(p.from.unmark(ctx, name), p.to.unmark(ctx, name))
}

// remove takes the ID that a listing of either store showed.
func (p *pair) remove(ctx context.Context, name, id string) (bool, error) {
	a, b, err := both(p.from, p.to, func(s *single) (bool, error) {
		given, twin, err := both(id, twinID(id), func(id string) (bool, error) { return s.remove(ctx, name, id) })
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
		if err != nil {
			yield(Entry{}, err)
			return
		}
		epoch, fromNew := marks.Lead(p.from.epoch)
		inNew := map[string]int{}
		for i, e := range entries {
			inNew[twinID(e.ID)] = i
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
			Problem: "the move is in stage 3 of 3: a client of NEW alone has asked for a lock, so tokens come from NEW, and no client of OLD alone may be running",
			Fix:     fmt.Sprintf("finish deploying NEW?epoch=%d; to go back, deploy OLD -> NEW everywhere and then OLD?epoch=%d", p.to.epoch, p.to.epoch+1),
		}
	default:
		return Warning{
			Note:    true,
			Problem: "the move is in stage 2 of 3: no client of NEW alone has asked for a lock, so tokens come from OLD",
			Fix: fmt.Sprintf("when every client runs OLD -> NEW and every scheduled job has had a tick, deploy NEW?epoch=%d; to go back, deploy OLD?epoch=%d",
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

func (p *pair) close() error { return errors.Join(p.clients[0].Close(), p.clients[1].Close()) }
