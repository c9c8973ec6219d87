//go:build unix

package supervise

import (
	"os"
	"os/signal"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// terminal lends the controlling terminal to the command's group, as a shell
// does for a job. Without a terminal, its methods do nothing.
type terminal struct{ fd int }

func openTerminal() terminal {
	fd, _ := unix.Open("/dev/tty", unix.O_RDWR|unix.O_CLOEXEC, 0) // -1 without one
	return terminal{fd}
}

func (t terminal) close() { _ = unix.Close(t.fd) }

func (t terminal) belongsTo(group int) bool {
	foreground, err := unix.IoctlGetInt(t.fd, unix.TIOCGPGRP)
	return err == nil && foreground == group
}

func (t terminal) give(group int) {
	signal.Ignore(unix.SIGTTOU) // or this would stop a process in the background
	_ = unix.IoctlSetPointerInt(t.fd, unix.TIOCSPGRP, group)
}

// wanted reports whether the command should have the terminal from its start. In
// a pipeline it gets it only when it asks, since a pager may need it more.
func (t terminal) wanted() bool {
	out, err := os.Stdout.Stat()
	return err == nil && out.Mode()&os.ModeNamedPipe == 0 && terminal{0}.belongsTo(syscall.Getpgrp())
}

func (t terminal) takeBack(group int) {
	if t.belongsTo(group) {
		t.give(syscall.Getpgrp())
	}
}

// stopped handles a command that job control has stopped. If it only wants the
// terminal and this job has it, it gets it. Otherwise this job stops too, so that
// the shell sees it, and both go on together.
func (t terminal) stopped(group int, by syscall.Signal) {
	if t.fd < 0 || by == unix.SIGSTOP {
		return
	}
	own := syscall.Getpgrp()
	if by == unix.SIGTSTP || !t.belongsTo(own) {
		t.takeBack(group)
		_ = unix.Kill(0, unix.SIGTSTP)
		time.Sleep(20 * time.Millisecond) // another thread may be the one to take the signal
	}
	if t.belongsTo(own) {
		t.give(group)
	}
	_ = unix.Kill(-group, unix.SIGCONT)
}

// Raise ends this process by INT, and with it a script that missed the key, if a shell
// runs it on a terminal. The shell would take an exit code for a sign that Ctrl-C
// was dealt with, and go on.
func (i Interrupt) Raise() {
	tty := openTerminal()
	defer tty.close()
	target := os.Getpid()
	if session, _ := unix.Getsid(0); i == 0 || session == target || tty.fd < 0 {
		return
	}
	if i == missed && tty.belongsTo(syscall.Getpgrp()) {
		target = 0 // the whole group
	}
	signal.Reset(unix.SIGINT)
	_ = unix.Kill(target, unix.SIGINT)
	time.Sleep(time.Second) // another thread may be the one to take the signal
}
