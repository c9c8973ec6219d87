package casbackend

import (
	"hash/fnv"
	"slices"
	"time"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/backend/queue"
)

const (
	// A step of the store's counter has room for the tokens of one batch.
	maxBatch      = 256
	tokensPerStep = 1024
	// foreignID is the claim that stands for another library's hold. It is never stored.
	foreignID = "foreign"
)

// record is one version of a name's queue. Its times are on this client's clock, and are
// the latest that they can be. Once it is remembered, it does not change.
type record struct {
	version  string
	size     int       // of its stored form
	written  time.Time // when Put was called for it
	answered time.Time // when the store showed it, or took it
	// counter is the store's at the last Get, which was called at asked.
	counter int64
	asked   time.Time

	queue     *queue.Queue
	lastToken int64
	// renewals counts each claim's renewals, by ID. While the count stays, what a client has
	// learnt of the claim's expiry stays true.
	renewals map[string]int64

	// The rest is for a store that forgets. marker is the one that was known before the Get.
	marker *marker
	// missed is when the store last showed no record.
	missed time.Time
	// stamp is the since of the marker under which the record was written, or zero.
	stamp int64
	// quarantineEnd may be later than the marker's.
	quarantineEnd time.Time
	// inherited has the holders from before the last loss that have not renewed since.
	inherited map[string]bool
}

// clone returns a record to change at now.
func (r *record) clone(now time.Time) *record {
	claims := r.queue.Claims()
	c := *r
	c.written, c.renewals, c.inherited = now, map[string]int64{}, map[string]bool{}
	for i, claim := range claims {
		if n := r.renewals[claim.ID]; n > 0 {
			c.renewals[claim.ID] = n
		}
		if r.inherited[claim.ID] {
			c.inherited[claim.ID] = true
		}
		if claim.Granted.IsZero() && !r.queue.Waits(claim.ID) { // a foreign holder has left
			claims[i].Granted = now
		}
	}
	c.queue = queue.Restore(claims, r.queue.Refused())
	return &c
}

// yieldTo puts a foreign hold at the front. It has ended whatever held before.
func (r *record) yieldTo(key backend.Key, f Foreign) {
	hold := queue.Claim{
		Claim:   backend.Claim{Key: key, ID: foreignID, Owner: f.Owner, Limit: backend.Exclusive},
		Expires: r.answered.Add(f.Left),
	}
	waiters := slices.DeleteFunc(r.queue.Claims(), func(c queue.Claim) bool { return !c.Granted.IsZero() })
	r.queue = queue.Restore(slices.Insert(waiters, 0, hold), r.queue.Refused())
	renewal := fnv.New64()
	renewal.Write([]byte(f.Renewal))
	r.renewals[foreignID] = int64(renewal.Sum64() >> 1)
}

// drawToken returns a token above those of this record, and of any that has been deleted.
func (r *record) drawToken() int64 {
	r.lastToken = max(r.lastToken, r.counter*tokensPerStep) + 1
	return r.lastToken
}

// tokensOutlast reports whether a new record would start above this one's tokens.
func (r *record) tokensOutlast() bool { return r.counter*tokensPerStep >= r.lastToken }

// lastExpiry returns when all that the record has will have expired.
func (r *record) lastExpiry() time.Time {
	last := later(r.written, r.quarantineEnd)
	for _, c := range r.queue.Claims() {
		last = later(last, c.Expires)
	}
	for _, until := range r.queue.Refused() {
		last = later(last, until)
	}
	return last
}

// entries returns the claims as List shows them.
func (r *record) entries() []backend.Entry {
	entries := r.queue.Entries()
	if r.queue.Has(foreignID) {
		e := entries[0]
		entries[0] = backend.Entry{Name: e.Name, Owner: e.Owner, Held: true, Limit: e.Limit, Expires: e.Expires, Foreign: true}
	}
	return entries
}

func (r *record) holders() []backend.Entry {
	return slices.DeleteFunc(r.entries(), func(e backend.Entry) bool { return !e.Held })
}

// learnFrom brings times forward to what an earlier sight of the queue has shown. Without
// this, each write by another client would give a dead claim a little more time.
func (r *record) learnFrom(old *record) {
	if old.stamp != r.stamp {
		return // after a loss, versions and counts come again
	}
	if old.version == r.version {
		r.written = earlier(r.written, old.written)
	}
	for _, c := range old.queue.Claims() {
		if old.renewals[c.ID] == r.renewals[c.ID] {
			r.queue.Shorten(c.ID, c.Expires)
		}
	}
}

func earlier(a, b time.Time) time.Time { return slices.MinFunc([]time.Time{a, b}, time.Time.Compare) }
func later(a, b time.Time) time.Time   { return slices.MaxFunc([]time.Time{a, b}, time.Time.Compare) }
