package main

import (
	"database/sql"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/anylock/anylock/internal/testenv/cmdtest"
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
	answer("PS1='code$? '\n", "code0")
	answer(`anylock run a -- sh -c 'echo $((1+1))ready; while read x; do echo "got $x"; done'`+"\n", "2ready")
	answer("one\n", "got one")
	answer("\x1a", "Stopped")
	answer("fg\ntwo\n", "got two")
	answer("\x03", "code130") // anything typed before the prompt could go to the dying command

	answer(`anylock run -n a -- sh -c 'read x; echo "piped $x"' | cat`+"\nthree\n", "piped three")
	answer(`sh -c 'anylock run -n a -- true; read x; echo "after $x"'`+"\nfour\n", "after four")
	answer(`echo '#!/no/such' >bad; chmod +x bad; sh -c 'anylock run a -- ./bad; read x; echo "after $x"'`+"\nfive\n", "after five")
}

func TestCtrlCStopsTheScriptThatCalls(t *testing.T) {
	u := cmdtest.NewUser(t, "")
	hold(u, "busy1", "--owner", "alice")
	hold(u, "busy2", "--owner", "bob")
	answer := interactiveShell(u)
	running := func(n int) string {
		return fmt.Sprintf(`anylock run -n a -- sh -c "echo ready\$((%d)); exec sleep 300"`, n)
	}
	for i, c := range []struct{ shell, run, ready string }{
		{"bash -c", running(1), "ready1"},
		{"dash -c", running(2), "ready2"},
		{"eval", running(3), "ready3"},
		{"bash -c", "anylock run busy1 -- true", "alice"},
		{"eval", "anylock run busy2 -- true", "bob"},
	} {
		answer(fmt.Sprintf("%s 'for once in 1; do %s; true; done'\n", c.shell, c.run), c.ready)
		answer(fmt.Sprintf("\x03echo case%d ends $?\n", i), fmt.Sprintf("case%d ends 130", i))
		// Some callers kill their child soon after an interrupt, so that must follow the release.
		if claims := u.Run(0, "list").Stdout.String(); strings.Count(claims, "exclusive") != 2 {
			t.Fatalf("after case %d, there are more than the two holders:\n%s", i, claims)
		}
	}
}

func TestCtrlCStopsAScriptThatRunsUnderAnotherLock(t *testing.T) {
	answer := interactiveShell(cmdtest.NewUser(t, ""))
	// With its input redirected, the outer anylock keeps the terminal and passes the key on.
	answer(`anylock run a -- bash -c 'anylock run b -- sh -c "echo \$((1+1))ready; exec sleep 300"; true' </dev/null`+"\n", "2ready")
	answer("\x03echo ends $?\n", "ends 130")
}

func TestCtrlCDuringTheReleaseStopsTheScript(t *testing.T) {
	u := cmdtest.NewUser(t, "")
	answer := interactiveShell(u)
	answer(`bash -c 'anylock run a -- sh -c "echo \$PPID >watchdog; echo \$((1+1))ready; read x"; true'`+"\n", "2ready")

	db, err := sql.Open("sqlite", filepath.Join(u.Dir, "locks.db")+"?_txlock=immediate&_pragma=busy_timeout(30000)")
	if err != nil {
		t.Fatal(err)
	}
	defer db.Close()
	obstacle, err := db.BeginTx(t.Context(), nil)
	if err != nil {
		t.Fatal(err)
	}
	answer("\n", "")
	u.Command("sh", "-c", "while [ -e /proc/$(cat watchdog) ]; do sleep 0.01; done").Go().Exits(0)
	answer("\x03", "^C")
	if err := obstacle.Rollback(); err != nil {
		t.Fatal(err)
	}
	answer("echo ends $?\n", "ends 130")
	u.Run(0, "run", "-n", "a", "--", "true")
}

func TestInterruptSentToAnylockAloneSparesTheScript(t *testing.T) {
	u := cmdtest.NewUser(t, "")
	answer := interactiveShell(u)
	answer(`dash -c 'anylock run -q a -- sh -c "echo \$((1+1))ready; exec sleep 300"; echo "went on after $?"'`+"\n", "2ready")
	owner := u.Run(0, "list", "--json").Stdout.String()
	u.Command("sh", "-c", "kill -INT "+regexp.MustCompile(`"owner":"[^"]*:(\d+)"`).FindStringSubmatch(owner)[1]).Go().Exits(0)
	answer("", "went on after 130")
}
