package queue_test

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/backend/queue"
)

const ttl = 2 * time.Second

var start = time.Unix(1_000_000, 0)

func claim(id string, limit int) backend.Claim {
	return backend.Claim{Key: backend.Key{Name: "name"}, ID: id, Owner: "owner of " + id, Limit: limit, TTL: ttl}
}

// history is a queue, and what a witness of its requests expects of it.
type history struct {
	queue    *queue.Queue
	now      time.Time
	steps    []string
	arrivals int
	live     []witnessed // in order of arrival
}

type witnessed struct {
	id      string
	limit   int
	token   int64
	expires time.Time
	held    bool
}

func (h history) clone(step string) history {
	h.queue = queue.Restore(h.queue.Claims(), h.queue.Refused())
	h.live = slices.Clone(h.live)
	h.steps = append(slices.Clone(h.steps), step)
	return h
}

// holds states the rule afresh: no claim up to the ith has a limit of i or less.
func (h *history) holds(i int) bool {
	return !slices.ContainsFunc(h.live[:i+1], func(c witnessed) bool { return c.limit != backend.Shared && c.limit <= i })
}

func (h *history) checkTicket(at int, got backend.Ticket, err error) error {
	var token int64
	if h.holds(at) {
		token = h.live[at].token
	}
	if err != nil || got.ID != h.live[at].id || got.Held != h.holds(at) || got.Token != token {
		return fmt.Errorf("got %+v, %v; want held=%v and token %d", got, err, h.holds(at), token) //nolint:errorlint // err may be nil
	}
	return nil
}

func (h *history) acquire(limit int, try bool) error {
	h.arrivals++
	c := claim(fmt.Sprint("claim", h.arrivals), limit)
	c.Try = try
	last := len(h.live)
	h.live = append(h.live, witnessed{id: c.ID, limit: limit, token: int64(h.arrivals), expires: h.now.Add(ttl)})
	got, err := h.queue.Acquire(c, int64(h.arrivals), h.now)
	if !try || h.holds(last) {
		return h.checkTicket(last, got, err)
	}
	h.live = h.live[:last]
	if !errors.Is(err, backend.ErrBusy) {
		return fmt.Errorf("a try that would wait gave %+v", got)
	}
	return nil
}

func (h *history) renew(at int) error {
	h.live[at].expires = h.now.Add(ttl)
	got, err := h.queue.Renew(h.live[at].id, ttl, h.now)
	return h.checkTicket(at, got, err)
}

func (h *history) release(at int) error {
	id := h.live[at].id
	h.live = slices.Delete(h.live, at, at+1)
	if !h.queue.Release(id, h.now) {
		return errors.New("a live claim was not found")
	}
	return h.checkLost(id)
}

func (h *history) replace(at int) error {
	id := h.live[at].id
	h.live[at].id += "'"
	return errors.Join(h.queue.Replace(id, h.live[at].id, h.now), h.checkLost(id))
}

func (h *history) pass(d time.Duration) (err error) {
	h.now = h.now.Add(d)
	h.live = slices.DeleteFunc(h.live, func(c witnessed) bool {
		expired := !h.now.Before(c.expires)
		if expired {
			err = errors.Join(err, h.checkLost(c.id))
		}
		return expired
	})
	return err
}

func (h *history) checkLost(id string) error {
	_, renewErr := h.queue.Renew(id, ttl, h.now)
	if !errors.Is(renewErr, backend.ErrLost) || !errors.Is(h.queue.Replace(id, "other", h.now), backend.ErrLost) {
		return fmt.Errorf("%s came back", id)
	}
	return nil
}

func (h *history) checkEntries() error {
	entries := h.queue.Entries()
	if len(entries) != len(h.live) {
		return fmt.Errorf("the queue lists %+v, want %+v", entries, h.live)
	}
	for i, e := range entries {
		c := &h.live[i]
		switch {
		case e.ID != c.id || e.Held != h.holds(i) || !e.Expires.Equal(c.expires) || (e.Token == c.token) != e.Held:
			return fmt.Errorf("entry %d is %+v, want %+v", i, e, c)
		case h.queue.Waits(c.id) == e.Held:
			return fmt.Errorf("%s is listed with held=%t, and Waits says the same", c.id, e.Held)
		case c.held && !e.Held:
			return fmt.Errorf("%s has stopped holding", c.id)
		case e.Held && e.Limit != backend.Shared && len(h.queue.Holders()) > e.Limit:
			return fmt.Errorf("%s holds beside more than its limit allows", c.id)
		case c.expires.Before(h.queue.NextExpiry()):
			return fmt.Errorf("%s expires before the next expiry", c.id)
		}
		c.held = e.Held
	}
	return nil
}

