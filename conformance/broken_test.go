package conformance

import (
	"cmp"
	"context"
	"iter"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/anylock/anylock/backend"
)

// fault is one deliberate mistake.
type fault string

const (
	sound                 fault = "none"
	checkThenSet          fault = "check, then set"
	oneTooMany            fault = "a semaphore that admits one too many"
	waiterSkipsOwnCheck   fault = "a waiter that does not check its own claim"
	hintAsGrant           fault = "a wake-up taken for a grant"
	countsFromReply       fault = "validity counted from the reply"
	expiresEarly          fault = "a store that expires early"
	noOwnerCheck          fault = "release without the owner check"
	checkThenDelete       fault = "check, then delete"
	renewRevives          fault = "renew that revives"
	renewsEveryReader     fault = "renew that extends every reader"
	tokenResetsWhenIdle   fault = "a token that resets when idle"
	tokenOutsideGrant     fault = "a token drawn outside the grant"
	noExpiry              fault = "no expiry"
	deadlinesChain        fault = "dead waiters that expire one after another"
	missesShortening      fault = "a wait that sleeps through a shortened TTL"
	barging               fault = "barging"
	lostWakeUp            fault = "a lost wake-up"
	herd                  fault = "a release that wakes the whole queue"
	orphanAfterLostReply  fault = "an orphan after a lost reply"
	lateAcquireLands      fault = "an acquire that lands after its release"
	permanentCounters     fault = "a permanent key for every name"
	ignoresContext        fault = "a wait that ignores its context"
	dropsClaimsOnFailure  fault = "claims that end with the connection"
	foldsCase             fault = "case-folded names"
	trimsSpaces           fault = "names compared without trailing spaces"
	markFalls             fault = "a mark that can fall"
	prefixMatchesWildcard fault = "a prefix read as a pattern"
	ignoresParameters     fault = "a URL's unknown parameter ignored"
	nameless              fault = "a store with no name"
	replaceDropsClaim     fault = "a replacement that frees the name"
	replaceKeepsOldID     fault = "a replaced ID that still renews"
	marksIgnorePrefix     fault = "marks listed without regard to the prefix"
	ageFromArrival        fault = "a holder's age counted from its arrival"
	noQuarantine          fault = "grants straight after a loss"
	shortQuarantine       fault = "a quarantine of half its length"
	noReclaim             fault = "a holder that cannot reclaim"
	reclaimDrawsToken     fault = "a reclaim with a new token"
	firstReclaimWins      fault = "a reclaim over a successor"
	reclaimsReleased      fault = "a reclaim after a release"
	dropsOldWaiter        fault = "a holder dropped as the waiter that it was"
	hidesItsLoss          fault = "a loss that clients are not told of"
)

// toy is a small store that makes one mistake. Each request takes some time to
// reach it, which gives races their window.
type toy struct {
	fault fault

	mu       sync.Mutex
	token    int64
	requests int
	queues   map[backend.Key][]*toyClaim
	counters map[backend.Key]int64
	marks    map[backend.Key]int64
	released map[string]bool
	changed  chan struct{}

	quarantine time.Duration
	loss       time.Time
}

type toyClaim struct {
	backend.Ticket
	since, granted time.Time
}

func newToy(f fault) *toy {
	return &toy{
		fault: f, quarantine: backend.DefaultQuarantine, changed: make(chan struct{}), released: map[string]bool{},
		queues: map[backend.Key][]*toyClaim{}, counters: map[backend.Key]int64{}, marks: map[backend.Key]int64{},
	}
}

// trip is one round trip. Requests take unequal times, so they overtake each other.
func (s *toy) trip(f func()) {
	s.mu.Lock()
	s.requests++
	delay := time.Duration(1+s.requests*7%10) * 100 * time.Microsecond
	s.mu.Unlock()
	time.Sleep(delay)

	s.mu.Lock()
	defer s.mu.Unlock()
	s.settle()
	f()
	s.settle()
}

func (s *toy) settle() {
	for key, q := range s.queues {
		q = slices.DeleteFunc(q, func(c *toyClaim) bool {
			gone := !time.Now().Before(s.expiry(c)) && s.fault != noExpiry && (c.Held || s.fault != deadlinesChain)
			if gone {
				s.notify()
			}
			return gone
		})
		for _, c := range q[:s.admitted(q)] {
			if !c.Held {
				c.Held = true
				if s.fault != ageFromArrival {
					c.granted = time.Now()
				}
				if s.fault == deadlinesChain {
					c.Until = time.Now().Add(c.TTL)
				}
			}
		}
		s.queues[key] = q
		if len(q) == 0 {
			delete(s.queues, key)
		}
	}
}

func (s *toy) expiry(c *toyClaim) time.Time {
	if s.fault == expiresEarly {
		return c.Until.Add(-c.TTL / 4)
	}
	return c.Until
}

func (s *toy) admitted(q []*toyClaim) int {
	var limits []int
	for _, c := range q {
		limits = append(limits, c.Limit)
		if s.fault == oneTooMany && c.Limit > 1 {
			limits[len(limits)-1]++
		}
	}
	return backend.Admitted(limits)
}

func (s *toy) notify() {
	close(s.changed)
	s.changed = make(chan struct{})
}

func (s *toy) key(k backend.Key) backend.Key {
	switch s.fault {
	case foldsCase:
		k.Name = strings.ToLower(k.Name)
	case trimsSpaces:
		k.Name = strings.TrimRight(k.Name, " ")
	}
	return k
}

