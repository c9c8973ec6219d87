package anylock

import (
	"context"
	"errors"
	"math/rand/v2"
	"time"

	"github.com/anylock/anylock/backend"
)

// A call of the client, such as TryLock or Ping, makes one request to the store, or more
// if that fails.
const (
	// requestTimeout bounds a request that has no lease to keep alive.
	requestTimeout = 4 * time.Second
	// minTimeout is the least time that any request is given.
	minTimeout = 250 * time.Millisecond
	// A call that does not wait for others gives up at its first failure after
	// retryWindow, and in any case after callTimeout.
	retryWindow = 2 * time.Second
	callTimeout = 4500 * time.Millisecond
	// firstRetryWindow takes the place of retryWindow while a call has failed only once. To find
	// a connection dead can take seconds, and the next one then answers at once.
	firstRetryWindow = callTimeout - time.Second
)

// retryWindowAfter returns the window of a call that has failed. earlier is what it met before that.
func retryWindowAfter(earlier error) time.Duration {
	if errors.Is(earlier, ErrUnavailable) {
		return retryWindow
	}
	return firstRetryWindow
}

// timeouts sets the timeouts of one claim's requests from how the earlier ones went.
// A dead connection calls for a short timeout, and a slow store for a long one.
type timeouts struct {
	latency time.Duration // of the last answer
	steady  time.Duration // the lesser of the last two, so that one stall does not count; zero until there are two
	missed  int           // requests that have timed out since
}

// doubled returns d, doubled for each request that has timed out.
func (t *timeouts) doubled(d time.Duration) time.Duration { return d << min(t.missed, 16) }

// forHolder bounds one try at renewing a lease that was granted for length, and has left.
// The first try has time for two round trips of a fifth of the length each. If it hangs through
// an outage of a third of the length, there is still time for another, unless the store is always that slow.
func (t *timeouts) forHolder(length, left time.Duration) time.Duration {
	longest := length * 9 / 20
	usual := min(t.doubled(10*time.Second), longest, left*3/4)
	forSlowStore := min(2*t.latency, longest)
	timeout := max(usual, forSlowStore, minTimeout)
	if left-timeout < t.steady {
		return max(timeout, left) // another try would come too late
	}
	return timeout
}

// forWaiter bounds one try at renewing a claim that waits. A waiter has only its place to
// lose, so it is the quicker to try again.
func (t *timeouts) forWaiter(ttl time.Duration) time.Duration {
	usual := min(t.doubled(min(3*time.Second, ttl/5)), ttl*9/20)
	forSlowStore := min(2*t.latency, ttl*9/20)
	return max(usual, forSlowStore, minTimeout)
}

func (t *timeouts) record(took, timeout time.Duration, err error) {
	if err == nil {
		*t = timeouts{latency: took, steady: min(took, t.latency)}
	} else if took >= timeout {
		t.missed++
	}
}

// send makes one request for a claim that waits or holds, and records how it went.
func (cl *claim) send(ctx context.Context, timeout time.Duration, request func(context.Context) (status, error)) (status, error) {
	start := time.Now()
	ctx, cancel := cl.interruptible(ctx, timeout)
	defer cancel()
	got, err := request(ctx)
	cl.timeouts.record(time.Since(start), timeout, err)
	return got, classify(err)
}

// backoff spaces out tries. Its zero value starts short, since the commonest
// failure is one stale connection.
type backoff struct{ last time.Duration }

// next returns the next pause: with jitter, and at most limit.
func (b *backoff) next(limit time.Duration) time.Duration {
	grown := max(2*b.last, 4*time.Millisecond)
	b.last = max(min(grown, limit, time.Second), time.Millisecond)
	return b.last/2 + rand.N(b.last/2)
}

// sleep waits for the next pause, and reports whether ctx lives.
func (b *backoff) sleep(ctx context.Context, limit time.Duration) bool {
	return sleep(ctx, b.next(limit))
}

// sleep waits for d, and reports whether ctx lives.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}

// withTimeout runs one request for at most timeout.
func withTimeout(ctx context.Context, timeout time.Duration, request func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	return classify(request(ctx))
}

// call is retry for a request that starts a piece of work, which a closed client refuses.
func (c *Client) call(ctx context.Context, request func(context.Context) error) error {
	if c.closed.Load() {
		return ErrClosed
	}
	return c.retry(ctx, request)
}

// retry runs a request that is safe to repeat, riding out a short failure.
func (c *Client) retry(ctx context.Context, request func(context.Context) error) error {
	var pause backoff
	var lastErr error
	start := time.Now()
	for ctx.Err() == nil {
		if c.background.Err() != nil {
			return ErrClosed
		}
		err := withTimeout(ctx, min(requestTimeout, callTimeout-time.Since(start)), request)
		if !errors.Is(err, ErrUnavailable) || backend.IsQuarantine(err) {
			return err
		}
		if hasEnded(ctx) {
			break
		}
		if time.Since(start) >= retryWindowAfter(lastErr) {
			return err
		}
		lastErr = err
		pause.sleep(ctx, minTimeout)
	}
	return interrupted(ctx, lastErr)
}

// hasEnded reports whether ctx has ended. A driver that sets a socket's deadline from
// ctx can fail just before ctx's own timer fires, so past the deadline it waits for that.
func hasEnded(ctx context.Context) bool {
	if deadline, ok := ctx.Deadline(); ok && !time.Now().Before(deadline) {
		<-ctx.Done()
	}
	return ctx.Err() != nil
}
