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
	return entries, c.wrapError("inspect", name, err)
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
	return listing(ctx, c, prefix, func(ctx context.Context) iter.Seq2[Entry, error] { return c.store.list(ctx, prefix, true) })
}

// Mark is the latest tick that [Client.Once] has run for a name.
type Mark struct {
	Name string
	Tick time.Time
}

// Marks yields the mark of every name that starts with prefix, in no order. It is
// not a snapshot, and it ends after yielding an error.
func (c *Client) Marks(ctx context.Context, prefix string) iter.Seq2[Mark, error] {
	stored := listing(ctx, c, prefix, func(ctx context.Context) iter.Seq2[backend.Mark, error] { return c.store.marks(ctx, prefix) })
	return func(yield func(Mark, error) bool) {
		for m, err := range stored {
			if err != nil {
				yield(Mark{}, err)
				return
			}
			if !yield(Mark{Name: m.Name, Tick: time.UnixMilli(m.Value)}, nil) {
				return
			}
		}
	}
}

// listing gives what list yields the errors and the time limits of a call.
func listing[T any](ctx context.Context, c *Client, prefix string, list func(context.Context) iter.Seq2[T, error]) iter.Seq2[T, error] {
	return func(yield func(T, error) bool) {
		// A listing cannot be repeated once begun, so a stale connection is found first.
		err := c.call(ctx, c.store.ping)
		if err == nil && len(prefix) <= backend.MaxName {
			err = yieldUnlessStalled(ctx, list, yield)
		}
		if err != nil {
			var none T
			yield(none, c.wrapError("list", prefix, err))
		}
	}
}

// listStall is how long a listing may go without an entry. Finding few names
// among many keys takes a while.
const listStall = 30 * time.Second

func yieldUnlessStalled[T any](caller context.Context, list func(context.Context) iter.Seq2[T, error], yield func(T, error) bool) error {
	ctx, cancel := context.WithCancel(caller)
	defer cancel()
	stalled := time.AfterFunc(listStall, cancel)
	defer stalled.Stop()
	for e, err := range list(ctx) {
		stalled.Stop()
		switch {
		case err != nil && hasEnded(caller):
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
