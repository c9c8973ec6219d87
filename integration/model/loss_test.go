//go:build slow

package model_test

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/internal/claimid"
	"github.com/anylock/anylock/internal/testenv/locktest"
)

var (
	lossSeed   = flag.Uint64("loss.seed", 1, "the seed of the search among losses")
	lossRounds = flag.Int("loss.rounds", 12, "how many losses each store has")
)

// These are short, so that a search sees many quarantines end and many claims expire.
const (
	quarantine = 400 * time.Millisecond
	shortTTL   = quarantine / 2
	longTTL    = 2 * quarantine
)

// TestLosses mixes losses, reclaims, releases, revocations and late requests at random.
// Without a quarantine, the same search must find an overlap.
func TestLosses(t *testing.T) {
	for name, start := range forgetfulStores {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			store := start(t)
			s := newSearch(t, store, quarantine)
			for round := 0; round < *lossRounds || s.reclaims == 0 || s.handOffs == 0; round++ {
				s.round()
				if s.violation != nil {
					t.Fatalf("in round %d: %v, after:\n%s", round, s.violation, strings.Join(s.history[max(len(s.history)-400, 0):], "\n"))
				}
				if round > 20**lossRounds {
					t.Fatalf("the search showed nothing: %d reclaims, %d hand-offs", s.reclaims, s.handOffs)
				}
			}
			t.Logf("%d grants, %d of them to waiters; %d reclaims; %d late requests", s.grants, s.handOffs, s.reclaims, s.deliveries)

			control := newSearch(t, store, 0)
			for round := 0; control.violation == nil; round++ {
				control.round()
				if round > 200 {
					t.Fatal("without a quarantine, the search found nothing")
				}
			}
		})
	}
}

// search plays the core for a few hosts, and judges each grant.
type search struct {
	*testing.T
	*rand.Rand
	store      forgetfulStore
	quarantine time.Duration
	hosts      []backend.Backend
	namespace  string

	claims []*attempt // those that their hosts have not given up
	late   []func()   // requests that are on their way
	// The highest token that each name has had: of any lease, and of an exclusive one.
	last, lastExclusive map[string]int64

	grants, handOffs, reclaims, deliveries int
	violation                              error
	history                                []string
}

type attempt struct {
	backend.Ticket
	host backend.Backend
	// validUntil is when the lease ends. It is zero for a waiter.
	validUntil time.Time
	// forgotten is set if the store has surely lost the claim since its last renewal.
	forgotten bool
}

func newSearch(t *testing.T, store forgetfulStore, length time.Duration) *search {
	s := &search{
		T: t, Rand: rand.New(rand.NewPCG(*lossSeed, 0)), store: store, quarantine: length, namespace: "loss" + claimid.New(),
		last: map[string]int64{}, lastExclusive: map[string]int64{},
	}
	for range 3 {
		host := locktest.OpenBackend(t, store.url)
		host.(backend.Quarantiner).SetQuarantine(length)
		s.hosts = append(s.hosts, host)
	}
	return s
}

// round works the store, has it forget some or all of that, and works on until it grants again.
func (s *search) round() {
	s.work(10 + s.IntN(30))
	s.store.save()
	s.note("saved", backend.Claim{}, nil)
	saved := time.Now()
	s.work(s.IntN(30))
	whole := s.IntN(3) == 0
	s.store.lose(s.Rand, whole)
	s.note("lost", backend.Claim{}, whole)
	for _, a := range s.claims {
		a.forgotten = whole || a.Until.Add(-a.TTL).After(saved)
	}
	s.work(s.IntN(20))
	for end := time.Now().Add(s.quarantine * 5 / 4); ; time.Sleep(quarantine / 40) {
		s.work(4)
		if time.Now().After(end) {
			return
		}
	}
}

func (s *search) work(steps int) {
	for range steps {
		var a *attempt
		if len(s.claims) > 0 {
			a = s.claims[s.IntN(len(s.claims))]
		}
		switch dice := s.IntN(20); {
		case a == nil || dice < 5 && len(s.claims) < 12:
			s.acquire(dice == 0)
		case dice < 14:
			s.renew(a)
		case dice < 16:
			s.giveUp(a, dice == 14)
		case dice == 16:
			copied := a.Ticket
			s.late = append(s.late, func() {
				_, err := a.host.Renew(s.ctx(), copied)
				s.note("late renewal", a.Claim, copied.Token, err)
			})
		case dice == 17:
			s.note("revoked", a.Claim, s.host().(backend.Replacer).Replace(s.ctx(), a.Key, a.ID, claimid.Revoked(a.ID)))
		default:
			s.deliver()
		}
	}
}

