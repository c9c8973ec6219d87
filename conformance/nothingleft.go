package conformance

import (
	"context"
	"fmt"
	"maps"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"time"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/backend"
)

// A failed or cancelled Lock leaves no claim, an idle name leaves no trace, and
// Close leaves no goroutine.
var nothingLeft = []testCase{
	{name: "IdleNames", run: idleNames},

	{name: "RefusedAndCancelled", run: func(s *scene) {
		holder, other := s.client(s.long()), s.client(s.long())
		l := holder.take(name)
		other.busy(name)
		_, err := other.Lock(s.ctx, name, anylock.WithMaxWait(50*time.Millisecond))
		s.is(err, anylock.ErrBusy)
		other.sees(name, 1)
		other.queue(name).giveUp()
		other.sees(name, 1)
		holder.unlock(l)
		other.take(name)
	}},

	{name: "CancelRacesHandOff", run: func(s *scene) {
		holder, waiter := s.client(s.long()), s.client(s.long())
		for round := range 20 {
			l := holder.lock(name)
			p := waiter.queue(name)
			s.spawn(func() {
				time.Sleep(time.Duration(round) * 100 * time.Microsecond)
				p.cancel()
			})
			holder.unlock(l)
			s.await(p.done, generous, "Lock returns")
			if p.err == nil {
				waiter.unlock(p.lease)
			}
			holder.sees(name, 0)
		}
	}},

	{name: "GrantLostThenCancelled", run: func(s *scene) {
		c, observer := s.faulty(s.long()).warm(), s.client(s.long())
		p := s.loseGrant(c, observer)
		c.link.Cut()
		p.giveUp()
		s.sleep(short / 2)
		c.link.Heal()
		observer.lock(name)
	}},

	{name: "GrantLostThenRetried", run: func(s *scene) {
		c, observer := s.faulty(s.long()).warm(), s.client(s.long())
		p := s.loseGrant(c, observer)
		c.link.Cut()
		c.link.Heal()
		l := p.granted(generous)
		observer.sees(name, 1)
		c.unlock(l)
		observer.take(name)
	}},

	{name: "GrantWithheldThenCancelled", run: func(s *scene) {
		c, observer := s.faulty(s.long()).warm(), s.client(s.long())
		s.loseGrant(c, observer).giveUp()
		c.link.Heal()
		observer.lock(name)
	}},

	{name: "ReleaseReplyLost", run: func(s *scene) {
		c, observer := s.faulty(s.long()).warm(), s.client(s.long())
		l := c.take(name)
		c.link.HoldReplies()
		unlocked := s.spawn(func() { c.unlock(l) })
		s.eventually(generous, "a reply is held back", c.link.Held)
		c.link.Cut()
		c.link.Heal()
		<-unlocked
		observer.lock(name)
	}},

	{name: "UnlockDuringOutage", run: func(s *scene) {
		c, observer := s.faulty(s.long()), s.client(s.long())
		l := c.take(name)
		c.link.Cut()
		s.must(l.Unlock(s.timeout(short / 2)))
		c.link.Heal()
		observer.lock(name)
	}},

	{name: "ReleaseOvertakesAcquire", run: func(s *scene) {
		c, observer := s.faulty(s.long()).warm(), s.client(s.long())
		c.holdAcquire().giveUp()
		c.link.Strand()
		c.ready().warm()
		s.sleep(short / 2) // the clean-up is behind the call, where nothing can wait for it
		c.link.Deliver()
		s.sleep(short / 4)
		observer.lock(name)
	}},

	// Here no copy of the release can be stranded with the acquire, and follow it in.
	{name: "RetryOvertakesAcquire", run: func(s *scene) {
		c, observer := s.faulty(s.long()).warm(), s.client(s.long())
		p := c.holdAcquire()
		c.link.Strand()
		l := p.granted(generous)
		c.link.Deliver()
		s.sleep(short / 4)
		c.unlock(l)
		observer.lock(name)
	}},

	{name: "CloseReleases", run: func(s *scene) {
		c, observer := s.client(s.long()), s.client(s.long())
		l := c.take(name)
		observer.take("other")
		p := c.queue("other")
		s.must(c.Close())
		s.is(l.Err(), anylock.ErrClosed)
		s.await(p.done, generous, "the wait ends")
		s.is(p.err, anylock.ErrClosed)
		observer.lock(name)
		observer.sees("other", 1)
	}},

	{name: "CloseEndsGoroutines", alone: true, run: func(s *scene) {
		before := goroutines()
		c := s.client(s.long()).warm()
		c.take(name)
		p := c.queue(name)
		s.must(c.Close())
		<-p.done
		for deadline := time.Now().Add(generous); ; s.sleep(10 * time.Millisecond) {
			left := goroutines()
			maps.DeleteFunc(left, func(id, _ string) bool { return before[id] != "" })
			if len(left) == 0 {
				return
			}
			s.expect(time.Now().Before(deadline), "goroutines outlive Close:\n%s", strings.Join(slices.Collect(maps.Values(left)), "\n\n"))
		}
	}},
}

