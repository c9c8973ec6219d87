package conformance

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/internal/claimid"
)

// traffic is steady calls of TryLock and Unlock on new names. Each is made when it is
// due, however the earlier ones fare.
type traffic struct {
	offered, granted atomic.Int64
	// stop returns when every call has.
	stop func()
}

// offer starts traffic whose calls each have a deadline.
func (c *client) offer(perSecond int, deadline time.Duration) *traffic {
	ctx, cancel := context.WithCancel(c.s.ctx)
	t, start := &traffic{}, time.Now()
	var calls sync.WaitGroup
	done := c.s.spawn(func() {
		defer calls.Wait()
		for ; ctx.Err() == nil; time.Sleep(2 * time.Millisecond) {
			due := int64(time.Since(start).Seconds() * float64(perSecond))
			for t.offered.Load() < due && ctx.Err() == nil {
				t.offered.Add(1)
				calls.Go(func() { t.call(c, deadline) })
			}
		}
	})
	t.stop = func() {
		cancel()
		<-done
		c.s.stopIfOver()
	}
	return t
}

func (t *traffic) call(c *client, deadline time.Duration) {
	ctx, cancel := context.WithTimeout(c.s.ctx, deadline)
	defer cancel()
	l, err := c.TryLock(ctx, claimid.New()[:16])
	if err != nil {
		c.s.expect(errors.Is(err, anylock.ErrUnavailable) || ctx.Err() != nil, "TryLock of a new name: %v", err)
		return
	}
	t.granted.Add(1)
	_ = l.Unlock(c.s.ctx) // a fault may have cost the lease
}

// during returns how many calls were made in the next d, and how many were granted.
func (t *traffic) during(s *scene, d time.Duration) (offered, granted int64) {
	offered, granted = t.offered.Load(), t.granted.Load()
	s.sleep(d)
	return t.offered.Load() - offered, t.granted.Load() - granted
}

// flows waits for a second in which nine calls of ten are granted.
func (t *traffic) flows(s *scene) {
	s.eventually(2*generous, "steady calls are granted", func() bool {
		offered, granted := t.during(s, time.Second)
		return granted > 0 && granted*10 >= offered*9
	})
}
