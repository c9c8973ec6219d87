package redisbackend

import (
	"context"
	"crypto/tls"
	"net"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"
)

// direct is a client with one connection, whose calls end with their contexts.
// The driver's own heed only a deadline, so the connection is closed under it.
type direct struct {
	client *redis.Client

	mu      sync.Mutex
	conn    net.Conn
	aborted bool
}

func newDirect(opts redis.Options, dial dialFunc, config *tls.Config) *direct {
	d := &direct{}
	opts.PoolSize, opts.MinIdleConns, opts.MaintNotificationsConfig = 1, 0, noMaintenance()
	opts.PipelinePoolSize, opts.PipelineMinIdleConns = -1, 0 // no second pool
	opts.Dialer = dialer(func(ctx context.Context, network, addr string) (net.Conn, error) {
		conn, err := dial(ctx, network, addr)
		if err != nil {
			return nil, err
		}
		d.mu.Lock()
		defer d.mu.Unlock()
		d.conn = conn
		if d.aborted {
			_ = conn.Close()
		}
		return conn, nil
	}, config)
	d.client = redis.NewClient(&opts)
	return d
}

// run calls f, and breaks the connection if ctx ends first. Its calls must not overlap.
func (d *direct) run(ctx context.Context, f func(context.Context)) {
	done := make(chan struct{})
	stop := context.AfterFunc(ctx, func() {
		defer close(done)
		d.mu.Lock()
		defer d.mu.Unlock()
		d.aborted = true
		if d.conn != nil {
			_ = d.conn.Close()
		}
	})
	f(withoutDeadline{ctx})
	if stop() {
		return
	}
	<-done
	d.mu.Lock()
	defer d.mu.Unlock()
	d.aborted = false
}

// withoutDeadline hides a context's deadline, at which the driver would fail a moment before
// the context says why.
type withoutDeadline struct{ context.Context }

func (withoutDeadline) Deadline() (time.Time, bool) { return time.Time{}, false }