func (s *search) note(what string, c backend.Claim, outcome ...any) {
	if s.violation == nil {
		line := fmt.Sprintf("%s name=%s %s %.6s limit=%d ttl=%v: %v", time.Now().Format("05.000"), c.Name, what, c.ID, c.Limit, c.TTL, outcome)
		s.history = append(s.history, line)
	}
}

func (s *search) host() backend.Backend { return s.hosts[s.IntN(len(s.hosts))] }

func (s *search) ctx() context.Context {
	ctx, cancel := context.WithTimeout(s.Context(), locktest.Generous)
	s.Cleanup(cancel)
	return ctx
}

func (s *search) deliver() {
	if len(s.late) > 0 {
		i := s.IntN(len(s.late))
		request := s.late[i]
		s.late = slices.Delete(s.late, i, i+1)
		s.deliveries++
		request()
	}
}

func (s *search) acquire(late bool) {
	a := &attempt{host: s.host()}
	a.Claim = backend.Claim{
		Key: backend.Key{Namespace: s.namespace, Name: fmt.Sprint(s.IntN(3))}, ID: claimid.New(),
		Limit: []int{1, 1, 1, 0, 0, 2, 2}[s.IntN(7)], TTL: []time.Duration{shortTTL, longTTL, longTTL}[s.IntN(3)], Try: s.IntN(2) == 0,
	}
	if late {
		s.late = append(s.late, func() {
			got, err := a.host.Acquire(s.ctx(), a.Claim)
			s.note("late acquire", a.Claim, got.Token, err)
		})
		s.giveUp(a, s.IntN(2) == 0)
		return
	}
	sent := time.Now()
	got, err := a.host.Acquire(s.ctx(), a.Claim)
	s.note("acquire", a.Claim, got.Token, err)
	if _, quarantined := errors.AsType[*backend.QuarantineError](err); quarantined || errors.Is(err, backend.ErrBusy) {
		return
	}
	if err != nil {
		s.giveUp(a, false)
		return
	}
	s.claims = append(s.claims, a)
	s.take(a, got, sent)
}

func (s *search) renew(a *attempt) {
	sent := time.Now()
	if a.Held && !sent.Before(a.validUntil) {
		s.giveUp(a, false)
		return
	}
	got, err := a.host.Renew(s.ctx(), a.Ticket)
	s.note("renewal", a.Claim, got.Token, err)
	switch {
	case errors.Is(err, backend.ErrLost) || a.Held && !time.Now().Before(a.validUntil):
		s.giveUp(a, false)
	case err != nil:
	case a.Held && (!got.Held || got.Token != a.Token):
		s.violation = fmt.Errorf("a renewal turned %+v into %+v", a.Ticket, got)
	default:
		if a.Held && a.forgotten {
			s.reclaims++
		} else if !a.Held && got.Held {
			s.handOffs++
		}
		s.take(a, got, sent)
	}
}

// giveUp ends a claim on its host's side, and then releases it as the core does.
func (s *search) giveUp(a *attempt, late bool) {
	s.claims = slices.DeleteFunc(s.claims, func(other *attempt) bool { return other == a })
	s.note("given up", a.Claim)
	release := func() {
		wasLive, err := a.host.Release(s.ctx(), a.Claim)
		s.note("release", a.Claim, wasLive, err)
		if !wasLive {
			_, _ = a.host.Release(s.ctx(), backend.Claim{Key: a.Key, ID: claimid.Revoked(a.ID)})
		}
	}
	if late {
		s.late = append(s.late, release)
	} else {
		release()
	}
}

// take keeps the answer to a request that was sent at sent.
func (s *search) take(a *attempt, got backend.Ticket, sent time.Time) {
	granted := got.Held && !a.Held
	a.Ticket, a.forgotten = got, false
	if !got.Held {
		return
	}
	span := got.Until.Sub(sent)
	if s.quarantine > 0 {
		span = min(span, s.quarantine)
	}
	a.validUntil = sent.Add(span * 19 / 20)
	if granted && time.Now().Before(a.validUntil) {
		s.judge(a)
	}
}

func (s *search) judge(granted *attempt) {
	s.grants++
	var live []int
	now := time.Now()
	for _, a := range s.claims {
		if a.Name == granted.Name && now.Before(a.validUntil) {
			live = append(live, a.Limit)
		}
	}
	name, token, exclusive := granted.Name, granted.Token, granted.Limit == backend.Exclusive
	switch {
	case backend.Admitted(live) < len(live):
		s.violation = fmt.Errorf("holders with the limits %v are live together", live)
	case token <= s.lastExclusive[name] || exclusive && token <= s.last[name]:
		s.violation = fmt.Errorf("token %d with limit %d came after %d, and the exclusive %d", token, granted.Limit, s.last[name], s.lastExclusive[name])
	}
	s.last[name] = max(s.last[name], token)
	if exclusive {
		s.lastExclusive[name] = token
	}
}
