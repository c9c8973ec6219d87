package main

import (
	"os"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/anylock/anylock/internal/testenv/cmdtest"
)

// survivors returns how many processes in the file pids are alive, and kills them.
func survivors(u *cmdtest.User) (alive int) {
	for pid := range strings.FieldsSeq(u.Read("pids")) {
		stat, err := os.ReadFile("/proc/" + pid + "/stat")
		if err != nil || strings.Contains(string(stat), ") Z ") {
			continue
		}
		alive++
		id, _ := strconv.Atoi(pid)
		_ = syscall.Kill(id, syscall.SIGKILL)
	}
	return alive
}

func TestDaemonSurvives(t *testing.T) {
	t.Parallel()
	u := cmdtest.NewUser(t, "")
	for range 20 {
		p := u.Run(0, "run", "a", "--", "sh", "-c", "setsid sleep 60 >/dev/null 2>&1 & echo $! >>pids")
		if said := p.Stderr.String(); said != "" {
			t.Errorf("it said %q", said)
		}
	}
	if alive := survivors(u); alive != 20 {
		t.Errorf("%d of 20 daemons are alive", alive)
	}
}

func TestCloseSparesWhatTheCommandLeaves(t *testing.T) {
	t.Parallel()
	u := cmdtest.NewUser(t, "")
	const leave = "sleep 60 >/dev/null 2>&1 & echo $! >pids; "
	u.Run(0, "run", "-o", "a", "-c", leave)
	if survivors(u) != 1 {
		t.Error("the background process was ended")
	}
	u.Run(137, "run", "-no", "a", "-c", leave+"kill -9 $$")
	if survivors(u) != 0 {
		t.Error("a command that was killed left a process")
	}
}

func TestWhatIsEndedIsNamed(t *testing.T) {
	t.Parallel()
	u := cmdtest.NewUser(t, "")
	// Each child runs sleep, under a name that must not reach a terminal, before its shell exits.
	const leave = `cp /bin/sleep "$0"; "./$0" 300 & echo $! >pids; until [ "$(cat /proc/$!/comm)" = "$0" ]; do :; done`
	polite := u.Run(0, "run", "-q", "a", "--", "sh", "-c", leave, "a) \x1b[2J")
	u.Sees(&polite.Stderr, `with TERM: "a) \x1b[2J" (pid `+u.Read("pids")+")")
	stubborn := u.Run(0, "run", "--ttl", "3s", "a", "--", "sh", "-c", "trap '' TERM; "+leave, "stubborn")
	u.Sees(&stubborn.Stderr, "KILL: stubborn (pid "+u.Read("pids")+")")

	orphaned := u.Start("run", "--ttl", "3s", "a", "--", "sh", "-c", cmdtest.Stubborn)
	u.Sees(&orphaned.Stdout, "started")
	orphaned.Signal(os.Kill)
	for pid := range strings.FieldsSeq(u.Read("pids")) {
		u.Sees(&orphaned.Stderr, "(pid "+pid+")")
	}
}

// countsTerms notes each TERM in the file terms, and goes on.
const countsTerms = `trap 'echo TERM >>terms' TERM; echo started; while :; do sleep 300 & wait; done`

func TestOneTermArrivesOnce(t *testing.T) {
	t.Parallel()
	// The outer shell dies of the TERM, but only once the inner one has counted it.
	const script = `trap 'until [ -s terms ]; do :; done; exit 5' TERM; sh -c "$0" & wait`
	for _, caller := range []string{"env", "timeout 300"} { // timeout signals its child and then its group
		u := cmdtest.NewUser(t, "")
		p := u.Command("sh", "-c", "exec "+caller+` anylock run --ttl 6s a -- sh -c "$0" "$1"`, script, countsTerms).Go()
		u.Sees(&p.Stdout, "started")
		p.Signal(syscall.SIGTERM)
		p.Exits(5)
		if terms := u.Read("terms"); terms != "TERM" {
			t.Errorf("under %s the command got %q", caller, terms)
		}
	}
}

// tidies needs a second after TERM, and never exits by itself.
const tidies = `trap 'sleep 1; echo tidied' TERM; echo $$ >pids; echo started; while :; do sleep 300 & wait; done`

func TestGraceIsGivenAndEndsBeforeTheNamePassesOn(t *testing.T) {
	t.Parallel()
	for cause, c := range map[string]struct {
		flags string
		sig   os.Signal
		code  int
		says  string
	}{
		"max hold":        {"--max-hold 6", nil, 75, "--max-hold of 6s"},
		"TERM passed on":  {"", syscall.SIGTERM, 137, "KILL: "},
		"anylock killed":  {"", syscall.SIGKILL, -1, "KILL: "},
		"anylock stopped": {"", syscall.SIGSTOP, 75, "KILL: "},
	} {
		t.Run(cause, func(t *testing.T) {
			t.Parallel()
			u := cmdtest.NewUser(t, "")
			holder := u.Start(append(strings.Fields("run --ttl 9 --grace 3 "+c.flags), "a", "sh", "-c", tidies)...)
			u.Sees(&holder.Stdout, "started")
			if c.sig != nil {
				holder.Signal(c.sig) // long before the first renewal, so not in a write to the file
			}
			u.Run(0, "run", "a", "sh", "-c", cmdtest.AllDead)
			if c.sig == syscall.SIGSTOP {
				holder.Signal(syscall.SIGCONT)
			}
			u.Sees(&holder.Exits(c.code).Stdout, "tidied")
			u.Sees(&holder.Stderr, c.says)
		})
	}
}

