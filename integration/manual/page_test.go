//go:build linux && (slow || clients)

package manual_test

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/anylock/anylock/internal/testenv/cmdtest"
	"github.com/anylock/anylock/internal/testenv/locktest"
)

func TestMain(m *testing.M) { os.Exit(cmdtest.Main(m)) }

// reader follows a page as a user would, one block of code after another.
type reader struct {
	*cmdtest.User
	page   string
	blocks [][]string // those that are left, each with its language and its text
	// swaps has pairs of what the page says, such as an address, and what stands for that here.
	swaps []string
}

var block = regexp.MustCompile("(?ms)^```(\\w*)\n(.*?)^```$")

// follow starts in an empty folder, with an SQLite file for ANYLOCK_URL.
func follow(t *testing.T, page string) *reader {
	r := &reader{User: cmdtest.NewUser(t, ""), page: page}
	for _, match := range block.FindAllStringSubmatch(string(read(t, filepath.Join(root, page))), -1) {
		r.blocks = append(r.blocks, match[1:])
	}
	r.Env = []string{"PYTHONPATH=" + checkout(t, "clients/python/src"), "AWS_EC2_METADATA_DISABLED=true"}
	r.write(".variables", "")
	return r
}

func checkout(t *testing.T, path string) string {
	path, err := filepath.Abs(filepath.Join(root, path))
	locktest.Must(t, err)
	return path
}

func (r *reader) swap(said, here string) { r.swaps = append(r.swaps, said, here) }

// next returns the next block, which must be in language.
func (r *reader) next(language string) string {
	r.Helper()
	if len(r.blocks) == 0 || r.blocks[0][0] != language {
		r.Fatalf("%s: want a block of %s, but what is left is %.80q", r.page, language, r.blocks)
	}
	text := r.blocks[0][1]
	r.blocks = r.blocks[1:]
	return strings.NewReplacer(r.swaps...).Replace(text)
}

// skipTo passes over the blocks before the next one in language.
func (r *reader) skipTo(language string) {
	for len(r.blocks) > 0 && r.blocks[0][0] != language {
		r.blocks = r.blocks[1:]
	}
}

// write makes a file, which may be a script.
func (r *reader) write(name, text string) {
	r.Helper()
	file := filepath.Join(r.Dir, name)
	locktest.Must(r.T, os.MkdirAll(filepath.Dir(file), 0o755))
	// A process that another test starts meanwhile would keep the file busy, so a child writes it.
	r.Command("sh", "-c", `printf %s "$1" >"$0" && chmod +x "$0"`, file, text).Go().Exits(0)
}

// build compiles the next block, which is a program in Go, against the checkout.
func (r *reader) build(program string) {
	r.Helper()
	r.write(program+".go", r.next("go"))
	r.Command("go", "build", "-C", checkout(r.T, ""), "-o", filepath.Join(r.Dir, program), filepath.Join(r.Dir, program+".go")).Go().Exits(0)
}

// terminal is a shell that runs some commands. Its Stdout has their stderr too.
type terminal struct {
	*cmdtest.Process
	r        *reader
	keyboard *os.File
}

// shell starts script, with the variables that earlier ones have set.
func (r *reader) shell(script string) *terminal {
	r.Helper()
	p := r.Command("bash", "-c", "exec 2>&1; set -ae; . ./.variables\n"+script)
	stdin, keyboard, err := os.Pipe()
	locktest.Must(r.T, err)
	defer stdin.Close()
	r.Cleanup(func() { _ = keyboard.Close() })
	p.Stdin, p.SysProcAttr = stdin, &syscall.SysProcAttr{Setpgid: true}
	p.Cancel = func() error { return syscall.Kill(-p.Process.Pid, syscall.SIGKILL) }
	return &terminal{p.Go(), r, keyboard}
}

// typed returns the commands of the next block, and the output that it shows.
func (r *reader) typed() (commands, output string) {
	r.Helper()
	if len(r.blocks) == 0 || r.blocks[0][0] != "console" {
		return r.next("sh"), ""
	}
	for line := range strings.Lines(r.next("console")) {
		if command, is := strings.CutPrefix(line, "$ "); is {
			commands += command
		} else {
			output += line
		}
	}
	return commands, output
}

// start types the next block, and returns once that has printed what the page shows.
func (r *reader) start() *terminal {
	r.Helper()
	commands, output := r.typed()
	return r.shell(commands).shows(output)
}

// run types the next block. That must succeed, and print what the page shows.
func (r *reader) run() *terminal {
	r.Helper()
	commands, output := r.typed()
	return r.shell(commands + "export -p >.variables.new && mv .variables.new .variables").ends(0).shows(output)
}

// varying matches what differs from one run to the next: times, IDs, owners, tokens, lengths of time and the widths of columns.
var varying = regexp.MustCompile(`\d{4}[-/]\d\d[-/]\d\d[T ][\d:]+Z?|[0-9a-f]{32}|(laptop|mailer-[\w-]+):\d+|\d{16}|\b\d+(h\d+m\d+)?s\b| +`)

// shows waits until the terminal has the lines of want, in their order.
func (tm *terminal) shows(want string) *terminal {
	tm.r.Helper()
	pattern := "(?m)"
	for line := range strings.Lines(want) {
		fixed := varying.Split(strings.TrimSuffix(line, "\n"), -1)
		for i := range fixed {
			fixed[i] = regexp.QuoteMeta(fixed[i])
		}
		pattern += "^" + strings.Join(fixed, ".+") + "$(?s:.*)"
	}
	shown := regexp.MustCompile(pattern)
	for deadline := time.Now().Add(2 * cmdtest.Generous); !shown.MatchString(tm.Stdout.String()); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			tm.r.Fatalf("%s shows\n%s\nbut the output is\n%s", tm.r.page, want, &tm.Stdout)
		}
	}
	return tm
}

func (tm *terminal) ends(code int) *terminal {
	tm.r.Helper()
	defer func() {
		if tm.r.Failed() {
			tm.r.Logf("it printed: %s", &tm.Stdout)
		}
	}()
	tm.Exits(code)
	return tm
}

// send signals all that runs in the terminal, as its keys do.
func (tm *terminal) send(signal syscall.Signal) {
	locktest.Must(tm.r.T, syscall.Kill(-tm.Process.Process.Pid, signal))
}

func (tm *terminal) pressEnter() {
	_, err := tm.keyboard.WriteString("\n")
	locktest.Must(tm.r.T, err)
}
