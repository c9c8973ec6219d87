package anylock

import (
	"context"
	"errors"
	"time"

	"github.com/anylock/anylock/backend"
)

// quarantinePoll is how often a call that waits asks whether a quarantine is over.
const quarantinePoll = time.Second

// WithQuarantine sets how long a store grants nothing after it may have forgotten
// locks, as Redis can in a restart and a database in a failover. It is from 100 ms to
// a day, by default 15 s. Give every client of a store the same.
//
// A lease is trusted for at most d past its last renewal, whatever its TTL. So a
// greater d rides out longer outages, and costs a longer pause after a loss.
//
// Zero turns the quarantine off, for a throw-away server. A store that does not
// forget, such as etcd, has none and ignores this.
func WithQuarantine(d time.Duration) ClientOption { return func(c *config) { c.quarantine = &d } }

func quarantineOf(err error) (*backend.QuarantineError, bool) {
	return errors.AsType[*backend.QuarantineError](err)
}

// quarantinePause returns how long to sleep before asking again.
func quarantinePause(err error) time.Duration {
	q, _ := quarantineOf(err)
	return min(max(q.Left, time.Millisecond), quarantinePoll)
}

// logQuarantine writes one line for each quarantine, however many calls meet it.
func (c *Client) logQuarantine(ctx context.Context, err error) {
	q, _ := quarantineOf(err)
	now := time.Now()
	c.mu.Lock()
	known := now.Before(c.quarantineEnd)
	if !known {
		c.quarantineEnd = now.Add(q.Left + quarantinePoll)
	}
	c.mu.Unlock()
	if !known {
		c.quarantineLog.WarnContext(ctx, "store in quarantine", "error", q)
	}
}
