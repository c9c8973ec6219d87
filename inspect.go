package anylock

import (
	"context"
	"fmt"
	"iter"
	"strings"
	"time"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/internal/claimid"
)

// Entry is a holder or a waiter.
type Entry struct {
	Name, ID, Owner string
	// Token is zero for a waiter and for a foreign entry.
	Token Token
	Held  bool
	// Limit is 1 for an exclusive claim, n for one of n permits, 0 for a shared one.
	Limit int
	// Since is when the claim arrived and Expires when it lapses unless renewed.
	// Each is zero if unknown.
	Since, Expires time.Time
	// Foreign marks another lock library's entry. It has no ID, and is never removed.
	Foreign bool
}

// Inspect returns the holders and waiters of name, in queue order.
func (c *Client) Inspect(ctx context.Context, name string) (entries []Entry, err error) {
	if err = checkName(name); err == nil {
		err = c.call(ctx, func(ctx context.Context) (err error) {
			entries, err = collect(c.store.list(ctx, name, false))
			return err
		})
	}
	return entries, c.failed("inspect", name, err)
}

func collect(list iter.Seq2[Entry, error]) ([]Entry, error) {
	var entries []Entry
	for e, err := range list {
		if err != nil {
			return nil, err
		}
		entries = append(entries, e)
	}
	return entries, nil
}

// List yields the holders and waiters of every name that starts with prefix,
// those of one name together and in queue order. It is not a snapshot, and it
// ends after yielding an error.
func (c *Client) List(ctx context.Context, prefix string) iter.Seq2[Entry, error] {
	return func(yield func(Entry, error) bool) {
		// A listing cannot be repeated once begun, so a stale connection is found first.
		err := c.call(ctx, c.store.ping)
		if err == nil && len(prefix) <= backend.MaxName {
			err = c.list(ctx, prefix, yield)
		}
		if err != nil {
			yield(Entry{}, c.failed("list", prefix, err))
		}
	}
}

// listStall is how long a listing may go without an entry. Finding few names
// among many keys takes a while.
const listStall = 30 * time.Second

func (c *Client) list(caller context.Context, prefix string, yield func(Entry, error) bool) error {
	ctx, cancel := context.WithCancel(caller)
	defer cancel()
	stalled := time.AfterFunc(listStall, cancel)
	defer stalled.Stop()
	for e, err := range c.store.list(ctx, prefix, true) {
		stalled.Stop()
		switch {
		case err != nil && over(caller):
			return caller.Err()
		case err != nil:
			return classify(err)
		case !yield(e, nil):
			return nil
		}
		stalled.Reset(listStall)
	}
	return nil
}

// ForceRelease removes the claim on name with the ID that Inspect showed, so it
// cannot hit a successor. It returns ErrLost if that claim is already gone.
//
// The holder learns of it only at its next renewal, and overlaps its successor
// until then; only fencing stops its writes. A waiter joins the queue again.
func (c *Client) ForceRelease(ctx context.Context, name, id string) error {
	id = strings.ToLower(strings.TrimSpace(id))
	err := checkName(name)
	if err == nil && !claimid.Valid(id) {
		err = fmt.Errorf("%w ID %.40q: it must be the 32 hex digits of a listed claim", ErrInvalid, id)
	}
	if err != nil {
		return c.failed("release", name, err)
	}
	inDoubt := false // an earlier try may have removed it
	err = c.call(ctx, func(ctx context.Context) error {
		wasLive, err := c.store.remove(ctx, name, id)
		if err == nil && !wasLive && !inDoubt {
			return fmt.Errorf("%w: there is no claim %s", ErrLost, id)
		}
		inDoubt = true
		return err
	})
	return c.failed("release", name, err)
}
