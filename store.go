package anylock

import (
	"context"
	"fmt"
	"iter"
	"sync/atomic"
	"time"

	"github.com/anylock/anylock/backend"
)

// store is where a client's claims go: one namespace of one backend, or two
// during a move. It deals in whole tokens.
type store interface {
	place(c backend.Claim) place
	list(ctx context.Context, name string, prefix bool) iter.Seq2[Entry, error]
	remove(ctx context.Context, name, id string) (wasLive bool, err error)
	mark(ctx context.Context, name string, n int64) (int64, error)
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
	backend   backend.Backend
	namespace string
	epoch     int64

	asking    chan struct{}             // held by the one call that checks the epoch
	announced atomic.Pointer[time.Time] // when the epoch was last found good
}

func newSingle(b backend.Backend, cfg config) *single {
	return &single{backend: b, namespace: cfg.namespace, epoch: int64(cfg.epoch), asking: make(chan struct{}, 1)}
}

func (s *single) key(name string) backend.Key {
	return backend.Key{Namespace: s.namespace, Name: name}
}

// announce raises the namespace's epoch mark to the client's epoch, unless that
// was done within ttl, and fails if the mark is higher: resources that have seen
// the higher epoch would refuse every token of this client.
func (s *single) announce(ctx context.Context, ttl time.Duration) error {
	fresh := func() bool {
		at := s.announced.Load()
		return at != nil && time.Since(*at) < min(ttl, backend.DefaultTTL)
	}
	if fresh() {
		return nil
	}
	select {
	case s.asking <- struct{}{}:
		defer func() { <-s.asking }()
	case <-ctx.Done():
		return ctx.Err()
	}
	if fresh() {
		return nil
	}
	mark, err := s.mark(ctx, "", s.epoch)
	if err != nil {
		return err
	}
	if mark > s.epoch {
		return fmt.Errorf("%w epoch %d: namespace %q has moved on to epoch=%d", ErrInvalid, s.epoch, s.namespace, mark)
	}
	s.announced.Store(new(time.Now()))
	return nil
}

// epochMark reads the epoch that the namespace's holders use.
func (s *single) epochMark(ctx context.Context) (int64, error) { return s.mark(ctx, "", 0) }

func (s *single) mark(ctx context.Context, name string, n int64) (int64, error) {
	return s.backend.Mark(ctx, s.key(name), n)
}

func (s *single) unmark(ctx context.Context, name string) error {
	return s.backend.Unmark(ctx, s.key(name))
}

func (s *single) remove(ctx context.Context, name, id string) (bool, error) {
	return s.backend.Release(ctx, backend.Claim{Key: s.key(name), ID: id})
}

func (s *single) ping(ctx context.Context) error {
	_, err := s.epochMark(ctx)
	return err
}

func (s *single) list(ctx context.Context, name string, prefix bool) iter.Seq2[Entry, error] {
	return func(yield func(Entry, error) bool) {
		epoch, err := s.epochMark(ctx)
		if err != nil {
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
func (s *single) close() error       { return s.backend.Close() }
