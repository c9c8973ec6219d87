package etcdbackend

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/backend/kit"
)

// race returns a link to the first member that passes a probe. The incumbent, if
// there is one, has a head start, and wins by answering anything: leaving a member
// that is only busy would fail its calls and add to the load.
func (r *route) race(incumbent *link) (*link, error) {
	ctx, cancel := context.WithTimeout(r.ctx, searchFor)
	defer cancel()
	var first sync.Once
	var winner *link
	win := func(l *link) (won bool) {
		first.Do(func() { winner, won = l, true })
		cancel()
		return won
	}

	var runners sync.WaitGroup
	defend := func() {}
	if incumbent != nil {
		answers := incumbent.answers.Load()
		defend = func() {
			if incumbent.answers.Load() > answers && incumbent.ctx.Err() == nil {
				win(incumbent)
			}
		}
		runners.Go(func() {
			if incumbent.run(ctx, probe) == nil {
				win(incumbent)
			}
		})
		kit.Sleep(ctx, patience)
		defend()
	}
	endpoints := r.endpoints()
	errs := make([]error, len(endpoints))
	for i, endpoint := range endpoints {
		runners.Go(func() {
			var l *link
			if l, errs[i] = r.reach(ctx, endpoint); wrongPassword(errs[i]) {
				cancel()
			}
			if defend(); l != nil && !win(l) {
				l.close()
			}
		})
	}
	runners.Wait()

	if winner != nil {
		return winner, nil
	}
	if at := slices.IndexFunc(errs, wrongPassword); at >= 0 {
		return nil, errs[at]
	}
	err := fmt.Errorf("%w: the etcd client has no endpoints", backend.ErrInvalid)
	for _, err = range errs {
		if !backend.IsPermanent(err) {
			break
		}
	}
	return nil, err
}

// reach dials a member until it gives a link that is ready for use, or refuses us.
func (r *route) reach(ctx context.Context, endpoint string) (*link, error) {
	limit := time.Second
	for wait := minRedial; ctx.Err() == nil; wait = min(2*wait, maxRedial) {
		conn, err := r.dial(endpoint)
		if err != nil {
			return nil, fmt.Errorf("%w: endpoint %q: %w", backend.ErrInvalid, endpoint, err)
		}
		l := newLink(r.ctx, conn)
		try, cancel := context.WithTimeout(ctx, limit)
		if err = l.run(try, probe); err == nil && r.user != "" {
			err = l.signIn(ctx, r.user, r.password)
		}
		late := errors.Is(try.Err(), context.DeadlineExceeded)
		cancel()
		if err == nil {
			return l, nil
		}
		l.close()
		if late {
			limit *= 2
		}
		if err = explain(err); backend.IsPermanent(err) {
			return nil, err
		}
		if ctx.Err() == nil {
			r.mu.Lock()
			r.failure = err
			r.mu.Unlock()
		}
		kit.Sleep(ctx, wait)
	}
	return nil, ctx.Err()
}
