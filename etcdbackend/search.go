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

// findMember returns a conn to the first member that passes a probe. The incumbent, if
// there is one, has a head start, and wins by answering anything: leaving a member
// that is only busy would fail its calls and add to the load.
func (r *router) findMember(incumbent *conn) (*conn, error) {
	ctx, cancel := context.WithTimeout(r.tasks.Context(), searchFor)
	defer cancel()
	var first sync.Once
	var winner *conn
	win := func(cn *conn) (won bool) {
		first.Do(func() { winner, won = cn, true })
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
			sent := time.Now()
			if incumbent.run(ctx, probe) == nil {
				incumbent.latency.Store(int64(time.Since(sent)))
				win(incumbent)
			}
		})
		kit.Sleep(ctx, incumbent.answerTimeout())
		defend()
	}
	endpoints := r.endpoints()
	errs := make([]error, len(endpoints))
	for i, endpoint := range endpoints {
		runners.Go(func() {
			cn, err := r.reach(ctx, endpoint)
			errs[i] = err
			if wrongPassword(err) {
				cancel()
			}
			defend()
			if cn != nil && !win(cn) {
				cn.close()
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

// reach dials a member until it gives a conn that is ready for use, or refuses us.
func (r *router) reach(ctx context.Context, endpoint string) (*conn, error) {
	limit := time.Second
	for wait := minRedial; ctx.Err() == nil; wait = min(2*wait, maxRedial) {
		client, err := r.dial(endpoint)
		if err != nil {
			return nil, fmt.Errorf("%w: endpoint %q: %w", backend.ErrInvalid, endpoint, err)
		}
		cn := newConn(r.tasks.Context(), client)
		try, cancel := context.WithTimeout(ctx, limit)
		err = cn.run(try, probe)
		if err == nil && r.user != "" {
			err = cn.signIn(ctx, r.user, r.password())
		}
		late := errors.Is(try.Err(), context.DeadlineExceeded)
		cancel()
		if err == nil {
			return cn, nil
		}
		cn.close()
		if late {
			limit *= 2
		}
		err = explain(err)
		if backend.IsPermanent(err) {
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