// explore tries every sequence of depth more steps, and counts them.
func explore(t *testing.T, h history, depth int) (sequences int) {
	if depth == 0 {
		return 1
	}
	try := func(name string, step func(*history) error) {
		next := h.clone(name)
		if err := errors.Join(step(&next), next.checkEntries()); err != nil {
			t.Fatalf("after %q: %v", next.steps, err)
		}
		sequences += explore(t, next, depth-1)
	}
	for limit := range 3 {
		try(fmt.Sprint("lock with limit ", limit), func(h *history) error { return h.acquire(limit, false) })
		try(fmt.Sprint("try with limit ", limit), func(h *history) error { return h.acquire(limit, true) })
	}
	for at := range h.live {
		try(fmt.Sprint("renew ", at), func(h *history) error { return h.renew(at) })
		try(fmt.Sprint("release ", at), func(h *history) error { return h.release(at) })
		try(fmt.Sprint("replace ", at), func(h *history) error { return h.replace(at) })
	}
	try("half a TTL passes", func(h *history) error { return h.pass(ttl / 2) })
	return sequences
}

func TestEveryHistoryOfFiveSteps(t *testing.T) {
	if sequences := explore(t, history{queue: new(queue.Queue), now: start}, 5); sequences < 100_000 {
		t.Errorf("only %d sequences were tried", sequences)
	}
}

// One queue lives through it all, so what it keeps beside its claims must stay true.
func TestALongHistory(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	woken := map[string]bool{}
	h := history{queue: &queue.Queue{Wake: func(id string) { woken[id] = true }}, now: start}
	limits := []int{backend.Shared, backend.Shared, backend.Exclusive, 2, 3, 5, 5}
	for step := range 20_000 {
		waiters := h.queue.Claims()[len(h.queue.Holders()):]
		clear(woken)
		var err error
		switch choice := random.IntN(10); {
		case choice < 4 || len(h.live) == 0:
			err = h.acquire(limits[random.IntN(len(limits))], choice == 0)
		case choice < 6:
			err = h.renew(random.IntN(len(h.live)))
		case choice == 6:
			err = h.release(random.IntN(len(h.live)))
		case choice == 7:
			err = h.replace(random.IntN(len(h.live)))
		default:
			err = h.pass(time.Duration(random.Int64N(int64(ttl / 5))))
		}
		if err := errors.Join(err, h.checkEntries()); err != nil {
			t.Fatalf("at step %d: %v", step, err)
		}
		for _, c := range waiters {
			if woken[c.ID] == h.queue.Waits(c.ID) {
				t.Fatalf("at step %d: %s was woken: %t, and Waits says the same", step, c.ID, woken[c.ID])
			}
		}
	}
}

func TestASecondReleaseProlongsTheRefusal(t *testing.T) {
	var q queue.Queue
	q.Release("late", start)
	q.Release("late", start.Add(time.Second))
	if _, err := q.Acquire(claim("late", backend.Exclusive), 1, start.Add(queue.RefusalTime)); !errors.Is(err, queue.ErrOvertaken) {
		t.Errorf("the late Acquire gave %v", err)
	}
	q.Expire(start.Add(queue.RefusalTime + time.Second))
	if !q.Empty() {
		t.Errorf("the refusal outlasts its time: %v", q.Refused())
	}
}

func TestReleaseRefusesTheAcquireThatItOvertook(t *testing.T) {
	var q queue.Queue
	if q.Release("late", start) {
		t.Error("a claim that never came was live")
	}
	lastMoment := start.Add(queue.RefusalTime - time.Nanosecond)
	if _, err := q.Acquire(claim("late", backend.Exclusive), 1, lastMoment); !errors.Is(err, queue.ErrOvertaken) {
		t.Errorf("the late Acquire gave %v", err)
	}
	if q.Len() != 0 || q.Empty() {
		t.Errorf("the queue has %+v and %v, want just the refusal", q.Claims(), q.Refused())
	}
	q.Expire(start.Add(queue.RefusalTime))
	if !q.Empty() {
		t.Errorf("the refusal outlasts its time: %v", q.Refused())
	}
}

// A store that has reclaimed a holder may list it behind a waiter.
func TestMarkHoldersKeepsAHolder(t *testing.T) {
	entries := []backend.Entry{{Limit: 1, Token: 1}, {Limit: 1, Token: 2}, {Limit: 1, Token: 3, Held: true}}
	queue.MarkHolders(entries)
	want := []backend.Entry{{Limit: 1, Token: 1, Held: true}, {Limit: 1}, {Limit: 1, Token: 3, Held: true}}
	if !slices.Equal(entries, want) {
		t.Errorf("got %+v, want %+v", entries, want)
	}
}
