//go:build unix && !linux

package supervise

import (
	"os"
	"syscall"

	"golang.org/x/sys/unix"
)

const clockID = unix.CLOCK_MONOTONIC

func executable() (string, error) { return os.Executable() }

// adoptOrphans leaves the reaping to init.
func adoptOrphans() {}

func commandAttr(foreground bool) *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Setpgid: true, Foreground: foreground}
}

// load finds no fault, since here a program is not loaded without being run.
func load(Command) error { return nil }

// members finds none, since there is no /proc to list them.
func members(int) []member { return nil }
