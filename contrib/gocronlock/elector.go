package gocronlock

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/go-co-op/gocron/v2"

	"github.com/anylock/anylock"
)

// forEver overrides a client's maximum wait, which would end a follower's Run.
const forEver = 100 * 365 * 24 * time.Hour

var errNotLeader = errors.New("gocronlock: this host does not lead")

// Elector is a [gocron.Elector]. It can lead only while [Elector.Run] runs.
type Elector struct {
	client *anylock.Client
	name   string
	skew   time.Duration
	opts   []anylock.Option

	lease atomic.Pointer[anylock.Lease] // the latest that has been held for skew
}

var _ gocron.Elector = (*Elector)(nil)

// NewElector returns an elector among the hosts that use name. The one that gets
// the lock leads from skew later, since with a slower clock it would repeat its
// predecessor's last run. Runs that fall due while nobody leads are skipped.
func NewElector(client *anylock.Client, name string, skew time.Duration, opts ...anylock.Option) (*Elector, error) {
	if err := checkSkew(skew); err != nil {
		return nil, err
	}
	return &Elector{client: client, name: name, skew: skew, opts: append(exclusive(opts), anylock.WithMaxWait(forEver))}, nil
}

// Run stands for election, and again after each loss or outage, until ctx ends;
// then it steps down and returns nil. It returns an error that time cannot mend,
// such as anylock.ErrDenied. Shut the scheduler down before ending ctx, so that
// running jobs do not overlap the next leader's.
func (e *Elector) Run(ctx context.Context) error {
	err := e.client.Lead(ctx, e.name, func(ctx context.Context, l anylock.Lease) error {
		select {
		case <-time.After(e.skew):
			e.lease.Store(&l)
			<-ctx.Done()
		case <-ctx.Done():
		}
		return nil
	}, e.opts...)
	if ctx.Err() != nil {
		return nil
	}
	return err
}

// IsLeader implements [gocron.Elector]. It reads the clock and not the store, so
// it is right just after a pause.
func (e *Elector) IsLeader(context.Context) error {
	if l := e.lease.Load(); l == nil || (*l).Err() != nil {
		return errNotLeader
	}
	return nil
}
