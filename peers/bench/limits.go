package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"strings"
	"sync"
	"text/tabwriter"
	"time"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/backend"
)

var (
	shrink  = flag.Int("shrink", 1, "with -scale, divide each stated limit by `n`")
	timeout = flag.Duration("timeout", time.Minute, "with -scale, give a load at one of its limit's sizes this long")
)

const (
	// width is how many calls are in flight while a load is built up or taken down.
	width = 256
	// longTTL keeps the renewals of earlier leases out of the cost of later ones.
	longTTL = time.Hour
)

// limits are those that docs/performance.md states.
type limits struct{ name, client, lockAll int }

func limitsOf(url string) limits {
	switch {
	case strings.HasPrefix(url, "etcd"):
		return limits{name: 20_000, client: 250_000, lockAll: 10_000}
	case strings.HasPrefix(url, "zk"), strings.HasPrefix(url, "zookeeper"):
		// One client cannot fill a name.
		return limits{name: 10_000, client: 10_000, lockAll: 10_000}
	}
	return limits{name: 100_000, client: 250_000, lockAll: 10_000}
}

// The waiters come last, since what a failure leaves of them would slow the others.
var limitLoads = []struct {
	name  string
	limit func(limits) int
	run   func(*limitRig, context.Context, int) ([]cost, error)
}{
	{"limit of LockAll", func(l limits) int { return l.lockAll }, (*limitRig).lockAll},
	{"limit of leases", func(l limits) int { return l.client }, (*limitRig).leases},
	{"limit of permits", func(l limits) int { return l.name }, (*limitRig).permits},
	{"limit of waiters", func(l limits) int { return l.name }, (*limitRig).waiters},
}

// A cost is what one item takes.
type cost struct {
	what  string
	value float64
}

func micros(what string, total time.Duration, n int) cost {
	return cost{"µs " + what, total.Seconds() * 1e6 / float64(n)}
}

func kilobytes(what string, total, n int) cost {
	return cost{"KB " + what, float64(total) / 1000 / float64(n)}
}

// atLimits prints each cost at a tenth of its limit and at the limit. It goes on past a load that fails.
func atLimits(ctx context.Context, url string) error {
	if *shrink < 1 || *shrink > 100 {
		return errors.New("-shrink must be between 1 and 100")
	}
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 3, ' ', 0)
	defer table.Flush()
	for _, l := range limitLoads {
		if !ofLoad.MatchString(l.name) {
			continue
		}
		limit := l.limit(limitsOf(url)) / *shrink
		tenth, tenthErr := measureCosts(ctx, url, limit/10, l.run)
		whole, wholeErr := measureCosts(ctx, url, limit, l.run)
		if ctx.Err() != nil {
			return ctx.Err()
		}
		fmt.Fprintf(table, "%s\t%d\t%d\tratio\n", l.name, limit/10, limit)
		for i, c := range tenth {
			if i < len(whole) {
				fmt.Fprintf(table, "  %s\t%.2f\t%.2f\t%.2f\n", c.what, c.value, whole[i].value, whole[i].value/c.value)
			} else {
				fmt.Fprintf(table, "  %s\t%.2f\t–\t–\n", c.what, c.value)
			}
		}
		if err := errors.Join(tenthErr, wholeErr); err != nil {
			fmt.Fprintln(table, err)
		}
	}
	return nil
}

// measureCosts runs a load on a fresh client. On an error it returns the costs that it has.
func measureCosts(ctx context.Context, url string, n int, run func(*limitRig, context.Context, int) ([]cost, error)) ([]cost, error) {
	ctx, cancel := context.WithTimeout(ctx, *timeout)
	defer cancel()
	r, err := openLimitRig(url)
	if err != nil {
		return nil, err
	}
	defer r.Close()
	// The warm-up opens every connection that the load will use.
	_, err = each(4*width, width, func(i int) error {
		return r.Do(ctx, fmt.Sprint("warm", i), func(context.Context, anylock.Lease) error { return nil })
	})
	var costs []cost
	if err == nil {
		costs, err = run(r, ctx, n)
	}
	if err != nil {
		return costs, fmt.Errorf("  FAILED at %d: %.200s", n, strings.ReplaceAll(err.Error(), "\n", "; "))
	}
	return costs, nil
}

// A limitRig is a client whose leases need no renewal, unless the store ties them to a session.
type limitRig struct {
	*anylock.Client
	// joining has an element for each waiter that has yet to be in its queue.
	joining chan struct{}
}

