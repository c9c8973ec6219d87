package supervise

import (
	"errors"
	"os"
	"runtime"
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

// load has the kernel load c, and kills it before its first instruction: a traced
// process stops as its exec returns. Where tracing is forbidden, it finds no fault.
func load(c Command) error {
	runtime.LockOSThread() // the tracer is the thread that forked
	defer runtime.UnlockOSThread()
	attr := &syscall.ProcAttr{Env: os.Environ(), Sys: &syscall.SysProcAttr{Ptrace: true, Setpgid: true, Pdeathsig: syscall.SIGKILL}}
	pid, err := syscall.ForkExec(c.Path, c.Args, attr)
	if errors.Is(err, os.ErrPermission) || errors.Is(err, errors.ErrUnsupported) {
		return nil
	}
	if err != nil {
		return err
	}
	_ = unix.Kill(pid, unix.SIGKILL)
	for {
		var status unix.WaitStatus
		_, err := unix.Wait4(pid, &status, 0, nil)
		if !errors.Is(err, unix.EINTR) && !status.Stopped() {
			return nil
		}
	}
}
