package redisbackend

import (
	"context"
	"iter"

	"github.com/anylock/anylock/backend"
)

// unusable is what a constructor returns for bad arguments. Every call fails.
type unusable struct{ err error }

func (u unusable) Acquire(context.Context, backend.Claim) (backend.Ticket, error) {
	return backend.Ticket{}, u.err
}

func (u unusable) Renew(context.Context, backend.Ticket) (backend.Ticket, error) {
	return backend.Ticket{}, u.err
}

func (u unusable) List(context.Context, backend.Filter) iter.Seq2[backend.Entry, error] {
	return func(yield func(backend.Entry, error) bool) { yield(backend.Entry{}, u.err) }
}

func (u unusable) Release(context.Context, backend.Claim) (bool, error)    { return false, u.err }
func (u unusable) Mark(context.Context, backend.Key, int64) (int64, error) { return 0, u.err }
func (u unusable) Unmark(context.Context, backend.Key) error               { return u.err }
func (u unusable) Check(context.Context) ([]backend.Warning, error)        { return nil, u.err }
func (unusable) Wait(context.Context, backend.Ticket) int64                { return 0 }
func (unusable) Info() backend.Info                                        { return backend.Info{Store: "redis"} }
func (unusable) Close() error                                              { return nil }