func openLimitRig(url string) (*limitRig, error) {
	u, err := backend.ParseURL(url)
	if err != nil {
		return nil, err
	}
	u.Quarantine = -1 // with one, every lease is renewed every 5 s
	if u.Scheme == "redlock" {
		u.Params["max_ttl"] = longTTL.String()
	}
	b, err := backend.Open(u)
	if err != nil {
		return nil, err
	}
	r := &limitRig{joining: make(chan struct{}, width)}
	r.Client, err = anylock.New(joinCounter{b, r.joining}, anylock.WithDefaults(anylock.WithTTL(longTTL)))
	return r, err
}

type joinCounter struct {
	backend.Backend
	joining <-chan struct{}
}

func (j joinCounter) Acquire(ctx context.Context, c backend.Claim) (backend.Ticket, error) {
	t, err := j.Backend.Acquire(ctx, c)
	if err == nil {
		select {
		case <-j.joining:
		default:
		}
	}
	return t, err
}

// lockAll takes n names in one call, and asks Err once for each, as a loop over them would.
func (r *limitRig) lockAll(ctx context.Context, n int) ([]cost, error) {
	names := make([]string, n)
	for i := range names {
		names[i] = fmt.Sprint("all", n, "-", i)
	}
	before, start := heap(), time.Now()
	all, err := r.LockAll(ctx, names)
	if err != nil {
		return nil, err
	}
	costs := []cost{micros("to lock a name", time.Since(start), n), kilobytes("a name", heap()-before, n)}

	start = time.Now()
	for range names {
		if err := all.Err(); err != nil {
			return costs, err
		}
	}
	costs = append(costs, micros("an Err", time.Since(start), n))

	start = time.Now()
	if err := all.Unlock(ctx); err != nil {
		return costs, err
	}
	return append(costs, micros("to unlock a name", time.Since(start), n)), nil
}

func (r *limitRig) leases(ctx context.Context, n int) ([]cost, error) {
	return holdAll(ctx, n, func(i int) (anylock.Lease, error) { return r.Lock(ctx, fmt.Sprint("lease", n, "-", i)) })
}

func (r *limitRig) permits(ctx context.Context, n int) ([]cost, error) {
	return holdAll(ctx, n, func(int) (anylock.Lease, error) { return r.Lock(ctx, fmt.Sprint("permits", n), anylock.Permits(n)) })
}

// holdAll takes n leases, and unlocks them once it has them all.
func holdAll(ctx context.Context, n int, lock func(i int) (anylock.Lease, error)) ([]cost, error) {
	leases := make([]anylock.Lease, n)
	before, start := heap(), time.Now()
	_, err := each(n, width, func(i int) (err error) {
		leases[i], err = lock(i)
		return err
	})
	if err != nil {
		return nil, err
	}
	costs := []cost{micros("a Lock", time.Since(start), n), kilobytes("a lease", heap()-before, n)}

	start = time.Now()
	if _, err := each(n, width, func(i int) error { return leases[i].Unlock(ctx) }); err != nil {
		return costs, err
	}
	return append(costs, micros("an Unlock", time.Since(start), n)), nil
}

// waiters queues n claims on one name, and times a few hand-offs while the rest wait.
func (r *limitRig) waiters(ctx context.Context, n int) ([]cost, error) {
	name := fmt.Sprint("queue", n)
	holder, err := r.Lock(ctx, name)
	if err != nil {
		return nil, err
	}
	var waiters sync.WaitGroup
	defer waiters.Wait()
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	granted := make(chan anylock.Lease, n)
	wait := func() {
		l, err := r.Lock(ctx, name)
		if err != nil {
			cancel(err)
			return
		}
		granted <- l
	}

	before, start := heap(), time.Now()
	// The last elements fit only when all the waiters have joined.
	for i := range n - 1 + width {
		select {
		case r.joining <- struct{}{}:
		case <-ctx.Done():
			return nil, fmt.Errorf("after %d had joined: %w", max(i-width, 0), context.Cause(ctx))
		}
		if i < n-1 {
			waiters.Go(wait)
		}
	}
	costs := []cost{micros("to join", time.Since(start), n), kilobytes("a waiter", heap()-before, n)}

	handOffs := min(n/2, 100)
	start = time.Now()
	for range handOffs {
		if err := holder.Unlock(ctx); err != nil {
			return costs, err
		}
		select {
		case holder = <-granted:
		case <-ctx.Done():
			return costs, context.Cause(ctx)
		}
	}
	return append(costs, micros("a hand-off", time.Since(start), handOffs)), nil
}