// loseGrant starts a Lock that the store grants, and holds the answer back.
func (s *scene) loseGrant(c, observer *client) *pending {
	// A store that needs several requests for a new name gets one that exists.
	c.unlock(c.take(name))
	observer.sees(name, 0)
	c.link.HoldReplies()
	p := c.start(name)
	s.eventually(generous, "a reply is held back", c.link.Held)
	s.sleep(50 * time.Millisecond) // in case that was a heartbeat's
	p.waiting()
	return p
}

// holdAcquire starts a Lock, and holds its request back.
func (c *client) holdAcquire() *pending {
	c.link.HoldRequests()
	p := c.start(name)
	c.s.eventually(generous, "the request is held back", c.link.Held)
	c.s.sleep(50 * time.Millisecond) // for the rest of it, on a store of several nodes
	return p
}

func idleNames(s *scene) {
	c, dead := s.client(s.long()), s.faulty(short)
	for i, limit := range []int{backend.Exclusive, backend.Shared, 3} {
		name := fmt.Sprint(i)
		l := c.take(name, mode(limit))
		c.busy(name)
		c.queue(name).giveUp()
		c.sees(name, 1)
		p := c.queue(name)
		c.unlock(l)
		c.unlock(p.granted(generous))
		dead.take("abandoned"+name, mode(limit))
	}
	c.release(c.claim("never acquired", backend.Exclusive))
	_, err := c.Once(s.ctx, "job", time.Now(), func(context.Context, anylock.Lease) error { return nil })
	s.must(err)
	s.must(c.Forget(s.ctx, "job"))
	dead.link.Cut()

	s.awaitNoTraces(s.takeover() + s.info.Grace + generous)
}

func (s *scene) awaitNoTraces(limit time.Duration) {
	// A store may need some client to be at work for its sweeping to go on.
	elsewhere := s.client(s.long(), anylock.WithNamespace("u"+s.namespace))
	defer elsewhere.Close()
	for deadline := time.Now().Add(limit); ; s.sleep(short / 4) {
		elsewhere.warm()
		// After a restart, the client behind Traces may still be looking for its server.
		traces, err := s.Traces(s.ctx, s.namespace)
		if err == nil && len(traces) == 0 {
			return
		}
		s.expect(time.Now().Before(deadline), "idle names left %q, with error %v", traces, err)
	}
}

// serverStack matches the goroutines that look after this project's test servers,
// which come and go as those dial each other.
var serverStack = regexp.MustCompile(`/anylock/internal/testenv[./]`)

// goroutines returns each stack by its goroutine's number.
func goroutines() map[string]string {
	buf := make([]byte, 16<<20)
	stacks := map[string]string{}
	for stack := range strings.SplitSeq(string(buf[:runtime.Stack(buf, true)]), "\n\n") {
		if id, _, _ := strings.Cut(stack, " ["); !serverStack.MatchString(stack) {
			stacks[id] = stack
		}
	}
	return stacks
}
