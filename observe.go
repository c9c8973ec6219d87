package anylock

import (
	"context"
	"errors"
	"iter"
	"slices"
	"time"
)

const (
	// pollInterval is the usual pause between two readings of a name.
	pollInterval = 200 * time.Millisecond
	// A slow reading is followed by a pause of pollRest times its length, up to maxPollInterval.
	pollRest        = 5
	maxPollInterval = 2 * time.Second
)

// Observe yields the holders of name: at once, and then whenever they have changed.
// A free name has none. It never joins the queue. It reads the store five times a
// second, so it can miss a holder that came and went in between.
//
// It goes on across an outage: it yields ErrUnavailable once, and the holders again when
// the store is back. It ends with ctx, or after an error that time cannot mend.
func (c *Client) Observe(ctx context.Context, name string) iter.Seq2[[]Entry, error] {
	return func(yield func([]Entry, error) bool) {
		var last []Entry
		var known, away bool // last has been yielded, or an outage has
		for ctx.Err() == nil {
			start := time.Now()
			holders, err := c.holders(ctx, name)
			if err == nil && len(holders) == 0 && (!known || len(last) > 0) {
				err = c.call(ctx, c.store.ping) // a store in quarantine may only have forgotten the holder
			}
			pause := pollPause(start)
			err = c.wrapError("observe", name, err)

			goOn := true
			switch {
			case ctx.Err() != nil:
				return
			case errors.Is(err, ErrUnavailable):
				goOn = away || yield(nil, err)
				known, away = false, true
			case err != nil:
				yield(nil, err)
				return
			case !known || !slices.EqualFunc(holders, last, sameHolder):
				last, known, away = holders, true, false
				goOn = yield(slices.Clone(holders), nil)
			}
			if !goOn {
				return
			}
			sleep(ctx, pause)
		}
	}
}

// sameHolder allows for the new ID that a claim gets when it is resumed or revoked.
func sameHolder(a, b Entry) bool { return a.Token == b.Token && a.Owner == b.Owner }

// holders returns the entries of name that hold.
func (c *Client) holders(ctx context.Context, name string) ([]Entry, error) {
	entries, err := c.inspect(ctx, name)
	return slices.DeleteFunc(entries, func(e Entry) bool { return !e.Held }), err
}

// pollPause returns how long to rest after a reading that began at start.
func pollPause(start time.Time) time.Duration {
	return min(max(pollRest*time.Since(start), pollInterval), maxPollInterval)
}
