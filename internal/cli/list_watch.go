package cli

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/anylock/anylock"
)

const (
	// watchPause is the least time between two listings.
	watchPause = time.Second
	// watchRest is how many times as long as a listing took the store is then left alone.
	watchRest = 4
)

// watch prints the listing at once, on each change, and after each outage.
func (l *list) watch(ctx context.Context, client *anylock.Client) error {
	var shown listing
	var inOutage bool
	for {
		start := time.Now()
		current, err := l.read(ctx, client)
		pause := max(watchPause, watchRest*time.Since(start))
		switch {
		case errors.Is(err, anylock.ErrUnavailable):
			if !inOutage {
				say("waiting for the store: %s", message(err))
			}
			inOutage, pause = true, watchPause
		case err != nil:
			return err
		case shown == nil || inOutage || current.state() != shown.state():
			l.printTime(shown == nil)
			if err := l.print(current); err != nil {
				return err
			}
			shown, inOutage = current, false
		}

		select {
		case <-time.After(pause):
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// printTime heads a table. JSON has one array to a line, and nothing else.
func (l *list) printTime(first bool) {
	if l.asJSON {
		return
	}
	if !first {
		fmt.Fprintln(l.out)
	}
	fmt.Fprintln(l.out, time.Now().Format(time.RFC3339))
}
