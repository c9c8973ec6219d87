// Package queue says what each request does to a name's queue, and who waits for whom.
//
// It does no I/O and reads no clock: the caller passes the time, and the same calls
// always give the same queue. An adapter written in Go decides through it. One whose
// store decides, in Lua or in SQL, is tested against it.
package queue

import (
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/anylock/anylock/backend"
)

// RefusalTime is how long a Release that found no claim refuses the Acquire that it
// may have overtaken.
const RefusalTime = 5 * time.Second

// ErrOvertaken is the error of an Acquire whose Release came first.
var ErrOvertaken = errors.New("the claim was released before it was made")

// Queue is what a store keeps for one name. The zero Queue is empty.
//
// Each request is a method that changes the queue in place. It first drops what has
// expired by now, which is a time on the store's clock. A ticket that it returns has no
// Until: only the adapter knows when it sent the request.
type Queue struct {
	// Claims are in order of arrival.
	Claims []Claim
	// Refused has the IDs whose Release found no claim, and until when each is refused.
	Refused map[string]time.Time
}

// Claim is a claim in its queue.
type Claim struct {
	backend.Claim
	// Token is drawn on arrival, and shown once the claim holds.
	Token          int64
	Since, Expires time.Time
}

// Acquire is [backend.Backend.Acquire]. token must be above that of every earlier claim.
func (q *Queue) Acquire(c backend.Claim, token int64, now time.Time) (backend.Ticket, error) {
	q.Expire(now)
	if _, refused := q.Refused[c.ID]; refused {
		return backend.Ticket{}, ErrOvertaken
	}
	last := len(q.Claims)
	q.Claims = append(q.Claims, Claim{Claim: c, Token: token, Since: now, Expires: now.Add(c.TTL)})
	t := q.ticket(last)
	if c.Try && !t.Held {
		q.Claims = slices.Delete(q.Claims, last, last+1)
		return backend.Ticket{}, backend.ErrBusy
	}
	return t, nil
}

// Renew is [backend.Backend.Renew].
func (q *Queue) Renew(id string, ttl time.Duration, now time.Time) (backend.Ticket, error) {
	q.Expire(now)
	at := q.Index(id)
	if at < 0 {
		return backend.Ticket{}, backend.ErrLost
	}
	q.Claims[at].TTL = ttl
	q.Claims[at].Expires = now.Add(ttl)
	return q.ticket(at), nil
}

// Release is [backend.Backend.Release].
func (q *Queue) Release(id string, now time.Time) (wasLive bool) {
	q.Expire(now)
	if at := q.Index(id); at >= 0 {
		q.Claims = slices.Delete(q.Claims, at, at+1)
		return true
	}
	if q.Refused == nil {
		q.Refused = map[string]time.Time{}
	}
	q.Refused[id] = now.Add(RefusalTime)
	return false
}

// Replace is [backend.Replacer.Replace].
func (q *Queue) Replace(oldID, newID string, now time.Time) error {
	q.Expire(now)
	at := q.Index(oldID)
	if at < 0 {
		return backend.ErrLost
	}
	q.Claims[at].ID = newID
	return nil
}

// Expire drops the claims and refusals whose time is up.
func (q *Queue) Expire(now time.Time) {
	q.Claims = slices.DeleteFunc(q.Claims, func(c Claim) bool { return !now.Before(c.Expires) })
	maps.DeleteFunc(q.Refused, func(_ string, until time.Time) bool { return !now.Before(until) })
}

// Empty reports whether there is nothing to store.
func (q *Queue) Empty() bool { return len(q.Claims) == 0 && len(q.Refused) == 0 }

// Index returns the position of the claim id, or -1.
func (q *Queue) Index(id string) int {
	return slices.IndexFunc(q.Claims, func(c Claim) bool { return c.ID == id })
}

// Holders returns the first claims: those that hold, by the rule of [backend.Admitted].
func (q *Queue) Holders() []Claim {
	limits := make([]int, len(q.Claims))
	for i := range q.Claims {
		limits[i] = q.Claims[i].Limit
	}
	return q.Claims[:backend.Admitted(limits)]
}

// NextExpiry returns when the first claim expires unless it is renewed. Nothing
// announces that, so a waiter must look again then. It is zero if there is no claim.
func (q *Queue) NextExpiry() time.Time {
	if len(q.Claims) == 0 {
		return time.Time{}
	}
	return slices.MinFunc(q.Claims, func(a, b Claim) int { return a.Expires.Compare(b.Expires) }).Expires
}

// Entries returns the claims as [backend.Backend.List] shows them.
func (q *Queue) Entries() []backend.Entry {
	entries := make([]backend.Entry, len(q.Claims))
	for i, c := range q.Claims {
		entries[i] = backend.Entry{
			Name: c.Name, ID: c.ID, Owner: c.Owner, Token: c.Token, Limit: c.Limit, Since: c.Since, Expires: c.Expires,
		}
	}
	MarkHolders(entries)
	return entries
}

// MarkHolders takes the live entries of one name, in queue order. It sets Held on
// those that the rule admits, and clears the Token of each that is left waiting.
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
			entries[i].Token = 0
		}
	}
}

func (q *Queue) ticket(at int) backend.Ticket {
	t := backend.Ticket{Claim: q.Claims[at].Claim}
	if at < len(q.Holders()) {
		t.Held, t.Token = true, q.Claims[at].Token
	}
	return t
}
