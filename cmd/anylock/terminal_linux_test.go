package main

import (
	"fmt"
	"io"
	"os"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/anylock/anylock/internal/cmdtest"
)

// interactiveShell starts bash on a terminal of its own. answer types keys and
// waits for text on the screen.
func interactiveShell(u *cmdtest.User) (answer func(keys, text string)) {
	must := func(err error) {
		if err != nil {
			u.Fatal(err)
		}
	}
	keyboard, err := os.OpenFile("/dev/ptmx", os.O_RDWR|unix.O_NOCTTY, 0)
	must(err)
	u.Cleanup(func() { _ = keyboard.Close() })
	must(unix.IoctlSetPointerInt(int(keyboard.Fd()), unix.TIOCSPTLCK, 0))
	n, err := unix.IoctlGetUint32(int(keyboard.Fd()), unix.TIOCGPTN)
	must(err)
	tty, err := os.OpenFile(fmt.Sprint("/dev/pts/", n), os.O_RDWR|unix.O_NOCTTY, 0)
	must(err)
	defer tty.Close()

	// The tests may have been started with these signals ignored.
	shell := u.Command("env", "--default-signal", "bash", "--norc", "--noediting", "-i")
	shell.Stdin, shell.Cmd.Stdout, shell.Cmd.Stderr = tty, tty, tty
	shell.Env = append(shell.Env, "HISTFILE=")
	shell.SysProcAttr = &syscall.SysProcAttr{Setsid: true, Setctty: true}
	shell.Go()
	go func() { _, _ = io.Copy(&shell.Stdout, keyboard) }()

	return func(keys, text string) {
		u.Helper()
		_, err := keyboard.WriteString(keys)
		must(err)
		u.Sees(&shell.Stdout, text)
	}
}

// The screen echoes what is typed, so each awaited text is one that only the
// shell's arithmetic or the command can produce.
func TestChildGetsTheTerminal(t *testing.T) {
	answer := interactiveShell(cmdtest.NewUser(t, ""))
	answer(`anylock run a -- sh -c 'echo $((1+1))ready; while read x; do echo "got $x"; done'`+"\n", "2ready")
	answer("one\n", "got one")
	answer("\x1a", "Stopped")
	answer("fg\ntwo\n", "got two")
	answer("\x03", "^C")
	answer("echo code$?\n", "code130")

	answer(`anylock run -n a -- sh -c 'read x; echo "piped $x"' | cat`+"\nthree\n", "piped three")
	answer(`sh -c 'anylock run -n a -- true; read x; echo "after $x"'`+"\nfour\n", "after four")
}