func (s *toy) find(c backend.Claim) int {
	return slices.IndexFunc(s.queues[s.key(c.Key)], func(other *toyClaim) bool { return other.ID == c.ID })
}

func (s *toy) draw(key backend.Key) int64 {
	switch s.fault {
	case tokenResetsWhenIdle:
		if q := s.queues[key]; len(q) > 0 {
			return q[len(q)-1].Token + 1
		}
		return 1
	case permanentCounters:
		s.counters[key]++
		return s.counters[key]
	}
	s.token++
	return s.token
}

func (s *toy) acquire(c backend.Claim) (t backend.Ticket, err error) {
	key, sent := s.key(c.Key), time.Now()
	var early int64
	var lookedFree bool
	if s.fault == tokenOutsideGrant || s.fault == checkThenSet {
		s.trip(func() { early, lookedFree = s.draw(key), len(s.queues[key]) == 0 })
	}
	s.trip(func() {
		if err = s.inQuarantine(); err != nil {
			return
		}
		if s.released[c.ID] && s.fault != lateAcquireLands {
			err = backend.ErrLost
			return
		}
		claim := &toyClaim{Ticket: backend.Ticket{Claim: c, Token: s.draw(key), Until: time.Now().Add(c.TTL)}, since: time.Now()}
		if s.fault == tokenOutsideGrant {
			claim.Token = early
		}
		q := append(slices.Clip(s.queues[key]), claim)
		if s.fault == barging {
			q = slices.Insert(slices.Clip(s.queues[key]), s.admitted(s.queues[key]), claim)
		}
		claim.Held = slices.Index(q, claim) < s.admitted(q) || s.fault == checkThenSet && lookedFree
		if c.Try && !claim.Held {
			err = backend.ErrBusy
			return
		}
		s.queues[key], t = q, claim.Ticket
	})
	t.Until = sent.Add(c.TTL)
	return t, err
}

func (s *toy) renew(t backend.Ticket) (_ backend.Ticket, err error) {
	key, sent := s.key(t.Key), time.Now()
	s.trip(func() {
		q, i := s.queues[key], s.find(t.Claim)
		switch {
		case i >= 0 && !t.Held && s.fault == dropsOldWaiter && s.inQuarantine() != nil:
			s.queues[key], err = slices.Delete(q, i, i+1), backend.ErrLost
		case i >= 0:
			if time.Until(q[i].Until) > t.TTL && s.fault != missesShortening {
				s.notify()
			}
			for j, c := range q {
				if j == i || s.fault == renewsEveryReader && c.Limit == backend.Shared {
					c.Until = time.Now().Add(t.TTL)
				}
			}
			t.Held = q[i].Held
		case t.Held && s.inQuarantine() != nil:
			err = s.reclaim(t)
		case s.fault == renewRevives && len(q) == 0:
			s.queues[key] = []*toyClaim{{Ticket: backend.Ticket{Claim: t.Claim, Token: t.Token, Until: time.Now().Add(t.TTL)}}}
		case s.fault == waiterSkipsOwnCheck && !t.Held:
			t.Held = true // nothing is ahead of a claim that is not there
		default:
			err = backend.ErrLost
		}
	})
	t.Until = sent.Add(t.TTL)
	return t, err
}

func (s *toy) release(c backend.Claim) (wasLive bool) {
	key, checked := s.key(c.Key), -1
	if s.fault == checkThenDelete {
		s.trip(func() { checked = s.find(c) })
	}
	s.trip(func() {
		i := s.find(c)
		if s.fault == checkThenDelete {
			i = checked
		} else if s.fault == noOwnerCheck && i < 0 {
			i = 0
		}
		wasLive = 0 <= i && i < len(s.queues[key])
		if wasLive {
			s.queues[key] = slices.Delete(s.queues[key], i, i+1)
			if s.fault != lostWakeUp {
				s.notify()
			}
		}
		wasLive = wasLive || s.inQuarantine() != nil && !s.released[c.ID]
		s.released[c.ID] = true
	})
	return wasLive
}

func (s *toy) replace(k backend.Key, oldID, newID string) (err error) {
	s.trip(func() {
		q, i := s.queues[s.key(k)], s.find(backend.Claim{Key: k, ID: oldID})
		switch {
		case s.find(backend.Claim{Key: k, ID: newID}) >= 0: // a repeat
		case i < 0:
			err = cmp.Or(s.inQuarantine(), backend.ErrLost)
		case s.fault == replaceDropsClaim:
			q[i].ID, q[i].Until = newID, time.Now()
		case s.fault == replaceKeepsOldID:
			s.queues[s.key(k)] = slices.Insert(q, i, &toyClaim{Ticket: q[i].Ticket, since: q[i].since})
			s.queues[s.key(k)][i].ID = newID
		default:
			q[i].ID, s.released[oldID] = newID, true
		}
	})
	return err
}

func (s *toy) traces(_ context.Context, namespace string) (traces []string, _ error) {
	s.trip(func() {
		for _, keys := range []iter.Seq[backend.Key]{maps.Keys(s.queues), maps.Keys(s.counters), maps.Keys(s.marks)} {
			for key := range keys {
				if key.Namespace == namespace {
					traces = append(traces, key.Name)
				}
			}
		}
	})
	return traces, nil
}
