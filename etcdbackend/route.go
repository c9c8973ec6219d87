package etcdbackend

import (
	"context"
	"fmt"
	"sync"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/connectivity"
	"google.golang.org/grpc/status"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/backend/kit"
)

const (
	// patience is how long a call may go unanswered before its member is probed,
	// and how long the probe may before the others are tried.
	patience = 250 * time.Millisecond
	// searchFor bounds a search, so that an idle client stops dialling.
	searchFor = 8 * time.Second

	minRedial, maxRedial = 20 * time.Millisecond, 160 * time.Millisecond
)

// resend says whether a call that may have arrived can be made again.
type resend bool

const once, repeatable resend = false, true

// cluster is the way to an etcd cluster.
type cluster struct {
	endpoints      func() []string
	dial           func(endpoint string) (*grpc.ClientConn, error)
	user, password string // empty if dial sees to them
}

// route sends every call to one member, and moves to another when that one fails
// or falls silent.
type route struct {
	cluster
	ctx    context.Context
	cancel context.CancelFunc
	tasks  sync.WaitGroup

	mu      sync.Mutex
	link    *link
	search  *search // nil unless one is under way
	failure error   // why the last try at a member failed
}

type search struct {
	done chan struct{}
	err  error
}

func newRoute(c cluster) *route {
	r := &route{cluster: c}
	r.ctx, r.cancel = context.WithCancel(context.Background())
	return r
}

func (r *route) close() {
	r.mu.Lock()
	r.cancel()
	r.mu.Unlock()
	r.tasks.Wait()
}

// spawn runs a task that close waits for, unless it is too late.
func (r *route) spawn(task func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.ctx.Err() == nil {
		r.tasks.Go(task)
	}
}

func (r *route) connected() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.link != nil && r.link.ctx.Err() == nil
}

// call runs f on a link.
func (r *route) call(ctx context.Context, mode resend, f func(context.Context, *link) error) error {
	for signedInAgain := false; ; kit.Sleep(ctx, minRedial) {
		l, err := r.await(ctx)
		if err != nil {
			return err
		}
		silence := time.AfterFunc(patience, func() { r.doubt(l) })
		err = l.run(ctx, f)
		if err != nil && ctx.Err() != nil {
			return ctx.Err() // The timer runs on, so that short calls find a frozen member too.
		}
		silence.Stop()

		switch {
		case err == nil:
			l.answers.Add(1)
			return nil
		case staleToken(err) && !signedInAgain:
			l.drop() // A user's client renews its token too, but not on a stream that is open.
			signedInAgain = true
		case status.Code(err) == codes.Unavailable || l.ctx.Err() != nil:
			l.drop()
			// A member without a leader refuses a call before looking at it.
			if mode == once && !is(err, rpctypes.ErrNoLeader) {
				return fmt.Errorf("lost touch with the member: %w", rpctypes.Error(err))
			}
		default:
			return explain(err)
		}
	}
}

// await returns the link in use, waiting for one if need be.
func (r *route) await(ctx context.Context) (*link, error) {
	for {
		r.mu.Lock()
		l := r.link
		var s *search
		if ctx.Err() == nil && r.ctx.Err() == nil && (l == nil || l.ctx.Err() != nil) {
			s = r.startSearch(nil)
		}
		r.mu.Unlock()

		switch {
		case r.ctx.Err() != nil:
			return nil, kit.ErrClosed
		case ctx.Err() != nil:
			return nil, r.withFailure(ctx.Err())
		case s == nil:
			return l, nil
		}
		select {
		case <-s.done:
			if backend.IsPermanent(s.err) {
				return nil, s.err
			}
		case <-ctx.Done():
		}
	}
}

// doubt replaces l if another member, or another connection, answers sooner.
func (r *route) doubt(l *link) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if l.ctx.Err() == nil {
		r.startSearch(l)
	}
}

// startSearch needs r.mu, and the route to be open.
func (r *route) startSearch(incumbent *link) *search {
	if r.search != nil {
		return r.search
	}
	s := &search{done: make(chan struct{})}
	r.search = s
	r.tasks.Go(func() {
		var winner *link
		winner, s.err = r.race(incumbent)

		r.mu.Lock()
		if r.search = nil; winner != nil {
			r.link, r.failure = winner, nil
		}
		r.mu.Unlock()
		close(s.done)

		if winner != nil && winner != incumbent {
			if incumbent != nil {
				incumbent.drop()
			}
			winner.conn.WaitForStateChange(winner.ctx, connectivity.Ready)
			winner.close()
		}
	})
	return s
}

// withFailure adds to a context's error why no member was reached, if that is known.
func (r *route) withFailure(err error) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.failure == nil {
		return err
	}
	return fmt.Errorf("%w: %w", err, r.failure)
}
