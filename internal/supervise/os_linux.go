package supervise

import (
	"syscall"

	"golang.org/x/sys/unix"
)

const clockID = unix.CLOCK_BOOTTIME

// executable is right even after the program's file has been replaced.
func executable() (string, error) { return "/proc/self/exe", nil }

// adoptOrphans makes this process the one to reap its descendants. A container's
// first process may never do so.
func adoptOrphans() { _ = unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0) }

func commandAttr(foreground bool) *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Setpgid: true, Foreground: foreground, Pdeathsig: syscall.SIGKILL}
}
