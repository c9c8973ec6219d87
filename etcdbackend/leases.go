package etcdbackend

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"golang.org/x/sync/semaphore"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/backend/kit"
)

const (
	maxSpareAge = 3 * time.Second
	sweepEvery  = 500 * time.Millisecond
)

// lease is an etcd lease. It carries one claim at a time, so that a claim which is
// no longer renewed expires whatever its client does with others.
type lease struct {
	id      int64
	seconds int64         // as asked for
	ttl     time.Duration // as granted
	started time.Time     // no later than the last restart of the server's timer
	term    uint64        // no later than the Raft term in which it was granted
}

func (l lease) until() time.Time { return l.started.Add(l.ttl) }

// youngerThan also requires that most of the lease's life is ahead of it.
func (l lease) youngerThan(age time.Duration) bool {
	return time.Since(l.started) < min(age, l.ttl/5)
}

func wholeSeconds(ttl time.Duration) int64 { return int64((ttl + time.Second - 1) / time.Second) }

// leases passes the lease of a released claim on to the next, which saves a
// round trip and a write.
type leases struct {
	router *router
	term   atomic.Uint64 // the last Raft term heard of
	// restarting has the empty leases whose keep-alive is under way, by ID.
	restarting sync.Map

	mu        sync.Mutex
	spares    map[int64][]lease // by seconds
	discarded []lease
}

func newLeases(r *router) *leases {
	p := &leases{router: r, spares: map[int64][]lease{}}
	r.tasks.Every(sweepEvery, func(ctx context.Context) {
		ctx, cancel := context.WithTimeout(ctx, searchFor)
		defer cancel()
		p.discardSpares(maxSpareAge)
		p.sweep(ctx)
	})
	return p
}

// spare returns the one that was used last, so that the others grow old and go. A busy
// client uses them in turn, since it would soon need the others again.
func (p *leases) spare(ttl time.Duration, busy bool) (l lease, ok bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	seconds := wholeSeconds(ttl)
	for spares := p.spares[seconds]; len(spares) > 0; {
		if busy {
			l, spares = spares[0], spares[1:]
		} else {
			l, spares = spares[len(spares)-1], spares[:len(spares)-1]
		}
		p.spares[seconds] = spares
		if l.youngerThan(maxSpareAge) {
			return l, true
		}
		p.discarded = append(p.discarded, l)
	}
	return lease{}, false
}

// grant returns a new lease. One that comes too late for its caller becomes a spare, so
// that calls with time for only one round trip still get somewhere. It counts against inFlight until then.
func (p *leases) grant(ctx context.Context, ttl time.Duration, inFlight *semaphore.Weighted) (lease, error) {
	if _, err := p.router.await(ctx); err != nil {
		return lease{}, err
	}
	if err := inFlight.Acquire(ctx, 1); err != nil {
		return lease{}, p.router.withFailure(err)
	}
	type outcome struct {
		lease lease
		err   error
	}
	done := make(chan outcome)
	go func() {
		defer inFlight.Release(1)
		detached, cancel := context.WithTimeout(p.router.tasks.Context(), searchFor)
		defer cancel()
		l, err := p.sendGrant(detached, ttl, func() bool { return ctx.Err() == nil })
		select {
		case done <- outcome{l, err}:
		case <-ctx.Done():
			if err == nil {
				p.recycle(l)
			}
		}
	}()
	select {
	case o := <-done:
		return o.lease, o.err
	case <-ctx.Done():
		return lease{}, p.router.withFailure(ctx.Err())
	}
}

// sendGrant asks for a lease, and after a lost connection again if it is still wanted.
func (p *leases) sendGrant(ctx context.Context, ttl time.Duration, wanted func() bool) (lease, error) {
	granted := lease{seconds: wholeSeconds(ttl), term: p.term.Load()}
	err := p.router.call(ctx, repeatable, func(ctx context.Context, cn *conn) error {
		if !wanted() {
			return context.Canceled
		}
		granted.started = time.Now()
		reply, err := cn.leases.LeaseGrant(ctx, &pb.LeaseGrantRequest{TTL: granted.seconds})
		granted.id, granted.ttl = reply.GetID(), time.Duration(reply.GetTTL())*time.Second
		return err
	})
	return granted, err
}

// recycle takes a lease that is known to have no key, now or later.
func (p *leases) recycle(l lease) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.spares[l.seconds] = append(p.spares[l.seconds], l)
}

// discard has a lease revoked soon, along with any key on it.
func (p *leases) discard(l lease) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.discarded = append(p.discarded, l)
}

// discardEmpty is for a client that will make no more claims.
func (p *leases) discardEmpty() {
	for _, l := range p.restarting.Range {
		p.discard(l.(lease))
	}
	p.discardSpares(0)
}

func (p *leases) discardSpares(age time.Duration) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for seconds, spares := range p.spares {
		p.spares[seconds] = slices.DeleteFunc(spares, func(l lease) bool {
			old := !l.youngerThan(age)
			if old {
				p.discarded = append(p.discarded, l)
			}
			return old
		})
		if len(p.spares[seconds]) == 0 {
			delete(p.spares, seconds)
		}
	}
}

// sweep revokes the discarded leases. The server expires only about a thousand a
// second, and a dead holder's would wait its turn behind them.
func (p *leases) sweep(ctx context.Context) {
	p.mu.Lock()
	discarded := p.discarded
	p.discarded = nil
	p.mu.Unlock()
	_ = kit.Each(len(discarded), func(i int) error {
		l := discarded[i]
		if time.Now().After(l.until()) {
			return nil // The server is at it by now, and a backlog must not grow.
		}
		err := p.revoke(ctx, l)
		if err != nil && !backend.IsPermanent(err) {
			p.discard(l)
		}
		return err
	})
}

func (p *leases) revoke(ctx context.Context, doomed lease) error {
	err := p.router.call(ctx, repeatable, func(ctx context.Context, cn *conn) error {
		_, err := cn.leases.LeaseRevoke(ctx, &pb.LeaseRevokeRequest{ID: doomed.id})
		return err
	})
	if is(err, rpctypes.ErrLeaseNotFound) {
		return nil
	}
	return err
}
