package scene

import (
	"os"
	"os/exec"
	"syscall"
)

// detach keeps Ctrl-C from the worker, and has it die with the lab even while paused.
func detach(cmd *exec.Cmd) {
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true, Pdeathsig: syscall.SIGKILL}
}

func pause(p *os.Process) error   { return p.Signal(syscall.SIGSTOP) }
func unpause(p *os.Process) error { return p.Signal(syscall.SIGCONT) }
