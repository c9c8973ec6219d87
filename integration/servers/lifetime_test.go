package servers_test

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/anylock/anylock/internal/testenv"
	"github.com/anylock/anylock/internal/testenv/servers"
)

// commandOf is empty for a process that has ended.
func commandOf(proc string) string {
	command, _ := os.ReadFile(proc + "/cmdline")
	return strings.TrimRight(string(command), "\x00")
}

// processesOf lists the processes that were given a path in the folder, and their
// children. Their working folders would tell too, but root in a container may not
// read those of another user.
func processesOf(dir string) []string {
	procs, _ := filepath.Glob("/proc/[0-9]*")
	return slices.DeleteFunc(procs, func(proc string) bool {
		status, _ := os.ReadFile(proc + "/status")
		_, rest, _ := strings.Cut(string(status), "\nPPid:\t")
		parent, _, _ := strings.Cut(rest, "\n")
		return !strings.Contains(commandOf(proc)+commandOf("/proc/"+parent), dir+"/")
	})
}

// A frozen PostgreSQL is the hard case: its children are in sessions of their own, and
// cannot notice that their parent is gone.
func TestServersDieWithTheTest(t *testing.T) {
	const role = "ANYLOCK_TEST_VICTIM"
	if os.Getenv(role) != "" {
		d := testenv.Start(t, servers.Postgres, servers.Options{TLS: true})
		must(t, d.Freeze())
		fmt.Println(filepath.Dir(d.CAFile))
		_, _ = io.Copy(io.Discard, os.Stdin) // until killed
		return
	}
	t.Parallel()

	victim := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$")
	victim.Env = append(os.Environ(), role+"=1")
	_, err := victim.StdinPipe()
	must(t, err)
	output, err := victim.StdoutPipe()
	must(t, err)
	must(t, victim.Start())
	lines := bufio.NewScanner(output)
	var said []string
	for lines.Scan() && !filepath.IsAbs(lines.Text()) {
		said = append(said, lines.Text())
	}
	dir := lines.Text()
	if dir == "" {
		t.Fatalf("the victim started no server:\n%s", strings.Join(said, "\n"))
	}
	running := processesOf(dir)
	if len(running) < 2 {
		t.Fatalf("want a server and its children, found %v", running)
	}

	must(t, victim.Process.Kill())
	_ = victim.Wait()
	eventually(t, func() error {
		for _, proc := range running {
			if command := commandOf(proc); command != "" {
				return fmt.Errorf("still running: %s %q", proc, command)
			}
		}
		if _, err := os.Stat(dir); !errors.Is(err, fs.ErrNotExist) {
			return fmt.Errorf("%s is still there", dir)
		}
		return nil
	})
}

func TestMissingServerNamesItsPackage(t *testing.T) {
	t.Setenv("PATH", t.TempDir())
	_, err := servers.Redis(t.Context(), servers.Options{})
	if want := "apt-get install redis-server"; err == nil || !strings.Contains(err.Error(), want) {
		t.Errorf("got %v, want an error with %q", err, want)
	}
}

func TestFailedStartShowsTheLog(t *testing.T) {
	t.Parallel()
	_, err := servers.Redis(within(t, patience), servers.Options{Args: []string{"--no-such-setting", "1"}})
	if err == nil || !strings.Contains(err.Error(), "no-such-setting") || !strings.Contains(err.Error(), "exit status 1") {
		t.Errorf("got %v, want the exit status and the server's complaint", err)
	}
}
