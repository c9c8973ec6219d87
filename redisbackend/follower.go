package redisbackend

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"
)

var errChanged = errors.New("the primary has just changed")

// follower routes requests to one primary, which Sentinel may replace.
type follower struct {
	*inquirer[*node]
	config nodeConfig

	mu      sync.Mutex
	primary *node
	name    string    // tells primary from any other
	named   time.Time // when the inquiry that last named it began
}

// follow returns the primary that an inquiry has named, and leaves the former one.
func (f *follower) follow(name string, opts *redis.Options, began time.Time) (*node, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	switch old := f.primary; {
	case name == f.name:
	case began.Before(f.named):
		return nil, errChanged
	default:
		f.primary, f.name = newNode(opts.Addr, opts, f.config), name
		if old != nil {
			go old.close() // which fails the requests that wait for it
		}
	}
	if began.After(f.named) {
		f.named = began
	}
	return f.primary, nil
}

func (f *follower) find(ctx context.Context, l lane) (verdict[*node], error) {
	v, err := f.current(ctx, l)
	if err != nil {
		return v, fmt.Errorf("asking the sentinels: %w", err)
	}
	return v, nil
}

func (f *follower) do(ctx context.Context, req *request) reply {
	f.enter()
	defer f.leave()
	v, err := f.find(ctx, req.lane)
	if err != nil {
		return reply{err: err}
	}
	r := v.answer.do(ctx, req)
	if mayBeReplaced(r.err) && ctx.Err() == nil {
		f.expire()
	}
	r.confirmed = v.asked
	if newer := f.latest(); newer.answer == v.answer {
		r.confirmed = newer.asked
	}
	return r
}

func (f *follower) primaries(ctx context.Context) ([]*server, error) {
	v, err := f.find(ctx, others)
	if err != nil {
		return nil, err
	}
	return v.answer.primaries(ctx)
}

func (f *follower) close() {
	f.stop() // from here on the rest is only read
	if f.primary != nil {
		f.primary.close()
	}
}
