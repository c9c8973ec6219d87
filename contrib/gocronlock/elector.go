package gocronlock

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/go-co-op/gocron/v2"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/backend/kit"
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

	mu   sync.Mutex
	term context.Context // of the latest lease that has been held for skew
	runs runs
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
// then it returns nil. It returns an error that time cannot mend, such as
// anylock.ErrDenied or anylock.ErrClosed.
//
// Once Run has returned, this host starts no job. It keeps the name until those that
// it did start have returned, so the scheduler may be shut down before or after.
func (e *Elector) Run(ctx context.Context) error {
	// Lead outlasts Run, since a job may be waiting for the Shutdown that follows Run.
	result := make(chan error, 2)
	go func() {
		result <- e.client.Lead(ctx, e.name, func(ctx context.Context, l anylock.Lease) error {
			e.lead(ctx)
			if err := context.Cause(ctx); errors.Is(err, anylock.ErrClosed) {
				result <- err
			}
			e.awaitJobs(l)
			return nil
		}, e.opts...)
	}()

	select {
	case err := <-result:
		if ctx.Err() == nil {
			return err
		}
	case <-ctx.Done():
	}
	return nil
}

// lead lets jobs start from skew after now until term ends.
func (e *Elector) lead(term context.Context) {
	if kit.Sleep(term, e.skew) {
		e.mu.Lock()
		e.term = term
		e.mu.Unlock()
		<-term.Done()
	}
}

// awaitJobs returns when no job runs, or when l no longer keeps others out.
func (e *Elector) awaitJobs(l anylock.Lease) {
	for pause := 10 * time.Millisecond; time.Now().Before(l.ValidUntil()); pause = min(2*pause, time.Second) {
		e.mu.Lock()
		running := e.runs.any()
		e.mu.Unlock()
		if !running {
			return
		}
		time.Sleep(pause)
	}
}

// IsLeader implements [gocron.Elector]. It reads the clock and not the store, so
// it is right just after a pause.
func (e *Elector) IsLeader(context.Context) error {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.term == nil || e.term.Err() != nil {
		return errNotLeader
	}
	e.runs.start()
	return nil
}
