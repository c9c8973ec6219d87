//go:build unix

package dirbackend

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"math"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/anylock/anylock/backend"
)

const (
	poll   = 10 * time.Millisecond
	sweep  = time.Second
	refuse = 3 * time.Second // how long a Release bars its Acquire
)

func init() { backend.Register(open, "dir") }

type store struct {
	dir     string
	turn    chan struct{} // lets one goroutine at a time try the flock
	arrival chan struct{} // lets one Acquire at a time ask for a turn
	waiters sync.Map      // from a waiter's ID to its waiter
	stop    context.CancelFunc
}

type waiter struct {
	file string
	wake func()
}

func open(u *backend.URL) (backend.Backend, error) {
	if err := u.Allow(); err != nil {
		return nil, err
	}
	if len(u.Hosts) > 0 || u.Path == "" {
		return nil, fmt.Errorf("%w: want dir:///path", backend.ErrInvalid)
	}
	ctx, stop := context.WithCancel(context.Background())
	s := &store{dir: u.Path, turn: make(chan struct{}, 1), arrival: make(chan struct{}, 1), stop: stop}
	go s.poll(ctx)
	go s.sweep(ctx)
	return s, nil
}

func (s *store) Acquire(ctx context.Context, c backend.Claim) (t backend.Ticket, err error) {
	select { // so that a crowd of arrivals cannot hold up a Renew or a Release
	case s.arrival <- struct{}{}:
		defer func() { <-s.arrival }()
	case <-ctx.Done():
		return t, ctx.Err()
	}
	err = s.update(ctx, file("queue", c.Key), func(q queue) (queue, error) {
		if refused, err := s.read(file("refused", c.Key)); err != nil {
			return nil, err
		} else if refused.find(c.ID) >= 0 {
			return nil, errors.New("claim was already released")
		}
		// The clock keeps numbers rising after an idle name's file has gone.
		e := backend.Entry{Name: c.Name, ID: c.ID, Owner: c.Owner, Limit: c.Limit, Since: time.Now()}
		if e.Token = e.Since.UnixMicro(); len(q) > 0 {
			e.Token = max(e.Token, q[len(q)-1].entry().Token+1)
		}
		q = append(q, format(e))
		if t = q.extend(len(q)-1, c); c.Try && !t.Held {
			return nil, backend.ErrBusy
		}
		return q, nil
	})
	return t, err
}

func (s *store) Renew(ctx context.Context, t backend.Ticket) (backend.Ticket, error) {
	err := s.update(ctx, file("queue", t.Key), func(q queue) (queue, error) {
		i := q.find(t.ID)
		if i < 0 {
			return nil, backend.ErrLost
		}
		t = q.extend(i, t.Claim)
		return q, nil
	})
	return t, err
}

// extend gives q[i] c.TTL from now, and returns its ticket.
func (q queue) extend(i int, c backend.Claim) backend.Ticket {
	t := backend.Ticket{Claim: c, Held: i < q.holders(), Until: time.Now().Add(c.TTL)}
	e := q[i].entry()
	e.Expires = t.Until
	if q[i] = format(e); t.Held {
		t.Token = e.Token
	}
	return t
}

func (s *store) Release(ctx context.Context, c backend.Claim) (wasLive bool, err error) {
	err = s.update(ctx, file("queue", c.Key), func(q queue) (queue, error) {
		if i := q.find(c.ID); i >= 0 {
			wasLive = true
			return slices.Delete(q, i, i+1), nil
		}
		refused, err := s.read(file("refused", c.Key))
		if err != nil {
			return nil, err
		}
		refused = append(refused, format(backend.Entry{ID: c.ID, Expires: time.Now().Add(refuse)}))
		return q, s.write(file("refused", c.Key), refused)
	})
	return wasLive, err
}

// Wait returns no token: poll reads without the lock, so a claim can look
// expired while its renewal is being written. Renew decides.
func (s *store) Wait(ctx context.Context, t backend.Ticket) int64 {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	s.waiters.Store(t.ID, waiter{file("queue", t.Key), cancel})
	defer s.waiters.Delete(t.ID)
	<-ctx.Done()
	return 0
}

// poll reads each queue once for all its waiters, and wakes those that hold or are gone.
func (s *store) poll(ctx context.Context) {
	for sleep(ctx, poll) {
		// The waiters are copied before the reads, or a new one would seem to be gone.
		waiters, files := map[string]waiter{}, map[string]bool{}
		for id, w := range s.waiters.Range {
			waiters[id.(string)], files[w.(waiter).file] = w.(waiter), true
		}
		for file := range files {
			q, _ := s.read(file) // a failure wakes everyone, and Renew reports it
			for _, c := range q[q.holders():] {
				delete(waiters, c.id)
			}
		}
		for _, w := range waiters {
			w.wake()
		}
	}
}

// sweep removes the files in which all has expired. What fails waits for the next round.
func (s *store) sweep(ctx context.Context) {
	for sleep(ctx, sweep) {
		files, _ := s.files("queue-", "refused-")
		for _, file := range files {
			if q, _ := s.read(file); len(q) == 0 {
				_ = s.update(ctx, file, func(q queue) (queue, error) { return q, nil })
			}
		}
	}
}

// files lists the files that start with one of the prefixes.
func (s *store) files(prefixes ...string) (files []string, err error) {
	all, err := os.ReadDir(s.dir)
	for _, f := range all {
		if slices.ContainsFunc(prefixes, func(p string) bool { return strings.HasPrefix(f.Name(), p) }) {
			files = append(files, f.Name())
		}
	}
	return files, definite(err)
}

func (s *store) List(_ context.Context, f backend.Filter) iter.Seq2[backend.Entry, error] {
	return func(yield func(backend.Entry, error) bool) {
		prefix := file("queue", f.Key)
		if f.Prefix {
			prefix = prefix[:strings.LastIndex(prefix, "-")] // the whole namespace
		}
		files, err := s.files(prefix)
		for ; err == nil && len(files) > 0; files = files[1:] {
			var q queue
			q, err = s.read(files[0])
			holders := q.holders()
			for i, c := range q {
				e := c.entry()
				if e.Held = i < holders; !e.Held {
					e.Token = 0
				}
				if strings.HasPrefix(e.Name, f.Name) && !yield(e, nil) {
					return
				}
			}
		}
		if err != nil {
			yield(backend.Entry{}, err)
		}
	}
}

// Mark keeps the mark as the number of a line that never expires.
func (s *store) Mark(ctx context.Context, k backend.Key, n int64) (int64, error) {
	err := s.update(ctx, file("mark", k), func(q queue) (queue, error) {
		if len(q) > 0 && q[0].entry().Token >= n {
			n = q[0].entry().Token
		} else if n > 0 {
			q = queue{format(backend.Entry{ID: "mark", Token: n, Expires: time.Unix(0, math.MaxInt64)})}
		}
		return q, nil
	})
	return n, err
}

func (s *store) Unmark(ctx context.Context, k backend.Key) error {
	return s.update(ctx, file("mark", k), func(queue) (queue, error) { return nil, nil })
}

func (s *store) Check(context.Context) ([]backend.Warning, error) {
	_, err := s.files()
	return []backend.Warning{{Problem: "files are never synced, so a power cut can lose marks", Fix: "use SQLite"}}, err
}

func (s *store) Info() backend.Info {
	caveats := []backend.Caveat{backend.StoppedWriterBlocks, backend.ServerClock}
	return backend.Info{Store: "dir://" + s.dir, Slack: poll, Grace: refuse + 2*sweep, Caveats: caveats}
}

func (s *store) Close() error {
	s.stop()
	return nil
}