func TestLongestGraceSparesAHealthyCommand(t *testing.T) {
	t.Parallel()
	cmdtest.NewUser(t, "").Run(0, "run", "--ttl", "6", "--grace", "2", "a", "sleep", "6")
}

func TestGraceRaisesTheDefaultTTL(t *testing.T) {
	t.Parallel()
	u := cmdtest.NewUser(t, "")
	table := u.Run(0, "run", "--grace", "1h", "a", "anylock", "list").Stdout.String()
	if !regexp.MustCompile(` (3h0m0s|2h59m\d+s) `).MatchString(table) {
		t.Errorf("list printed\n%s", table)
	}
}

func TestRemovedClaimCutsTheGraceShort(t *testing.T) {
	t.Parallel()
	u := cmdtest.NewUser(t, "")
	holder := u.Start("run", "--ttl", "6", "--grace", "2", "a", "sh", "-c", "echo $ANYLOCK_TOKEN >token; "+tidies)
	u.Sees(&holder.Stdout, "started")
	u.Run(0, "release", "a", "--force", "--token", u.Read("token"))
	if out := holder.Exits(75).Stdout.String(); strings.Contains(out, "tidied") {
		t.Error("the command went on for a second without the name")
	}
}

func TestStderrThatIsGoneLeavesNoClaim(t *testing.T) {
	t.Parallel()
	u := cmdtest.NewUser(t, "")
	reader, broken, err := os.Pipe()
	if err != nil {
		t.Fatal(err)
	}
	defer broken.Close()
	reader.Close()
	hold(u, "busy")
	for line, code := range map[string]int{
		"-w 1 busy -- true":            1,
		"-w 1 busy -- true 2>&-":       1,
		"--verbose a -c 'sleep 300 &'": 0,
		"a -- sh -c 'echo >&2'":        128 + int(syscall.SIGPIPE),
	} {
		p := u.Command("sh", "-c", "exec anylock run "+line)
		p.Cmd.Stderr = broken
		p.Go().Exits(code)
		if claims := u.Run(0, "list").Stdout.String(); strings.Count(claims, "exclusive") != 1 {
			t.Fatalf("after %s, the claims are\n%s", line, claims)
		}
	}
}

func TestPathIsReadAsInAShell(t *testing.T) {
	t.Parallel()
	u := cmdtest.NewUser(t, "")
	run := func(code int, env, line string) {
		t.Helper()
		u.Command("sh", "-c", "env "+env+` "$(command -v anylock)" run `+line).Go().Exits(code)
	}
	u.Command("sh", "-c", "echo 'exit 6' >script; chmod +x script").Go().Exits(0)
	run(1, "-u PATH", "a -- printenv PATH")
	run(5, "-u PATH -u SHELL", "a -c 'exit 5'")
	run(127, "-u PATH", "a -- script-that-is-nowhere")
	run(6, "PATH=", "a -- script")
	run(127, "PATH=", "a -- printenv")
}

func TestNestedRunThatWouldWaitForItselfIsAnError(t *testing.T) {
	t.Parallel()
	u := cmdtest.NewUser(t, "")
	for _, line := range []string{
		"a -- anylock run -w 20 a -- true",
		"a -- anylock run b -- anylock run -q -w 20 a -- true",
		"-s a -- anylock run -w 20 a -- true",
		"a -- anylock run -w 20 --url " + u.URL + "?ttl=1m a -- true",
	} {
		u.Sees(&u.Run(64, strings.Fields("run "+line)...).Stderr, "a is held by the anylock run that started this one")
	}
	u.Run(1, "run", "a", "anylock", "run", "-n", "a", "true")
	u.Run(0, "run", "-s", "a", "anylock", "run", "-s", "a", "true")
	u.Run(0, "run", "a", "anylock", "run", "--local", "a", "true")

	// These wait for another holder: in another namespace, and after the outer run has ended.
	other := u.URL + "?namespace=other"
	hold(u, "--url", other, "a")
	u.Run(9, "run", "a", "anylock", "run", "--url", other, "-w", "0.5", "-E", "9", "a", "true")
	u.Env = []string{"ANYLOCK_HELD=" + strings.TrimSpace(u.Run(0, "run", "a", "printenv", "ANYLOCK_HELD").Stdout.String())}
	hold(u, "a")
	u.Run(9, "run", "-w", "0.5", "-E", "9", "a", "true")
}
