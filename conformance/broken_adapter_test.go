package conformance

import (
	"context"
	"iter"
	"maps"
	"strings"
	"sync"
	"time"

	"github.com/anylock/anylock/backend"
)

// toyLine is a host's line to a toy. The suite's faults hit it.
type toyLine struct{ *toy }

func (s *toy) open(u *backend.URL) (backend.Backend, error) {
	if u.Quarantine > 0 {
		toyLine{s}.SetQuarantine(u.Quarantine)
	}
	if s.fault == ignoresParameters {
		return toyLine{s}, nil
	}
	return toyLine{s}, u.Allow()
}

func (s toyLine) Acquire(_ context.Context, c backend.Claim) (backend.Ticket, error) {
	return s.acquire(c)
}

func (s toyLine) Renew(_ context.Context, t backend.Ticket) (backend.Ticket, error) {
	return s.renew(t)
}

func (s toyLine) Release(_ context.Context, c backend.Claim) (bool, error) { return s.release(c), nil }

func (s toyLine) Wait(ctx context.Context, t backend.Ticket) int64 {
	s.wait(ctx, t)
	if s.fault == hintAsGrant && ctx.Err() == nil {
		return time.Now().UnixMicro()
	}
	return 0
}

func (s toyLine) wait(ctx context.Context, t backend.Ticket) {
	if s.fault == ignoresContext {
		deadline, _ := ctx.Deadline()
		var cancel context.CancelFunc
		ctx, cancel = context.WithDeadline(context.Background(), deadline)
		defer cancel()
	}
	for woken := false; ; woken = true {
		s.mu.Lock()
		s.settle()
		q, i, changed := s.queues[s.key(t.Key)], s.find(t.Claim), s.changed
		ready, expiry := i < 0 || q[i].Held, time.Hour
		for _, c := range q {
			if left := time.Until(s.expiry(c)); left > 0 {
				expiry = min(expiry, left)
			}
		}
		s.mu.Unlock()
		if ready || woken && s.fault == herd {
			return
		}
		select {
		case <-changed:
		case <-time.After(expiry):
		case <-ctx.Done():
			return
		}
	}
}

func (s toyLine) List(_ context.Context, f backend.Filter) iter.Seq2[backend.Entry, error] {
	if f.Prefix && s.fault == prefixMatchesWildcard {
		f.Name = strings.TrimSuffix(f.Name, "*")
	}
	var entries []backend.Entry
	s.trip(func() {
		for key, q := range s.queues {
			if key == s.key(f.Key) || f.Prefix && key.Namespace == f.Namespace && strings.HasPrefix(key.Name, f.Name) {
				for _, c := range q {
					entries = append(entries, backend.Entry{
						Name: c.Name, ID: c.ID, Owner: c.Owner, Token: c.Token, Held: c.Held, Limit: c.Limit,
						Since: c.since, Granted: c.granted, Expires: c.Until,
					})
				}
			}
		}
	})
	return func(yield func(backend.Entry, error) bool) {
		for _, e := range entries {
			if !yield(e, nil) {
				return
			}
		}
	}
}

func (s toyLine) Mark(_ context.Context, k backend.Key, n int64) (mark int64, err error) {
	s.trip(func() {
		if n > s.marks[k] || n > 0 && s.fault == markFalls {
			s.marks[k] = n
		}
		mark, err = s.marks[k], s.inQuarantine()
	})
	return mark, err
}

func (s toyLine) Marks(_ context.Context, prefix backend.Key) iter.Seq2[backend.Mark, error] {
	var marks map[backend.Key]int64
	s.trip(func() { marks = maps.Clone(s.marks) })
	return func(yield func(backend.Mark, error) bool) {
		for k, value := range marks {
			selected := k.Namespace == prefix.Namespace && (strings.HasPrefix(k.Name, prefix.Name) || s.fault == marksIgnorePrefix)
			if selected && k.Name != "" && !yield(backend.Mark{Name: k.Name, Value: value}, nil) {
				return
			}
		}
	}
}

func (s toyLine) Replace(_ context.Context, k backend.Key, oldID, newID string) error {
	return s.replace(k, oldID, newID)
}

func (s toyLine) Unmark(_ context.Context, k backend.Key) error {
	s.trip(func() { delete(s.marks, k) })
	return nil
}

func (toyLine) Adopt(context.Context, backend.Ticket) error      { return nil }
func (toyLine) Disown(backend.Ticket)                            {}
func (toyLine) Check(context.Context) ([]backend.Warning, error) { return nil, nil }
func (toyLine) Close() error                                     { return nil }

func (s toyLine) Info() backend.Info {
	s.mu.Lock()
	defer s.mu.Unlock()
	info := backend.Info{Grace: time.Second, Quarantine: s.quarantine, Caveats: []backend.Caveat{backend.OneProcess}}
	if s.fault != nameless {
		info.Store = "toy://"
	}
	return info
}

// toyAdapter makes the mistakes that belong on the host's side of the line.
type toyAdapter struct {
	backend.Backend
	backend.Adopter
	toy      *toy
	answered sync.Map // the IDs whose Acquire it heard back from
}

func (a *toyAdapter) Acquire(ctx context.Context, c backend.Claim) (backend.Ticket, error) {
	t, err := a.Backend.Acquire(ctx, c)
	if err == nil {
		a.answered.Store(c.ID, true)
	}
	return a.stamp(t), err
}

func (a *toyAdapter) Renew(ctx context.Context, t backend.Ticket) (backend.Ticket, error) {
	renewed, err := a.Backend.Renew(ctx, t)
	if err != nil && a.toy.fault == dropsClaimsOnFailure {
		a.toy.release(t.Claim)
	}
	return a.stamp(renewed), err
}

func (a *toyAdapter) Release(ctx context.Context, c backend.Claim) (bool, error) {
	if _, ok := a.answered.Load(c.ID); !ok && c.TTL > 0 && a.toy.fault == orphanAfterLostReply {
		return false, nil
	}
	return a.Backend.Release(ctx, c)
}

func (a *toyAdapter) stamp(t backend.Ticket) backend.Ticket {
	if a.toy.fault == countsFromReply {
		t.Until = time.Now().Add(t.TTL)
	}
	return t
}
