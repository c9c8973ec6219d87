// Package rule is what every guard decides, apart from where it keeps its fences.
package rule

import (
	"errors"
	"fmt"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/backend"
)

// ErrStale is fence.ErrStale.
var ErrStale = errors.New("stale token")

// Valid returns an error unless a guard can take resource and token.
func Valid(resource string, token anylock.Token) error {
	switch {
	case resource == "" || len(resource) > backend.MaxName:
		return fmt.Errorf("%w resource: it has %d bytes, and must have 1 to %d", anylock.ErrInvalid, len(resource), backend.MaxName)
	case token <= 0:
		return fmt.Errorf("%w token %v: a lease's token is positive", anylock.ErrInvalid, token)
	}
	return nil
}

// Admit returns ErrStale if token is below the highest that a resource has seen.
func Admit(token, highest anylock.Token) error {
	if token < highest {
		return fmt.Errorf("%w %v: the resource has seen %v", ErrStale, token, highest)
	}
	return nil
}

// Failed says which resource an error is about, and is nil if err is.
func Failed(resource string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("fence %.80q: %w", resource, err)
}
