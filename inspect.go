package anylock

import (
	"context"
	"iter"
	"time"

	"github.com/anylock/anylock/backend"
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
	// Granted is when a holder came to hold. It is zero for a waiter.
	Granted time.Time
	// Foreign marks another lock library's entry. It has no ID, and is never removed.
	Foreign bool
}

// Inspect returns the holders and waiters of name, in queue order.
func (c *Client) Inspect(ctx context.Context, name string) ([]Entry, error) {
	entries, err := c.inspect(ctx, name)
	return entries, c.wrapError("inspect", name, err)
}

func (c *Client) inspect(ctx context.Context, name string) (entries []Entry, err error) {
	if err := checkName(name); err != nil {
		return nil, err
	}
	err = c.call(ctx, func(ctx context.Context) (err error) {
		entries, err = listAll(ctx, c.store, name, false)
		return err
	})
	return entries, err
}

// listAll returns all that s.list yields.
func listAll(ctx context.Context, s store, name string, prefix bool) (entries []Entry, err error) {
	err = s.list(ctx, name, prefix, func(e Entry) bool {
		entries = append(entries, e)
		return true
	})
	if err != nil {
		return nil, err
	}
	return entries, nil
}

// List yields the holders and waiters of every name that starts with prefix,
// those of one name together and in queue order. It is not a snapshot, and it
// ends after yielding an error.
func (c *Client) List(ctx context.Context, prefix string) iter.Seq2[Entry, error] {
	return listing(ctx, c, prefix, func(ctx context.Context, yield func(Entry) bool) error {
		return c.store.list(ctx, prefix, true, yield)
	})
}

// Mark is the latest tick that [Client.Once] has run for a name.
type Mark struct {
	Name string
	Tick time.Time
}

// Marks yields the mark of every name that starts with prefix, in no order. It is
// not a snapshot, and it ends after yielding an error.
func (c *Client) Marks(ctx context.Context, prefix string) iter.Seq2[Mark, error] {
	return listing(ctx, c, prefix, func(ctx context.Context, yield func(Mark) bool) error {
		return c.store.marks(ctx, prefix, func(m backend.Mark) bool { return yield(Mark{Name: m.Name, Tick: time.UnixMilli(m.Value)}) })
	})
}

// lister calls yield for each item, until that reports false.
type lister[T any] func(ctx context.Context, yield func(T) bool) error

// listing makes an iterator of list, with the errors and the time limits of a call.
func listing[T any](ctx context.Context, c *Client, prefix string, list lister[T]) iter.Seq2[T, error] {
	return func(yield func(T, error) bool) {
		// A listing cannot be repeated once begun, so a stale connection is found first.
		err := backend.IgnoreQuarantine(c.call(ctx, c.store.ping))
		if err == nil && len(prefix) <= backend.MaxName {
			err = list.unlessStalled(ctx, yield)
		}
		if err != nil {
			yield(*new(T), c.wrapError("list", prefix, err))
		}
	}
}

// listStall is how long a listing may go without an entry. Finding few names
// among many keys takes a while.
const listStall = 30 * time.Second

func (list lister[T]) unlessStalled(caller context.Context, yield func(T, error) bool) error {
	ctx, cancel := context.WithCancel(caller)
	defer cancel()
	stalled := time.AfterFunc(listStall, cancel)
	defer stalled.Stop()
	err := list(ctx, func(item T) bool {
		stalled.Stop()
		defer stalled.Reset(listStall)
		return yield(item, nil)
	})
	if err != nil && hasEnded(caller) {
		return caller.Err()
	}
	return classify(err)
}
