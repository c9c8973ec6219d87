package sqlstore

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/sync/singleflight"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/backend/kit"
	"github.com/anylock/anylock/internal/claimid"
)

type store struct {
	Config
	kit.StatelessAdopter
	pool  *kit.Pool[*Conn]
	lanes lanes

	overdue    atomic.Int32 // calls that are in awaitServer
	creating   singleflight.Group
	waiters    waiters
	quarantine time.Duration // zero for none
	marker     markerMemory

	joined    signal // a waiter has joined
	written   signal // there may be rows to sweep
	contended signal // there is a reason to listen
	listening atomic.Bool
	tasks     *kit.Tasks
}

var (
	_ backend.Adopter    = (*store)(nil)
	_ backend.MarkLister = (*store)(nil)
)

// New returns a backend. It leaves the database alone until it is used.
func New(config Config) backend.Backend { return newStore(config) }

func newStore(config Config) *store {
	s := &store{Config: config, joined: newSignal(), written: newSignal(), contended: newSignal(), tasks: kit.NewTasks()}
	s.waiters.byID, s.waiters.queues = map[string]*waiter{}, map[Bytes][]*waiter{}
	s.pool = s.newPool()
	s.lanes = s.newLanes()
	s.tasks.Go(s.poll)
	s.tasks.Go(s.sweep)
	if n, ok := s.Engine.(Notifier); ok {
		s.tasks.Go(func() { s.listen(n) })
	}
	return s
}

func (s *store) Acquire(ctx context.Context, c backend.Claim) (backend.Ticket, error) {
	op, err := claimOp(Acquire, c)
	if err != nil {
		return backend.Ticket{}, err
	}
	op.Owner = Bytes(c.Owner)
	if c.Try {
		op.Kind = Try
	}

	op.Quick = s.mayBeQuick(c, op.Queue)
	s.waiters.expect(op.Queue, c.ID)
	sent := time.Now()
	r, err := s.do(ctx, op)
	switch {
	case r.Outcome == Waiting:
		s.joined.raise()
		s.contended.raise()
	case err == nil || errors.Is(err, kit.ErrNotSent):
		s.waiters.leave(op.Queue, c.ID)
	default: // it may be waiting, until the Release that follows
	}
	if err != nil {
		return backend.Ticket{}, kit.NoClaim(err)
	}
	return ticket(c, r, sent)
}

func (s *store) Wait(ctx context.Context, t backend.Ticket) (token int64) {
	token = s.waiters.Wait(ctx, t.ID)
	if token != 0 {
		s.waiters.leave(queueOf(t.Key), t.ID)
	}
	return token
}

func (s *store) Renew(ctx context.Context, t backend.Ticket) (backend.Ticket, error) {
	op, err := claimOp(Renew, t.Claim)
	if err != nil {
		return backend.Ticket{}, err
	}
	if t.Held && s.quarantine > 0 {
		op.Owner, op.Token = Bytes(t.Owner), t.Token
	}
	_, admitted := s.waiters.state(t.ID)
	op.Urgent = t.Held || admitted
	sent := time.Now()
	r, err := s.do(ctx, op)
	if err != nil {
		return backend.Ticket{}, err
	}
	if !t.Held && r.Outcome != Waiting {
		s.waiters.leave(op.Queue, t.ID)
	}
	return ticket(t.Claim, r, sent)
}

func (s *store) Release(ctx context.Context, c backend.Claim) (bool, error) {
	op, err := claimOp(Release, c)
	if err != nil {
		return false, err
	}
	waits, _ := s.waiters.state(c.ID)
	op.Urgent = !waits
	op.Quick = s.mayBeQuick(c, op.Queue)
	defer s.waiters.leave(op.Queue, c.ID)
	r, err := s.do(ctx, op)
	return r.Outcome == Done, err
}

// mayBeQuick reports whether c is exclusive, and as far as this backend knows has nobody behind it.
func (s *store) mayBeQuick(c backend.Claim, queue Bytes) bool {
	return s.Quick && c.Limit == backend.Exclusive && !s.waiters.any(queue)
}

func (s *store) Replace(ctx context.Context, k backend.Key, oldID, newID string) error {
	if err := cmp.Or(claimid.Check(oldID), claimid.Check(newID)); err != nil {
		return err
	}
	op := newOp(Replace, queueOf(k))
	op.ID, op.NewID = oldID, newID
	r, err := s.do(ctx, op)
	switch r.Outcome {
	case Gone:
		return backend.ErrLost
	case Quarantined:
		return r.marker.err()
	default:
		return err
	}
}

func (s *store) Mark(ctx context.Context, k backend.Key, n int64) (int64, error) {
	op := newOp(Mark, queueOf(k))
	op.Mark = n
	r, err := s.do(ctx, op)
	if r.Outcome == Quarantined {
		err = r.marker.err()
	}
	return r.Value, err
}

func (s *store) Unmark(ctx context.Context, k backend.Key) error {
	_, err := s.do(ctx, newOp(Unmark, queueOf(k)))
	return err
}

func (s *store) Check(ctx context.Context) (warnings []backend.Warning, err error) {
	err = retry(ctx, func() error {
		return s.use(ctx, kit.PriorityNormal, func(ctx context.Context, c *Conn) error {
			warnings, err = s.Engine.Check(ctx, c, s.quarantine > 0)
			return err
		})
	})
	return warnings, err
}

func (s *store) Info() backend.Info {
	return backend.Info{Store: s.Name, Slack: slack, Grace: Tombstone + sweepEvery, Caveats: slices.Clone(s.Caveats)}
}

func (s *store) Close() error {
	s.tasks.Cancel()
	s.lanes.close()
	s.tasks.Stop()
	s.pool.Close()
	if s.Config.Close == nil {
		return nil
	}
	return s.Config.Close()
}

func claimOp(kind Kind, c backend.Claim) (Op, error) {
	if err := claimid.Check(c.ID); err != nil {
		return Op{}, err
	}
	op := newOp(kind, queueOf(c.Key))
	op.ID, op.TTL, op.Capacity = c.ID, c.TTL.Microseconds(), capacityOf(c)
	return op, nil
}

func capacityOf(c backend.Claim) int64 {
	if c.Limit == backend.Shared {
		return Unbounded
	}
	return int64(c.Limit)
}

func ticket(c backend.Claim, r Result, sent time.Time) (backend.Ticket, error) {
	switch r.Outcome {
	case Held:
		return backend.Ticket{Claim: c, Held: true, Token: r.Value, Until: sent.Add(c.TTL)}, nil
	case Waiting:
		return backend.Ticket{Claim: c, Until: sent.Add(c.TTL)}, nil
	case Busy:
		return backend.Ticket{}, backend.ErrBusy
	case Gone:
		return backend.Ticket{}, backend.ErrLost
	case Quarantined:
		return backend.Ticket{}, r.marker.err()
	case Full:
		return backend.Ticket{}, fmt.Errorf("%w: the name already has %d waiters, which is the limit", backend.ErrInvalid, MaxWaiters)
	default:
		return backend.Ticket{}, errors.New("the database answered " + string(r.Outcome))
	}
}
