package main

import (
	"context"
	"sync/atomic"

	"github.com/anylock/anylock/backend"
)

// link is a host's way to the store. Once it is cut, the host releases nothing, as if it had died.
type link struct {
	backend.Backend
	cut atomic.Bool
}

func (l *link) Release(ctx context.Context, c backend.Claim) (bool, error) {
	if l.cut.Load() {
		return true, nil
	}
	return l.Backend.Release(ctx, c)
}
