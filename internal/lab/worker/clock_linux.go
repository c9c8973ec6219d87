package worker

import (
	"time"

	"golang.org/x/sys/unix"
)

// Clock reads a clock that all processes share and that nobody can set.
func Clock() time.Duration {
	var now unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_MONOTONIC, &now) // fails only for an unknown clock
	return time.Duration(now.Nano())
}
