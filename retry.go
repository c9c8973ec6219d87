package anylock

import (
	"context"
	"errors"
	"math/rand/v2"
	"time"
)

const (
	// callTimeout bounds a request that has no lease to keep alive.
	callTimeout = 4 * time.Second
	// A call that does not wait for others gives up at its first failure after
	// patience, and in any case after callLimit.
	patience  = 2 * time.Second
	callLimit = 4500 * time.Millisecond
	// minTry is the least time that any request is given.
	minTry = 250 * time.Millisecond
)

// pace sets the timeouts of one claim's requests from how the earlier ones went.
// A dead connection calls for a short timeout, and a slow store for a long one.
type pace struct {
	answered time.Duration // how long the last answer took
	timeouts int           // since then
}

// grow doubles d for each timeout.
func (p *pace) grow(d time.Duration) time.Duration { return d << min(p.timeouts, 16) }

// renewal bounds one try at renewing a claim that was granted for span. A try
// that hangs through an outage of a third of span leaves time for another.
func (p *pace) renewal(span time.Duration) time.Duration {
	return max(min(p.grow(3*time.Second), span/5), min(2*p.answered, span*2/5), minTry)
}

// try is the function try, and notes how it went.
func (p *pace) try(ctx context.Context, timeout time.Duration, request func(context.Context) error) error {
	start := time.Now()
	err := try(ctx, timeout, request)
	p.note(time.Since(start), timeout, err)
	return err
}

func (p *pace) note(took, timeout time.Duration, err error) {
	if err == nil {
		*p = pace{answered: took}
	} else if took >= timeout {
		p.timeouts++
	}
}

// backoff spaces out tries. Its zero value starts short, since the commonest
// failure is one stale connection.
type backoff struct{ last time.Duration }

// sleep waits, at most limit and with jitter, and reports whether ctx lives.
func (b *backoff) sleep(ctx context.Context, limit time.Duration) bool {
	b.last = max(min(max(2*b.last, 4*time.Millisecond), limit, time.Second), time.Millisecond)
	select {
	case <-time.After(b.last/2 + rand.N(b.last/2)):
		return true
	case <-ctx.Done():
		return false
	}
}

// try runs one request for at most timeout.
func try(ctx context.Context, timeout time.Duration, request func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	return classify(request(ctx))
}

// call is retry for a request that starts a piece of work, which a closed client refuses.
func (c *Client) call(ctx context.Context, request func(context.Context) error) error {
	if c.isClosed() {
		return ErrClosed
	}
	return c.retry(ctx, request)
}

// retry runs a request that is safe to repeat, riding out a short failure.
func (c *Client) retry(ctx context.Context, request func(context.Context) error) error {
	var pause backoff
	var seen error
	for start := time.Now(); ctx.Err() == nil; pause.sleep(ctx, minTry) {
		if c.background.Err() != nil {
			return ErrClosed
		}
		err := try(ctx, min(callTimeout, callLimit-time.Since(start)), request)
		switch {
		case !errors.Is(err, ErrUnavailable) || isQuarantine(err):
			return err
		case over(ctx):
		case time.Since(start) >= patience:
			return err
		default:
			seen = err
		}
	}
	return interrupted(ctx, seen)
}

// over reports whether ctx has ended. A driver that sets a socket's deadline from
// ctx can fail just before ctx's own timer fires; over then waits for that.
func over(ctx context.Context) bool {
	if deadline, ok := ctx.Deadline(); ok && !time.Now().Before(deadline) {
		<-ctx.Done()
	}
	return ctx.Err() != nil
}
