// Package queue says what each request does to a name's queue, and who waits for whom.
//
// It does no I/O and reads no clock: the caller passes the time, and the same calls
// always give the same queue. An adapter written in Go decides through it. One whose
// store decides, in Lua or in SQL, is tested against it.
package queue

import (
	"container/heap"
	"container/list"
	"errors"
	"maps"
	"time"

	"github.com/anylock/anylock/backend"
)

// RefusalTime is how long a Release that found no claim refuses the Acquire that it
// may have overtaken.
const RefusalTime = 5 * time.Second

// ErrOvertaken is the error of an Acquire whose Release came first.
var ErrOvertaken = errors.New("the claim was released before it was made")

// Queue is what a store keeps for one name. The zero Queue is empty. It must not be copied.
//
// Each request is a method that changes the queue in place. It first drops what has
// expired by now, which is a time on the store's clock. A ticket that it returns has no
// Until: only the adapter knows when it sent the request.
//
// A request touches only the claims that it changes, however long the queue is.
type Queue struct {
	// Wake, if not nil, is given the ID of each claim that comes to hold, leaves or is
	// replaced: a Wait for it must end. It must not call the queue.
	Wake func(id string)

	// Each claim is in all three of these.
	arrivals list.List // of *entry
	byID     map[string]*entry
	byExpiry expiryHeap

	// The claims ahead of firstWaiter hold, or all do if it is nil.
	firstWaiter  *list.Element
	holders      int
	holderLimits map[int]int // how many holders have each limit

	refusals refusals
	now      time.Time // of the latest request
}

// Claim is a claim in its queue.
type Claim struct {
	backend.Claim
	// Token is drawn on arrival, and shown once the claim holds.
	Token          int64
	Since, Expires time.Time
	// Granted is zero until the claim holds.
	Granted time.Time
}

type entry struct {
	Claim
	held      bool
	element   *list.Element // in arrivals
	heapIndex int           // in byExpiry
}

// Restore makes a queue of what [Queue.Claims] and [Queue.Refused] have returned.
func Restore(claims []Claim, refused map[string]time.Time) *Queue {
	q := &Queue{byID: make(map[string]*entry, len(claims)), refusals: restoreRefusals(refused)}
	for _, c := range claims {
		q.add(c)
	}
	return q
}

// Acquire is [backend.Backend.Acquire]. token must be above that of every earlier claim.
func (q *Queue) Acquire(c backend.Claim, token int64, now time.Time) (backend.Ticket, error) {
	q.Expire(now)
	if q.refusals.has(c.ID) {
		return backend.Ticket{}, ErrOvertaken
	}
	if c.Try && (q.firstWaiter != nil || !q.hasRoom(c.Limit)) {
		return backend.Ticket{}, backend.ErrBusy
	}
	return q.add(Claim{Claim: c, Token: token, Since: now, Expires: now.Add(c.TTL)}).ticket(), nil
}

// Renew is [backend.Backend.Renew].
func (q *Queue) Renew(id string, ttl time.Duration, now time.Time) (backend.Ticket, error) {
	q.Expire(now)
	e := q.byID[id]
	if e == nil {
		return backend.Ticket{}, backend.ErrLost
	}
	e.TTL, e.Expires = ttl, now.Add(ttl)
	heap.Fix(&q.byExpiry, e.heapIndex)
	return e.ticket(), nil
}

// Shorten makes the claim id, if there is one, expire no later than end.
func (q *Queue) Shorten(id string, end time.Time) {
	if e := q.byID[id]; e != nil && end.Before(e.Expires) {
		e.Expires = end
		heap.Fix(&q.byExpiry, e.heapIndex)
	}
}

// SetLost sets the Lost of the claim id, if there is one.
func (q *Queue) SetLost(id string, lost func()) {
	if e := q.byID[id]; e != nil {
		e.Lost = lost
	}
}

// Release is [backend.Backend.Release].
func (q *Queue) Release(id string, now time.Time) (wasLive bool) {
	q.Expire(now)
	e := q.byID[id]
	if e == nil {
		q.refusals.add(id, now.Add(RefusalTime))
		return false
	}
	q.remove(e)
	return true
}

// Replace is [backend.Replacer.Replace].
func (q *Queue) Replace(oldID, newID string, now time.Time) error {
	q.Expire(now)
	e := q.byID[oldID]
	if e == nil {
		return backend.ErrLost
	}
	delete(q.byID, oldID)
	e.ID, q.byID[newID] = newID, e
	q.wake(oldID)
	return nil
}

// Expire drops the claims and refusals whose time is up.
func (q *Queue) Expire(now time.Time) {
	q.now = now
	for q.Len() > 0 && !now.Before(q.NextExpiry()) {
		q.remove(q.byExpiry[0])
	}
	q.refusals.expire(now)
}

