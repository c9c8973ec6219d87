package anylock

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"sync/atomic"
	"time"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/internal/claimid"
)

// store is where a client's claims go: one namespace of one backend, or two
// during a move. It deals in whole tokens.
type store interface {
	place(c backend.Claim) place
	list(ctx context.Context, name string, prefix bool) iter.Seq2[Entry, error]
	remove(ctx context.Context, name, id string) (wasLive bool, err error)
	// revoke gives the claim id its revoked ID, and reports whether there was one.
	revoke(ctx context.Context, name, id string) (replaced bool, err error)
	// mark returns a result with a quarantine's error too.
	mark(ctx context.Context, name string, n int64) (int64, error)
	marks(ctx context.Context, prefix string) iter.Seq2[backend.Mark, error]
	unmark(ctx context.Context, name string) error
	ping(ctx context.Context) error
	check(ctx context.Context, o options) ([]Warning, error)
	info() backend.Info
	close() error
}

// place is one claim's place in a store. Its methods are those of
// [backend.Backend], and are called one at a time.
type place interface {
	acquire(ctx context.Context) (standing, error)
	// wait returns the last standing, held if the store has announced that.
	wait(ctx context.Context) standing
	renew(ctx context.Context, ttl time.Duration) (standing, error)
	release(ctx context.Context) (wasLive bool, err error)
	// keepUntil has a claim that is renewed no more put back, should the store forget
	// it before end.
	keepUntil(end time.Time)
	// vacant reports that the store cannot have the claim, so needs no release.
	vacant() bool
}

// standing is what a ticket tells the core.
type standing struct {
	held  bool
	token Token
	until time.Time
}

// single is one namespace of one backend.
type single struct {
	backend    backend.Backend
	namespace  string
	epoch      int64
	quarantine time.Duration // zero for none
	restorer   *restorer

	asking    chan struct{}             // held by the one call that checks the epoch
	announced atomic.Pointer[time.Time] // when the epoch was last found good
}

func newSingle(b backend.Backend, cfg config) *single {
	if q, ok := b.(backend.Quarantiner); ok && cfg.quarantine != nil {
		q.SetQuarantine(*cfg.quarantine)
	}
	s := &single{
		backend: b, namespace: cfg.namespace, epoch: int64(cfg.epoch), quarantine: b.Info().Quarantine,
		asking: make(chan struct{}, 1),
	}
	s.restorer = newRestorer(s)
	return s
}

func (s *single) key(name string) backend.Key {
	return backend.Key{Namespace: s.namespace, Name: name}
}

func (s *single) mark(ctx context.Context, name string, n int64) (int64, error) {
	if s.restorer != nil {
		return s.restorer.mark(ctx, name, n)
	}
	return s.backend.Mark(ctx, s.key(name), n)
}

func (s *single) marks(ctx context.Context, prefix string) iter.Seq2[backend.Mark, error] {
	return func(yield func(backend.Mark, error) bool) {
		lister, ok := s.backend.(backend.MarkLister)
		if !ok {
			yield(backend.Mark{}, fmt.Errorf("%w call: the store's adapter cannot list marks", ErrInvalid))
			return
		}
		for m, err := range lister.Marks(ctx, s.key(prefix)) {
			if (err != nil || isJob(m.Name)) && !yield(m, err) {
				return
			}
		}
	}
}

func (s *single) unmark(ctx context.Context, name string) error {
	s.restorer.dropMark(name)
	return s.backend.Unmark(ctx, s.key(name))
}

func (s *single) remove(ctx context.Context, name, id string) (bool, error) {
	return s.backend.Release(ctx, backend.Claim{Key: s.key(name), ID: id})
}

func (s *single) revoke(ctx context.Context, name, id string) (bool, error) {
	replacer, ok := s.backend.(backend.Replacer)
	if !ok {
		return false, fmt.Errorf("%w call: the store's adapter cannot revoke a claim, only release it by force", ErrInvalid)
	}
	if claimid.IsRevoked(id) {
		return false, nil
	}
	err := replacer.Replace(ctx, s.key(name), id, claimid.Revoked(id))
	if errors.Is(err, ErrLost) {
		return false, nil
	}
	return err == nil, err
}

func (s *single) ping(ctx context.Context) error {
	_, err := s.epochMark(ctx)
	return despiteQuarantine(err)
}

func (s *single) list(ctx context.Context, name string, prefix bool) iter.Seq2[Entry, error] {
	return func(yield func(Entry, error) bool) {
		epoch, err := s.epochMark(ctx)
		if despiteQuarantine(err) != nil {
			yield(Entry{}, err)
			return
		}
		for e, err := range s.backend.List(ctx, backend.Filter{Key: s.key(name), Prefix: prefix}) {
			entry := Entry{
				Name: e.Name, ID: e.ID, Owner: e.Owner, Held: e.Held, Limit: e.Limit,
				Since: e.Since, Expires: e.Expires, Foreign: e.Foreign,
			}
			if e.Held && e.Token > 0 {
				entry.Token = newToken(epoch, e.Token)
			}
			if !yield(entry, err) {
				return
			}
		}
	}
}

func (s *single) info() backend.Info { return s.backend.Info() }

func (s *single) close() error {
	s.restorer.close()
	return s.backend.Close()
}
