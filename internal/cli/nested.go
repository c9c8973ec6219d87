package cli

import (
	"context"
	"fmt"
	"net/url"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/backend"
)

// heldVariable tells a command which leases it runs under: a word for each enclosing run.
//
// A word has the token and no URL. One store has many spellings, and a process can
// outlive the run that started it, so only the store can say that a word still counts.
const heldVariable = "ANYLOCK_HELD"

func heldWord(name string, token anylock.Token) string {
	return token.String() + ":" + url.QueryEscape(name)
}

// heldEnv is the entry for the environment of a command that runs under l.
func heldEnv(l anylock.Lease) string {
	words := append(strings.Fields(os.Getenv(heldVariable)), heldWord(l.Name(), l.Token()))
	return heldVariable + "=" + strings.Join(words, " ")
}

// mayBeNested reports whether an enclosing run took this name, in some store.
func mayBeNested(name string) bool {
	return strings.Contains(os.Getenv(heldVariable)+" ", ":"+url.QueryEscape(name)+" ")
}

// waitsForEnclosingRun reports whether a name's queue has a waiter that cannot hold until
// a run that encloses this process has ended.
func waitsForEnclosingRun(entries []anylock.Entry) bool {
	words := strings.Fields(os.Getenv(heldVariable))
	var enclosing []int
	for _, e := range entries {
		if e.Held && slices.Contains(words, heldWord(e.Name, e.Token)) {
			enclosing = append(enclosing, e.Limit)
		}
	}
	return len(enclosing) > 0 && slices.ContainsFunc(entries, func(e anylock.Entry) bool {
		return !e.Held && backend.Admitted(append(slices.Clip(enclosing), e.Limit)) <= len(enclosing)
	})
}

// awaitDeadlock runs beside a wait for name. It returns an error if that wait is for an
// enclosing run, and nil when ctx ends.
func awaitDeadlock(ctx context.Context, client *anylock.Client, name string) error {
	for pause := 100 * time.Millisecond; ; pause *= 2 {
		select {
		case <-time.After(pause):
		case <-ctx.Done():
			return nil
		}
		entries, _ := client.Inspect(ctx, name) // the wait itself reports the store's faults
		if waitsForEnclosingRun(entries) {
			return exit{code: exitUsage, err: fmt.Errorf("%s is held by the anylock run that started this one, so it would wait for itself; if that run does not wait for this one, unset %s", word(name), heldVariable)}
		}
	}
}
