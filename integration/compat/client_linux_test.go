//go:build slow

package compat

import (
	"encoding/json"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/anylock/anylock"
)

const lastRelease = "39c6bdd7b567cd861d314d000083fb0488e50577"

// generous is what a slow machine is allowed for anything that should be quick.
const generous = time.Minute

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// version is testdata/client, built against one version of the library.
type version struct{ name, program string }

func build(t *testing.T) (old, today version) {
	run := func(dir, program string, args ...string) {
		t.Helper()
		cmd := exec.CommandContext(t.Context(), program, args...)
		cmd.Dir = dir
		if out, err := cmd.CombinedOutput(); err != nil {
			t.Fatalf("%q: %v\n%s", cmd.Args, err, out)
		}
	}
	bin, source := t.TempDir(), t.TempDir()
	old, today = version{"Old", filepath.Join(bin, "old")}, version{"New", filepath.Join(bin, "new")}

	archive := filepath.Join(bin, "source.tar")
	run("../..", "git", "archive", "--output", archive, lastRelease)
	run(source, "tar", "-xf", archive)
	must(t, os.CopyFS(filepath.Join(source, "client"), os.DirFS("testdata/client")))
	run(source, "go", "build", "-buildvcs=false", "-o", old.program, "./client")
	run(".", "go", "build", "-buildvcs=false", "-o", today.program, "./testdata/client")
	return old, today
}

// request and answer are testdata/client's.
type request struct {
	Call, Name, Owner, ID string
	Shared                bool
	Permits               int
	TTL, MinHold          time.Duration
	Tick                  time.Time
}

type answer struct {
	Err     string
	Token   anylock.Token
	Ran     bool
	Entries []anylock.Entry
}

// client is a process that makes calls on one name.
type client struct {
	version
	t        *testing.T
	lockName string
	requests io.Writer
	answers  chan answer
	close    func()
}

func (v version) start(t *testing.T, url, name string) *client {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), v.program, url)
	cmd.Stderr = t.Output()
	in, err := cmd.StdinPipe()
	must(t, err)
	out, err := cmd.StdoutPipe()
	must(t, err)
	must(t, cmd.Start())

	c := &client{version: v, t: t, lockName: name, requests: in, answers: make(chan answer, 1)}
	c.close = sync.OnceFunc(func() {
		_ = in.Close()
		_ = cmd.Wait() // it is killed if the test has ended
	})
	t.Cleanup(c.close)
	go func() {
		defer close(c.answers)
		for decoder := json.NewDecoder(out); ; {
			var a answer
			if decoder.Decode(&a) != nil {
				return
			}
			c.answers <- a
		}
	}()
	return c
}

func (c *client) send(r request) {
	c.t.Helper()
	r.Name, r.Owner = c.lockName, c.name
	must(c.t, json.NewEncoder(c.requests).Encode(r))
}

// receive expects an answer with the error want, which may be nil.
func (c *client) receive(want error) answer {
	c.t.Helper()
	select {
	case a, ok := <-c.answers:
		if !ok {
			c.t.Fatalf("%s has exited", c.name)
		}
		if want == nil && a.Err != "" || want != nil && !strings.Contains(a.Err, want.Error()) {
			c.t.Fatalf("%s got the error %q, want %v", c.name, a.Err, want)
		}
		return a
	case <-time.After(generous):
		c.t.Fatalf("%s gave no answer", c.name)
		return answer{}
	}
}

func (c *client) does(r request) answer {
	c.t.Helper()
	c.send(r)
	return c.receive(nil)
}

func (c *client) fails(r request, want error) {
	c.t.Helper()
	c.send(r)
	c.receive(want)
}

// lists waits until the name has n claims, and returns them.
func (c *client) lists(n int) []anylock.Entry {
	c.t.Helper()
	for deadline := time.Now().Add(generous); ; time.Sleep(10 * time.Millisecond) {
		entries := c.does(request{Call: "List"}).Entries
		if len(entries) == n {
			return entries
		}
		if time.Now().After(deadline) {
			c.t.Fatalf("%s lists %+v, want %d claims", c.name, entries, n)
		}
	}
}
