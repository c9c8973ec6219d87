//go:build clients && linux

package clients

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/anylock/anylock"
	_ "github.com/anylock/anylock/all"
	"github.com/anylock/anylock/internal/testenv/cmdtest"
	"github.com/anylock/anylock/internal/testenv/locktest"
)

// installed is where scripts/build-clients has put the packages.
var installed = os.Getenv("ANYLOCK_CLIENTS")

// languages has the command of each puppet.
var languages = map[string][]string{
	"Python":  {installed + "/python/bin/python", installed + "/puppets/threads.py"},
	"asyncio": {installed + "/python/bin/python", installed + "/puppets/tasks.py"},
	"Node":    {"node", installed + "/puppets/puppet.js"},
	"Java":    {"java", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-cp", installed + "/anylock.jar:" + installed + "/puppets", "Puppet"},
}

// TestMain compiles the puppets outside the checkout, against what is installed there.
func TestMain(m *testing.M) {
	const compile = `rm -rf "$0/puppets" && cp -R testdata "$0/puppets" && cd "$0/puppets" && javac -cp ../anylock.jar Puppet.java &&
		"$1/.bin/tsc" --strict --skipLibCheck --target es2022 --module nodenext --typeRoots "$1/@types" --types node puppet.ts`
	tools, _ := filepath.Abs("../../clients/node/node_modules")
	if installed == "" {
		panic("ANYLOCK_CLIENTS is not set; run: make test-clients")
	}
	if out, err := exec.Command("sh", "-c", compile, installed, tools).CombinedOutput(); err != nil {
		panic(fmt.Sprintf("compile the puppets: %v\n%s", err, out))
	}
	_ = os.Setenv("PATH", installed+"/bin:"+os.Getenv("PATH"))
	m.Run()
}

type puppet struct {
	*cmdtest.Process
	t     *testing.T
	stdin io.Writer

	mu    sync.Mutex
	calls []*call
}

// launch starts a puppet, and returns its first line.
func launch(u *cmdtest.User, language string, args ...string) (*puppet, string) {
	command := languages[language]
	p := &puppet{Process: u.Command(command[0], append(command[1:], args...)...), t: u.T}
	stdout, toUs, err := os.Pipe()
	locktest.Must(u.T, err)
	p.Cmd.Stdout = toUs
	p.stdin, err = p.StdinPipe()
	locktest.Must(u.T, err)
	p.Go()
	locktest.Must(u.T, toUs.Close())

	lines := bufio.NewScanner(stdout)
	lines.Scan()
	first := lines.Text()
	go func() {
		defer stdout.Close()
		for lines.Scan() {
			id, text, _ := strings.Cut(lines.Text(), " ")
			n, _ := strconv.Atoi(id)
			p.mu.Lock()
			c := p.calls[n]
			p.mu.Unlock()
			c.said <- text
		}
	}()
	return p, first
}

func ready(u *cmdtest.User, language string, args ...string) *puppet {
	u.Helper()
	p, first := launch(u, language, args...)
	if first != "ready" {
		u.Fatalf("the puppet says %q; its stderr is %s", first, &p.Stderr)
	}
	return p
}

type call struct {
	p    *puppet
	id   int
	said chan string
}

// start begins a call. A duration among its words is sent as milliseconds.
func (p *puppet) start(words ...any) *call {
	p.mu.Lock()
	c := &call{p, len(p.calls), make(chan string, 16)}
	p.calls = append(p.calls, c)
	p.mu.Unlock()
	for i, word := range words {
		if d, ok := word.(time.Duration); ok {
			words[i] = d.Milliseconds()
		}
	}
	return c.tell(words...)
}

// lock asks for the name alone, and waits for ever.
func (p *puppet) lock(ttl time.Duration) *call { return p.start("lock", name, ttl, -1, 1) }

func (c *call) tell(words ...any) *call {
	_, err := fmt.Fprintln(c.p.stdin, append([]any{c.id}, words...)...)
	locktest.Must(c.p.t, err)
	return c
}

// says expects the call's next line to start with want, and returns the rest.
func (c *call) says(want string) string {
	c.p.t.Helper()
	select {
	case got := <-c.said:
		rest, ok := strings.CutPrefix(got, want)
		if !ok {
			c.p.t.Fatalf("the call says %q, want %q; the puppet's stderr is %s", got, want, &c.p.Stderr)
		}
		return rest
	case <-time.After(locktest.Generous):
		c.p.t.Fatalf("the call has not said %q; the puppet's stderr is %s", want, &c.p.Stderr)
		return ""
	}
}

func (c *call) granted() (token anylock.Token) {
	c.p.t.Helper()
	locktest.Must(c.p.t, token.UnmarshalText([]byte(c.says("granted "))))
	return token
}

func (c *call) finish() {
	c.p.t.Helper()
	c.tell("finish").says("done")
}

func (c *call) silent() {
	c.p.t.Helper()
	if len(c.said) > 0 {
		c.p.t.Fatalf("a call that should be silent says %q", <-c.said)
	}
}

// toldFirst expects a lease whose name has passed on to have ended, and its holder to hear of that.
func (c *call) toldFirst() {
	c.p.t.Helper()
	c.tell("valid")
	if said := c.says("") + ", " + c.says(""); said != "lost, valid false" && said != "valid false, lost" {
		c.p.t.Fatalf("after another's grant, the holder says %q", said)
	}
	c.tell("finish").says("error lost")
}
