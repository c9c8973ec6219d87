//go:build !linux

package worker

import "time"

// Clock reads a clock that all processes share.
func Clock() time.Duration { return time.Duration(time.Now().UnixNano()) }
