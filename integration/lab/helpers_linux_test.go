//go:build slow

package lab_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/anylock/anylock/internal/lab/result"
	"github.com/anylock/anylock/internal/testenv/cmdtest"
)

// program is the command, built for these tests.
var program string

func TestMain(m *testing.M) {
	dir, err := os.MkdirTemp("", "anylock-lab-")
	if err != nil {
		panic(err)
	}
	defer os.RemoveAll(dir)
	program = filepath.Join(dir, "anylock-lab")
	if out, err := exec.Command("go", "build", "-o", program, "github.com/anylock/anylock/cmd/anylock-lab").CombinedOutput(); err != nil {
		panic(fmt.Sprintf("build the command: %v\n%s", err, out))
	}
	m.Run()
}

// user runs the lab with a temporary folder of its own, so that leftovers show.
type user struct {
	*cmdtest.User
	temp string
}

func newUser(t *testing.T) user {
	// Not t.TempDir: servers that run as another user could not reach it, and its
	// name is too long for their sockets.
	temp, err := os.MkdirTemp("", "lab")
	must(t, err)
	t.Cleanup(func() { must(t, os.RemoveAll(temp)) })
	must(t, os.Chmod(temp, 0o755))
	u := user{cmdtest.NewUser(t, ""), temp}
	u.Env = []string{"TMPDIR=" + temp}
	return u
}

func (u user) start(args ...string) *cmdtest.Process { return u.Command(program, args...).Go() }

func (u user) run(code int, args ...string) *cmdtest.Process {
	u.Helper()
	return u.start(args...).Exits(code)
}

func (u user) results(file string) (run result.Run) {
	u.Helper()
	must(u.T, json.Unmarshal([]byte(u.Read(file)), &run))
	return run
}

// leftovers lists the files in the user's temporary folder, and the processes that
// are the lab's own or have to do with that folder.
func (u user) leftovers() []string {
	found, _ := filepath.Glob(u.temp + "/*")
	processes, _ := filepath.Glob("/proc/[0-9]*")
	for _, dir := range processes {
		line, _ := os.ReadFile(dir + "/cmdline")
		cwd, _ := os.Readlink(dir + "/cwd")
		if bytes.Contains(line, []byte(u.temp)) || strings.HasPrefix(cwd, u.temp) || cwd == u.Dir {
			found = append(found, dir+" "+string(bytes.ReplaceAll(line, []byte{0}, []byte(" "))))
		}
	}
	return found
}

func (u user) leftNothing() {
	u.Helper()
	if left := u.leftovers(); len(left) > 0 {
		u.Errorf("left behind: %q", left)
	}
}

func cell(t *testing.T, run result.Run, store, fault string) result.Cell {
	t.Helper()
	for _, s := range run.Stores {
		for _, c := range s.Cells {
			if s.Name == store && c.Fault == fault {
				return c
			}
		}
	}
	t.Fatalf("the run has no cell %s/%s", store, fault)
	return result.Cell{}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func has(t *testing.T, out fmt.Stringer, texts ...string) {
	t.Helper()
	for _, text := range texts {
		if !strings.Contains(out.String(), text) {
			t.Errorf("the output lacks %q: %s", text, out)
		}
	}
}
