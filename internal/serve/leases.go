package serve

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/internal/jsonform"
	"github.com/anylock/anylock/internal/lending"
)

// milliseconds is a duration in JSON.
type milliseconds int64

// duration keeps a number that is far out of range from wrapping round into it.
func (ms milliseconds) duration() time.Duration {
	const century = milliseconds(100 * 365 * 24 * time.Hour / time.Millisecond)
	return time.Duration(min(max(ms, -century), century)) * time.Millisecond
}

// timing is what both a lock and a resume take.
type timing struct {
	TTL  *milliseconds `json:"ttl_ms"`
	Wait *milliseconds `json:"wait_ms"`
}

func (t timing) options() (opts []anylock.Option) {
	if t.TTL != nil {
		opts = append(opts, anylock.WithTTL(t.TTL.duration()))
	}
	if t.Wait != nil {
		opts = append(opts, anylock.WithMaxWait(t.Wait.duration()))
	}
	return opts
}

type lockRequest struct {
	jsonform.Name
	timing
	Shared  bool          `json:"shared"`
	Permits *int          `json:"permits"`
	Owner   *string       `json:"owner"`
	MinHold milliseconds  `json:"min_hold_ms"`
	MaxHold *milliseconds `json:"max_hold_ms"`
}

func (r lockRequest) options() []anylock.Option {
	opts := append(r.timing.options(), anylock.WithMinHold(r.MinHold.duration()))
	if r.Shared {
		opts = append(opts, anylock.Shared())
	}
	if r.Permits != nil {
		opts = append(opts, anylock.Permits(*r.Permits))
	}
	if r.Owner != nil {
		opts = append(opts, anylock.WithOwner(*r.Owner))
	}
	if r.MaxHold != nil {
		opts = append(opts, anylock.WithMaxHold(r.MaxHold.duration()))
	}
	return opts
}

type validity struct {
	ValidFor milliseconds `json:"valid_for_ms"`
}

func validUntil(t time.Time) validity {
	return validity{milliseconds(max(time.Until(t).Milliseconds(), 0))}
}

type grant struct {
	jsonform.Name
	Handle string        `json:"handle"`
	Token  anylock.Token `json:"token"`
	validity
}

// lend passes a lease to the client of the request whose context is ctx. If that has hung up, it frees the name.
func (s *Server) lend(ctx context.Context, l anylock.Lease) (*grant, error) {
	handle, until, err := s.lender.Lend(l)
	if err != nil {
		return nil, errors.Join(err, l.Unlock(context.WithoutCancel(ctx)))
	}
	if ctx.Err() != nil {
		_ = s.lender.Unlock(context.WithoutCancel(ctx), lending.Release{Handle: handle, LiftMinHold: true}) // or else it runs out
		return nil, ctx.Err()
	}
	return &grant{jsonform.NameOf(l.Name()), handle, l.Token(), validUntil(until)}, nil
}

func (s *Server) lock(ctx context.Context, r lockRequest) (*grant, error) {
	name, err := r.Decode()
	if err != nil {
		return nil, err
	}
	var l anylock.Lease
	err = s.wait(ctx, func(ctx context.Context) (err error) {
		l, err = s.client.Lock(ctx, name, r.options()...)
		return err
	})
	if err != nil {
		return nil, err
	}
	return s.lend(ctx, l)
}

type onceRequest struct {
	lockRequest
	Tick        int64 `json:"tick_ms"`
	AtLeastOnce bool  `json:"at_least_once"`
}

// errNotYetRun keeps Once from counting a tick as done. The client's unlock will say whether it is.
var errNotYetRun = errors.New("the job has yet to run")

// once grants nothing if the tick is done.
func (s *Server) once(ctx context.Context, r onceRequest) (g *grant, _ error) {
	name, err := r.Decode()
	if err != nil {
		return nil, err
	}
	if r.Tick <= 0 || r.Tick >= 1<<53 {
		return nil, fmt.Errorf("%w tick_ms: give the time for which the job was scheduled, in Unix milliseconds", anylock.ErrInvalid)
	}
	opts := r.options()
	if r.AtLeastOnce {
		opts = append(opts, anylock.AtLeastOnce())
	}
	err = s.wait(ctx, func(waiting context.Context) error {
		_, err := s.client.Once(waiting, name, time.UnixMilli(r.Tick), func(_ context.Context, l anylock.Lease) (err error) {
			if g, err = s.lend(ctx, l); err != nil {
				return err
			}
			return errNotYetRun
		}, opts...)
		return err
	})
	if g != nil {
		return g, nil
	}
	return nil, err
}

type resumeRequest struct {
	Handle anylock.Handle `json:"handle"`
	timing
}

func (s *Server) resume(ctx context.Context, r resumeRequest) (*grant, error) {
	var l anylock.Lease
	err := s.wait(ctx, func(ctx context.Context) (err error) {
		l, err = s.client.Resume(ctx, r.Handle, r.options()...)
		return err
	})
	if err != nil {
		return nil, err
	}
	return s.lend(context.WithoutCancel(ctx), l) // the work that it guards may be half done, so it is not freed early
}

type renewRequest struct {
	Handle  string `json:"handle"`
	Reclaim bool   `json:"reclaim"`
	Owner   string `json:"owner"`
}

func (s *Server) renew(ctx context.Context, r renewRequest) (*validity, error) {
	until, err := s.lender.Renew(ctx, lending.Renewal{Handle: r.Handle, Reclaim: r.Reclaim, Owner: r.Owner})
	return new(validUntil(until)), err
}

type handOver struct {
	Handle string `json:"handle"`
}

func (s *Server) detach(ctx context.Context, r handOver) (*handOver, error) {
	_, err := s.lender.Renew(ctx, lending.Renewal{Handle: r.Handle, Last: true})
	return &r, err
}

type unlockRequest struct {
	Handle      string `json:"handle"`
	LiftMinHold bool   `json:"lift_min_hold"`
	DoneTick    *int64 `json:"done_tick_ms"`
}

// unlock goes on if the client hangs up.
func (s *Server) unlock(ctx context.Context, r unlockRequest) (*struct{}, error) {
	release := lending.Release{Handle: r.Handle, LiftMinHold: r.LiftMinHold}
	if r.DoneTick != nil {
		release.Done = time.UnixMilli(min(max(*r.DoneTick, 0), 1<<53))
	}
	return nil, s.lender.Unlock(context.WithoutCancel(ctx), release)
}