// add puts c at the back.
func (q *Queue) add(c Claim) *entry {
	if q.holderLimits == nil {
		q.holderLimits = map[int]int{}
	}
	if q.byID == nil {
		q.byID = map[string]*entry{}
	}
	e := &entry{Claim: c}
	e.element = q.arrivals.PushBack(e)
	q.byID[c.ID] = e
	heap.Push(&q.byExpiry, e)
	if q.firstWaiter == nil {
		q.firstWaiter = e.element
		q.admit()
	}
	return e
}

func (q *Queue) remove(e *entry) {
	if e.held {
		q.holders--
		q.holderLimits[e.Limit]--
		if q.holderLimits[e.Limit] == 0 {
			delete(q.holderLimits, e.Limit)
		}
	}
	if q.firstWaiter == e.element {
		q.firstWaiter = e.element.Next()
	}
	q.arrivals.Remove(e.element)
	delete(q.byID, e.ID)
	heap.Remove(&q.byExpiry, e.heapIndex)
	q.wake(e.ID)
	q.admit()
}

// admit makes holders of the first waiters, for as long as there is room.
func (q *Queue) admit() {
	for ; q.firstWaiter != nil; q.firstWaiter = q.firstWaiter.Next() {
		e := q.firstWaiter.Value.(*entry)
		if !q.hasRoom(e.Limit) {
			return
		}
		e.held = true
		if e.Granted.IsZero() { // or else it has been restored
			e.Granted = q.now
		}
		q.holders++
		q.holderLimits[e.Limit]++
		q.wake(e.ID)
	}
}

// hasRoom is the rule of [backend.Admitted] for a claim that has only holders ahead: they
// must be fewer than its limit, and than each of theirs.
func (q *Queue) hasRoom(limit int) bool {
	allows := func(limit int) bool { return limit == backend.Shared || q.holders < limit }
	for theirs := range q.holderLimits {
		if !allows(theirs) {
			return false
		}
	}
	return allows(limit)
}

func (q *Queue) wake(id string) {
	if q.Wake != nil {
		q.Wake(id)
	}
}

func (e *entry) ticket() backend.Ticket {
	t := backend.Ticket{Claim: e.Claim.Claim}
	if e.held {
		t.Held, t.Token = true, e.Token
	}
	return t
}

// Len returns the number of claims.
func (q *Queue) Len() int { return q.arrivals.Len() }

// Empty reports whether there is nothing to store.
func (q *Queue) Empty() bool { return q.Len() == 0 && len(q.refusals.until) == 0 }

// Has reports whether the claim id is in the queue.
func (q *Queue) Has(id string) bool { return q.byID[id] != nil }

// Waits reports whether the claim id is in the queue and does not hold.
func (q *Queue) Waits(id string) bool { return q.Has(id) && !q.byID[id].held }

// NextExpiry returns when the first claim expires unless it is renewed. Nothing
// announces that, so a waiter must look again then. It is zero if there is no claim.
func (q *Queue) NextExpiry() time.Time {
	if q.Len() == 0 {
		return time.Time{}
	}
	return q.byExpiry[0].Expires
}

// Claims returns a copy of the claims, in order of arrival.
func (q *Queue) Claims() []Claim { return q.first(q.Len()) }

// Holders returns a copy of the first claims: those that hold.
func (q *Queue) Holders() []Claim { return q.first(q.holders) }

func (q *Queue) first(n int) []Claim {
	claims := make([]Claim, 0, n)
	for element := q.arrivals.Front(); len(claims) < n; element = element.Next() {
		claims = append(claims, element.Value.(*entry).Claim)
	}
	return claims
}

// Refused returns a copy of the IDs whose Release found no claim, and until when each is refused.
func (q *Queue) Refused() map[string]time.Time { return maps.Clone(q.refusals.until) }

// Entries returns the claims as [backend.Backend.List] shows them.
func (q *Queue) Entries() []backend.Entry {
	entries := make([]backend.Entry, q.Len())
	for i, c := range q.Claims() {
		entries[i] = backend.Entry{
			Name: c.Name, ID: c.ID, Owner: c.Owner, Token: c.Token, Limit: c.Limit,
			Since: c.Since, Expires: c.Expires, Granted: c.Granted,
		}
	}
	MarkHolders(entries)
	return entries
}

// MarkHolders takes the live entries of one name, in queue order. It sets Held on
// those that the rule admits, and clears the Token and Granted of each that is left waiting.
func MarkHolders(entries []backend.Entry) {
	limits := make([]int, len(entries))
	for i := range entries {
		limits[i] = entries[i].Limit
	}
	holders := backend.Admitted(limits)
	for i := range entries {
		if i < holders {
			entries[i].Held = true
		}
		if !entries[i].Held {
			entries[i].Token, entries[i].Granted = 0, time.Time{}
		}
	}
}
