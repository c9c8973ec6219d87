package casbackend

import (
	"crypto/rand"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/backend/queue"
)

// This file has a queue's stored form, which docs/backends.md describes.

const (
	format = "anylock/1"
	// maxLeft, in milliseconds, is above any TTL and keeps a time from overflowing.
	maxLeft = 1 << 43
	// maxRefused bounds the refusals in a record. The version already stops a Put that is late.
	maxRefused = 500
)

// claimSize is the most that a new claim adds to a record.
func claimSize(c backend.Claim) int { return 120 + len(strconv.QuoteToASCII(c.Owner)) }

// roomToGrow is the most that a record can grow by without a new claim: by refusals, and by
// longer numbers in the claims that it has.
func roomToGrow(claims int) int { return 50*maxRefused + 32*claims }

// encode returns the stored form. now is before the Put.
func (r *record) encode(now time.Time) []byte {
	// Rounding up keeps a claim's expiry from moving earlier.
	left := func(until time.Time) int64 { return max((until.Sub(now) + time.Millisecond - 1).Milliseconds(), 0) }
	text := fmt.Appendf(make([]byte, 0, r.size+64), "%s %s %d\n", format, rand.Text(), r.lastToken)
	if r.stamp != 0 {
		text = fmt.Appendf(text, "marker %d\n", r.stamp)
	}
	if r.quarantineEnd.After(now) {
		text = fmt.Appendf(text, "quarantine %d\n", left(r.quarantineEnd))
	}
	for _, c := range r.queue.Claims() {
		if c.ID == foreignID {
			continue
		}
		text = append(text, "claim "+c.ID...)
		granted := max(c.Granted.UnixMilli(), 0)
		for _, n := range [...]int64{left(c.Expires), int64(c.Limit), c.Token, r.renewals[c.ID], c.Since.UnixMilli(), granted} {
			text = strconv.AppendInt(append(text, ' '), n, 10)
		}
		text = strconv.AppendQuoteToASCII(append(text, ' '), c.Owner)
		text = append(text, '\n')
		if r.inherited[c.ID] {
			text = fmt.Appendf(text, "inherited %s\n", c.ID)
		}
	}
	refused := r.queue.Refused()
	latestFirst := slices.SortedFunc(maps.Keys(refused), func(a, b string) int { return refused[b].Compare(refused[a]) })
	for _, id := range latestFirst[:min(len(refused), maxRefused)] {
		text = fmt.Appendf(text, "refused %s %d\n", id, left(refused[id]))
	}
	return text
}

// decode reads the answer to a Get, which came by now.
func decode(key backend.Key, stored Record, now time.Time) (*record, error) {
	if stored.Counter < 0 || stored.Counter >= 1<<46 {
		return nil, fmt.Errorf("%w counter %d from the store's driver: it must be between 0 and 2^46", backend.ErrInvalid, stored.Counter)
	}
	r := &record{
		version: stored.Version, size: len(stored.Value), counter: stored.Counter,
		written: now.Add(-max(stored.Age, 0)), answered: now,
		queue: new(queue.Queue), renewals: map[string]int64{}, inherited: map[string]bool{},
	}
	if len(stored.Value) > 0 {
		if err := r.decodeValue(key, string(stored.Value)); err != nil {
			return nil, fmt.Errorf("%w record of %q: %w", backend.ErrInvalid, key.Name, err)
		}
	}
	if stored.Foreign != nil {
		r.yieldTo(key, *stored.Foreign)
	}
	return r, nil
}

func (r *record) decodeValue(key backend.Key, value string) error {
	header, rest, _ := strings.Cut(value, "\n")
	fields := strings.Fields(header)
	if len(fields) != 3 || fields[0] != format {
		return fmt.Errorf("it starts with %.40q, so it is another program's or a later anylock's", header)
	}
	lines := queueLines{claims: make([]queue.Claim, 0, strings.Count(rest, "\nclaim ")+1), refused: map[string]time.Time{}}
	err := parseNumbers(fields[2:], &r.lastToken)
	for line := range strings.Lines(rest) {
		if err == nil {
			err = r.decodeLine(key, strings.TrimSuffix(line, "\n"), &lines)
		}
	}
	if err != nil {
		return fmt.Errorf("it is damaged: %w", err)
	}
	r.queue = queue.Restore(lines.claims, lines.refused)
	return nil
}

// queueLines is what has been decoded of a queue.
type queueLines struct {
	claims  []queue.Claim
	refused map[string]time.Time
}

func (r *record) decodeLine(key backend.Key, line string, into *queueLines) (err error) {
	var left, limit, token, renewals, since, granted int64
	expiry := func() time.Time { return r.written.Add(time.Duration(min(left, maxLeft)) * time.Millisecond) }
	switch fields := strings.SplitN(line, " ", 9); {
	case fields[0] == "claim" && len(fields) == 9 && fields[1] != foreignID:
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
	case fields[0] == "refused" && len(fields) == 3:
		err = parseNumbers(fields[2:], &left)
		into.refused[fields[1]] = expiry()
	case fields[0] == "marker" && len(fields) == 2:
		err = parseNumbers(fields[1:], &r.stamp)
	case fields[0] == "quarantine" && len(fields) == 2:
		err = parseNumbers(fields[1:], &left)
		r.quarantineEnd = expiry()
	case fields[0] == "inherited" && len(fields) == 2:
		r.inherited[fields[1]] = true
	default:
		err = fmt.Errorf("the line %.40q is unknown", line)
	}
	return err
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
