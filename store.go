package anylock

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/internal/claimid"
)

// store is where a client's claims go: a singleStore, or during a move a dualStore.
// Its tokens have the epoch in them, where a backend's are bare numbers.
type store interface {
	newID() string
	newClaim(c backend.Claim) queuedClaim
	canHandOver() error
	// locate finds the claim of h, or what a Resume with newID has made of it. It finds no part if both are gone.
	locate(ctx context.Context, h handle, newID string) ([]part, error)
	// fingerprints has one for each singleStore.
	fingerprints() []uint32
	// list and marks call yield for each item, until that reports false.
	list(ctx context.Context, name string, prefix bool, yield func(Entry) bool) error
	remove(ctx context.Context, name, id string) (wasLive bool, err error)
	// revoke gives the claim id its revoked ID, and reports whether there was one.
	revoke(ctx context.Context, name, id string) (replaced bool, err error)
	// mark returns a result with a quarantine's error too.
	mark(ctx context.Context, name string, n int64) (int64, error)
	marks(ctx context.Context, prefix string, yield func(backend.Mark) bool) error
	unmark(ctx context.Context, name string) error
	// ping returns a quarantine's error too.
	ping(ctx context.Context) error
	check(ctx context.Context, o options) ([]Warning, error)
	info() backend.Info
	close() error
}

// singleStore is one namespace of one backend.
type singleStore struct {
	backend    backend.Backend
	namespace  string
	epoch      int64
	quarantine time.Duration // zero for none
	restorer   *restorer

	// background bounds the check of the epoch.
	background context.Context
	stop       context.CancelFunc

	epochGoodAt atomic.Pointer[time.Time] // when the epoch was last found good
	mu          sync.Mutex
	epochCheck  *epochCheck // the one that is under way, or nil
}

func newSingleStore(b backend.Backend, cfg config) *singleStore {
	if q, ok := b.(backend.Quarantiner); ok && cfg.quarantine != nil {
		q.SetQuarantine(*cfg.quarantine)
	}
	s := &singleStore{backend: b, namespace: cfg.namespace, epoch: int64(cfg.epoch), quarantine: b.Info().Quarantine}
	s.background, s.stop = context.WithCancel(context.Background())
	s.restorer = newRestorer(s)
	return s
}

func (s *singleStore) key(name string) backend.Key {
	return backend.Key{Namespace: s.namespace, Name: name}
}

func (s *singleStore) mark(ctx context.Context, name string, n int64) (int64, error) {
	if s.restorer != nil {
		return s.restorer.mark(ctx, name, n)
	}
	return s.backend.Mark(ctx, s.key(name), n)
}

func (s *singleStore) marks(ctx context.Context, prefix string, yield func(backend.Mark) bool) error {
	lister, ok := s.backend.(backend.MarkLister)
	if !ok {
		return fmt.Errorf("%w call: the store's adapter cannot list marks", ErrInvalid)
	}
	for m, err := range lister.Marks(ctx, s.key(prefix)) {
		if err != nil || isJob(m.Name) && !yield(m) {
			return err
		}
	}
	return nil
}

func (s *singleStore) unmark(ctx context.Context, name string) error {
	s.restorer.dropMark(name)
	return s.backend.Unmark(ctx, s.key(name))
}

func (s *singleStore) remove(ctx context.Context, name, id string) (bool, error) {
	return s.backend.Release(ctx, backend.Claim{Key: s.key(name), ID: id})
}

func (s *singleStore) revoke(ctx context.Context, name, id string) (bool, error) {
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

func (s *singleStore) ping(ctx context.Context) error {
	_, err := s.epochMark(ctx)
	return err
}

func (s *singleStore) list(ctx context.Context, name string, prefix bool, yield func(Entry) bool) error {
	epoch, err := s.epochMark(ctx)
	if backend.IgnoreQuarantine(err) != nil {
		return err
	}
	for e, err := range s.backend.List(ctx, backend.Filter{Key: s.key(name), Prefix: prefix}) {
		entry := Entry{
			Name: e.Name, ID: e.ID, Owner: e.Owner, Held: e.Held, Limit: e.Limit,
			Since: e.Since, Expires: e.Expires, Foreign: e.Foreign,
		}
		if e.Held {
			entry.Granted = later(e.Granted, e.Since)
		}
		if e.Held && e.Token > 0 {
			entry.Token = newToken(epoch, e.Token)
		}
		if err != nil || !yield(entry) {
			return err
		}
	}
	return nil
}

func (s *singleStore) info() backend.Info { return s.backend.Info() }

func (s *singleStore) close() error {
	s.stop()
	s.restorer.close()
	return s.backend.Close()
}
