package etcdbackend

import (
	"context"
	"fmt"
	"sync"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"golang.org/x/sync/singleflight"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/backend/kit"
)

const (
	// probeAfter is how long a call to a near member may go unanswered before that is probed,
	// and how long the probe may before the others are tried.
	probeAfter = 250 * time.Millisecond
	// searchFor bounds a search, so that an idle client stops dialling.
	searchFor = 8 * time.Second

	minRedial, maxRedial = 20 * time.Millisecond, 160 * time.Millisecond
)

// resend says whether a call that may have arrived can be made again.
type resend bool

const once, repeatable resend = false, true

// cluster is the way to an etcd cluster.
type cluster struct {
	endpoints func() []string
	dial      func(endpoint string) (*grpc.ClientConn, error)
	user      string // empty if dial sees to signing in
	password  func() string
}

// router sends every call to one member, and moves to another when that one fails
// or falls silent.
type router struct {
	cluster
	tasks    *kit.Tasks
	searches singleflight.Group

	mu      sync.Mutex
	conn    *conn
	failure error // why the last try at a member failed
}

// current returns the connection in use, or nil if there is none that works.
func (r *router) current() *conn {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.conn == nil || r.conn.ctx.Err() != nil {
		return nil
	}
	return r.conn
}

// close stops the tasks, and closes the connection once no search can make another.
func (r *router) close() {
	r.tasks.Stop()
	<-r.search(nil)
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.conn != nil {
		r.conn.close()
	}
}

// call runs f on a conn.
func (r *router) call(ctx context.Context, mode resend, f func(context.Context, *conn) error) error {
	for signedInAgain := false; ; kit.Sleep(ctx, minRedial) {
		cn, err := r.await(ctx)
		if err != nil && mode == once {
			return kit.NotSent(err) // Any earlier try was refused.
		}
		if err != nil {
			return err
		}
		sent := time.Now()
		silence := time.AfterFunc(cn.answerTimeout(), func() { r.search(cn) })
		err = cn.run(ctx, f)
		if err != nil && ctx.Err() != nil {
			return ctx.Err() // The timer runs on, so that short calls find a frozen member too.
		}
		silence.Stop()

		switch {
		case err == nil:
			cn.noteAnswer(time.Since(sent))
			return nil
		case staleToken(err) && !signedInAgain:
			cn.drop() // A user's client renews its token too, but not on a stream that is open.
			signedInAgain = true
		case status.Code(err) == codes.Unavailable || cn.ctx.Err() != nil:
			cn.drop()
			// A member without a leader refuses a call before looking at it.
			if mode == once && !is(err, rpctypes.ErrNoLeader) {
				return fmt.Errorf("lost touch with the member: %w", rpctypes.Error(err))
			}
		default:
			return explain(err)
		}
	}
}

// ready waits for a connection, for as long as one search takes.
func (r *router) ready(ctx context.Context) error {
	if r.current() != nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, searchFor)
	defer cancel()
	_, err := r.await(ctx)
	return err
}

// await returns the connection in use, waiting for one if need be.
func (r *router) await(ctx context.Context) (*conn, error) {
	for ctx.Err() == nil {
		if r.tasks.Context().Err() != nil {
			return nil, kit.ErrClosed
		}
		if cn := r.current(); cn != nil {
			return cn, nil
		}
		select {
		case found := <-r.search(nil):
			if backend.IsPermanent(found.Err) {
				return nil, found.Err
			}
		case <-ctx.Done():
		}
	}
	return nil, r.withFailure(ctx.Err())
}

// search finds a member to use, or joins the search that is under way. incumbent is the
// connection in use, or nil. It is replaced if another answers sooner.
func (r *router) search(incumbent *conn) <-chan singleflight.Result {
	return r.searches.DoChan("", func() (any, error) {
		if r.current() != incumbent || r.tasks.Context().Err() != nil {
			return nil, nil // things have changed since the caller looked
		}
		winner, err := r.findMember(incumbent)
		if err != nil {
			return nil, err
		}
		r.mu.Lock()
		r.conn, r.failure = winner, nil
		r.mu.Unlock()
		if winner != incumbent {
			r.tasks.Go(winner.closeWhenBroken)
			if incumbent != nil {
				incumbent.drop()
			}
		}
		return nil, nil
	})
}

// withFailure adds to a context's error why no member was reached, if that is known.
func (r *router) withFailure(err error) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.failure == nil {
		return err
	}
	return fmt.Errorf("%w: %w", err, r.failure)
}
