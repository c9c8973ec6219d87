//go:build !linux

package servers

import (
	"context"
	"errors"
	"fmt"
)

var errNotLinux = fmt.Errorf("throw-away servers need Linux: %w", errors.ErrUnsupported)

// OnExit needs Linux.
func OnExit(string, ...string) (cancel func() error, err error) { return nil, errNotLinux }

// Launch needs Linux.
func (native) Launch(context.Context, Command) (Process, error) { return nil, errNotLinux }

func probePort(int) error { return errNotLinux }
