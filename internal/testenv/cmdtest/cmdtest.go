// Package cmdtest runs the anylock command in tests, as a user would.
package cmdtest

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"
)

// Generous is what a slow machine is allowed for anything that should be quick.
const Generous = 30 * time.Second

// Main builds the command into a folder at the front of PATH, and runs the tests.
func Main(m *testing.M) int {
	dir, err := os.MkdirTemp("", "anylock-command-")
	if err != nil {
		panic(err)
	}
	defer os.RemoveAll(dir)
	if out, err := exec.Command("go", "build", "-o", dir, "github.com/anylock/anylock/cmd/anylock").CombinedOutput(); err != nil {
		fmt.Fprintf(os.Stderr, "build the command: %v\n%s", err, out)
		return 1
	}
	if err := os.Setenv("PATH", dir+string(os.PathListSeparator)+os.Getenv("PATH")); err != nil {
		panic(err)
	}
	return m.Run()
}

// User is a folder and a store to run commands with.
type User struct {
	*testing.T
	Dir, URL string
	Env      []string
}

// NewUser returns a user of the store at url, or of a new SQLite file if that is empty.
func NewUser(t *testing.T, url string) *User {
	dir := t.TempDir()
	if url == "" {
		url = "sqlite://" + filepath.Join(dir, "locks.db")
	}
	return &User{T: t, Dir: dir, URL: url}
}

// Process is a command that has been started.
type Process struct {
	*exec.Cmd
	Stdout, Stderr Output

	user *User
	done chan struct{}
}

// Output is what a process has written so far.
type Output struct {
	mu  sync.Mutex
	buf bytes.Buffer
}

func (o *Output) Write(p []byte) (int, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.buf.Write(p)
}

func (o *Output) String() string {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.buf.String()
}

// Command prepares a program, which is killed when the test ends.
func (u *User) Command(program string, args ...string) *Process {
	p := &Process{Cmd: exec.CommandContext(u.Context(), program, args...), user: u, done: make(chan struct{})}
	p.Dir, p.WaitDelay = u.Dir, Generous
	p.Env = append(append(os.Environ(), "ANYLOCK_URL="+u.URL, "XDG_STATE_HOME="+u.Dir), u.Env...)
	p.Cmd.Stdout, p.Cmd.Stderr = &p.Stdout, &p.Stderr
	return p
}

// Go starts the process.
func (p *Process) Go() *Process {
	p.user.Helper()
	if err := p.Start(); err != nil {
		p.user.Fatal(err)
	}
	go func() {
		defer close(p.done)
		_ = p.Wait() // Exits reads the outcome
	}()
	p.user.Cleanup(func() { <-p.done })
	return p
}

// Start starts anylock.
func (u *User) Start(args ...string) *Process {
	u.Helper()
	return u.Command("anylock", args...).Go()
}

// Run runs anylock and expects an exit code.
func (u *User) Run(code int, args ...string) *Process {
	u.Helper()
	return u.Start(args...).Exits(code)
}

// Exits waits for the process and expects an exit code, or -1 for death by a signal.
func (p *Process) Exits(code int) *Process {
	p.user.Helper()
	select {
	case <-p.done:
	case <-time.After(4 * Generous):
		p.user.Fatalf("%q did not end; its stderr is %q", p.Args, &p.Stderr)
	}
	if got := p.ProcessState.ExitCode(); got != code {
		p.user.Fatalf("%q exited with %d, want %d; its stderr is %q", p.Args, got, code, &p.Stderr)
	}
	return p
}

// Signal sends a signal to the process alone.
func (p *Process) Signal(sig os.Signal) {
	p.user.Helper()
	if err := p.Process.Signal(sig); err != nil {
		p.user.Fatal(err)
	}
}

// Sees waits until out has text.
func (u *User) Sees(out fmt.Stringer, text string) {
	u.Helper()
	for deadline := time.Now().Add(Generous); !strings.Contains(out.String(), text); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			u.Fatalf("the output lacks %q: %q", text, out)
		}
	}
}

// Read returns a file of the user's folder, trimmed.
func (u *User) Read(name string) string {
	u.Helper()
	content, err := os.ReadFile(filepath.Join(u.Dir, name))
	if err != nil {
		u.Fatal(err)
	}
	return strings.TrimSpace(string(content))
}

// Stubborn is a script whose shell, child and grandchild ignore TERM. It prints
// "started" when the file pids has all three.
const Stubborn = `trap '' TERM; echo $$ >pids
sh -c 'echo $$ >>pids; sleep 300 & echo $! >>pids; echo started; wait' & wait`

// AllDead is a script that fails if a process of Stubborn can still run.
const AllDead = `for pid in $(cat pids); do
	if grep -q '^State:.[^ZX]' /proc/$pid/status 2>/dev/null; then echo "$pid is alive" >&2; exit 9; fi
done`
