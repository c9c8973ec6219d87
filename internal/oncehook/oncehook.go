// Package oncehook passes to Client.Once what only the anylock command needs of it.
package oncehook

import (
	"context"
	"time"
)

// Hook changes one call of Once. The zero value changes nothing.
type Hook struct {
	// DoneFrom is the earliest mark that shows the tick to be done. It is not after the tick.
	DoneFrom time.Time
	// Ready is called under the lock, before the mark rises. An error leaves the tick to others.
	Ready func() error
}

type key struct{}

// With returns a context that carries h.
func With(ctx context.Context, h Hook) context.Context { return context.WithValue(ctx, key{}, h) }

// From returns the hook that ctx carries.
func From(ctx context.Context) Hook {
	h, _ := ctx.Value(key{}).(Hook)
	return h
}
