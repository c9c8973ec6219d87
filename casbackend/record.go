package casbackend

import (
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/backend/queue"
)

const (
	format = "anylock/1"
	// A step of the store's counter has room for the tokens of one batch.
	maxBatch      = 256
	tokensPerStep = 1024
	// maxLeft, in milliseconds, is above any TTL and keeps a time from overflowing.
	maxLeft = 1 << 43
)

// record is one version of a name's queue. Its times are on this client's clock, and are
// the latest that they can be. Once it is remembered, it does not change.
type record struct {
	version string
	written time.Time // when Put was called for it
	// counter is the store's at the last Get, which was called at asked.
	counter int64
	asked   time.Time

	queue     *queue.Queue
	lastToken int64
	// renewals counts each claim's renewals, by ID. While the count stays, what a client has
	// learnt of the claim's expiry stays true.
	renewals map[string]int64
}

func (r *record) clone() *record {
	c := *r
	c.queue = queue.Restore(r.queue.Claims(), r.queue.Refused())
	c.renewals = map[string]int64{}
	for id, n := range r.renewals {
		if n > 0 && r.queue.Has(id) {
			c.renewals[id] = n
		}
	}
	return &c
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
	last := r.written
	for _, c := range r.queue.Claims() {
		last = later(last, c.Expires)
	}
	for _, until := range r.queue.Refused() {
		last = later(last, until)
	}
	return last
}

// learnFrom brings times forward to what an earlier sight of the queue has shown. Without
// this, each write by another client would give a dead claim a little more time.
func (r *record) learnFrom(old *record) {
	if old.version == r.version {
		r.written = earlier(r.written, old.written)
	}
	for _, c := range old.queue.Claims() {
		if old.renewals[c.ID] == r.renewals[c.ID] {
			r.queue.Shorten(c.ID, c.Expires)
		}
	}
}

// encode returns the stored form, which docs/backends.md describes. now is before the Put.
func (r *record) encode(now time.Time) []byte {
	// Rounding up keeps a claim's expiry from moving earlier.
	left := func(until time.Time) int64 { return max((until.Sub(now) + time.Millisecond - 1).Milliseconds(), 0) }
	text := fmt.Appendf(nil, "%s %s %d\n", format, rand.Text(), r.lastToken)
	for _, c := range r.queue.Claims() {
		text = append(text, "claim "+c.ID...)
		granted := max(c.Granted.UnixMilli(), 0)
		for _, n := range [...]int64{left(c.Expires), int64(c.Limit), c.Token, r.renewals[c.ID], c.Since.UnixMilli(), granted} {
			text = strconv.AppendInt(append(text, ' '), n, 10)
		}
		text = strconv.AppendQuoteToASCII(append(text, ' '), c.Owner)
		text = append(text, '\n')
	}
	for id, until := range r.queue.Refused() {
		text = fmt.Appendf(text, "refused %s %d\n", id, left(until))
	}
	return text
}

// decode reads the answer to a Get, which came by now.
func decode(key backend.Key, stored Record, now time.Time) (*record, error) {
	r := &record{
		version: stored.Version, counter: stored.Counter, written: now.Add(-max(stored.Age, 0)),
		queue: new(queue.Queue), renewals: map[string]int64{},
	}
	if stored.Counter < 0 || stored.Counter >= 1<<46 {
		return nil, fmt.Errorf("%w counter %d from the store's driver: it must be between 0 and 2^46", backend.ErrInvalid, stored.Counter)
	}
	if stored.Version == "" {
		return r, nil
	}
	header, rest, _ := strings.Cut(string(stored.Value), "\n")
	fields := strings.Fields(header)
	if len(fields) != 3 || fields[0] != format {
		return nil, fmt.Errorf("%w record of %q: it starts with %.40q, so it is another program's or a later anylock's", backend.ErrInvalid, key.Name, header)
	}
	lines := queueLines{claims: make([]queue.Claim, 0, strings.Count(rest, "\nclaim ")+1), refused: map[string]time.Time{}}
	err := parseNumbers(fields[2:], &r.lastToken)
	for line := range strings.Lines(rest) {
		if err == nil {
			err = r.decodeLine(key, strings.TrimSuffix(line, "\n"), &lines)
		}
	}
	if err != nil {
		return nil, fmt.Errorf("%w record of %q: it is damaged: %w", backend.ErrInvalid, key.Name, err)
	}
	r.queue = queue.Restore(lines.claims, lines.refused)
	return r, nil
}

// queueLines is what has been decoded of a queue.
type queueLines struct {
	claims  []queue.Claim
	refused map[string]time.Time
}

func (r *record) decodeLine(key backend.Key, line string, into *queueLines) error {
	var left, limit, token, renewals, since, granted int64
	expiry := func() time.Time { return r.written.Add(time.Duration(min(left, maxLeft)) * time.Millisecond) }
	switch fields := strings.SplitN(line, " ", 9); {
	case fields[0] == "claim" && len(fields) == 9:
		owner, err := strconv.Unquote(fields[8])
		if err := errors.Join(err, parseNumbers(fields[2:8], &left, &limit, &token, &renewals, &since, &granted)); err != nil {
			return err
		}
		r.renewals[fields[1]] = renewals
		c := queue.Claim{
			Claim: backend.Claim{Key: key, ID: fields[1], Owner: owner, Limit: int(limit)},
			Token: token, Since: time.UnixMilli(since), Expires: expiry(),
		}
		if granted > 0 {
			c.Granted = time.UnixMilli(granted)
		}
		into.claims = append(into.claims, c)
		return nil
	case fields[0] == "refused" && len(fields) == 3:
		err := parseNumbers(fields[2:], &left)
		into.refused[fields[1]] = expiry()
		return err
	default:
		return fmt.Errorf("the line %.40q is unknown", line)
	}
}

// parseNumbers reads a whole number, from zero up, from each field.
func parseNumbers(fields []string, numbers ...*int64) error {
	for i, field := range fields {
		n, err := strconv.ParseUint(field, 10, 63)
		if err != nil {
			return fmt.Errorf("%.40q is no number", field)
		}
		*numbers[i] = int64(n)
	}
	return nil
}

func earlier(a, b time.Time) time.Time { return slices.MinFunc([]time.Time{a, b}, time.Time.Compare) }
func later(a, b time.Time) time.Time   { return slices.MaxFunc([]time.Time{a, b}, time.Time.Compare) }
