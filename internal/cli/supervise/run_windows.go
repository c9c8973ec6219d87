package supervise

import (
	"errors"
	"os"
	"os/exec"
	"time"
	"unsafe"

	"golang.org/x/sys/windows"

	"github.com/anylock/anylock"
)

// Forwarded are the signals that a caller should catch. The console gives the
// command its own Ctrl-C.
var Forwarded = []os.Signal{os.Interrupt}

// Main does nothing: Windows has no watchdog.
func Main(func(Ended)) {}

// LookPath finds a program. It may return exec.ErrDot with the path.
func LookPath(program string) (string, error) { return exec.LookPath(program) }

// Try finds no fault: on Windows, only starting c does.
func (Command) Try() error { return nil }

// Raise does nothing: the console gives the caller its own Ctrl-C.
func (Interrupt) Raise() {}

// Run runs c under l, in a job object that Windows kills when this process ends.
// Nothing ends c while this process is suspended.
func Run(l anylock.Lease, c Command) (Result, error) {
	job, err := newJob()
	if err != nil {
		return Result{}, err
	}
	defer windows.CloseHandle(job)

	cmd := &exec.Cmd{Path: c.Path, Args: c.Args, Env: c.Env, Stdin: os.Stdin, Stdout: os.Stdout, Stderr: os.Stderr}
	if err := cmd.Start(); err != nil {
		return Result{}, err
	}
	var assignErr error
	err = cmd.Process.WithHandle(func(process uintptr) { assignErr = windows.AssignProcessToJobObject(job, windows.Handle(process)) })
	if err = errors.Join(err, assignErr); err != nil {
		return Result{}, errors.Join(err, cmd.Process.Kill())
	}
	exited := make(chan error, 1)
	go func() { exited <- cmd.Wait() }()

	var result Result
	for limits := (deadlines{lease: l, stopAt: c.StopAt}); ; {
		limits.update()
		if !time.Now().Before(limits.term) {
			result.Expired = true
			_ = windows.TerminateJobObject(job, 1)
		}
		select {
		case <-limits.next():
		case <-exited:
			result.Code = cmd.ProcessState.ExitCode()
			return result, windows.TerminateJobObject(job, 1)
		}
	}
}

func newJob() (windows.Handle, error) {
	job, err := windows.CreateJobObject(nil, nil)
	if err != nil {
		return 0, err
	}
	var limits windows.JOBOBJECT_EXTENDED_LIMIT_INFORMATION
	limits.BasicLimitInformation.LimitFlags = windows.JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE
	_, err = windows.SetInformationJobObject(job, windows.JobObjectExtendedLimitInformation,
		uintptr(unsafe.Pointer(&limits)), uint32(unsafe.Sizeof(limits)))
	return job, err
}
