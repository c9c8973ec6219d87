package main

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/anylock/anylock/internal/testenv/cmdtest"
)

// Each line goes to the real flock too, on a name that is free, one that is held shared
// and one that is held exclusively.
func TestFlockLinesDoWhatFlockDoes(t *testing.T) {
	u := cmdtest.NewUser(t, "")
	for name, mode := range map[string]string{"read": "-s", "written": "-x"} {
		hold(u, mode, name)
		holder := u.Command("flock", "-F", mode, name, "sh", "-c", "echo holding; exec sleep 300").Go()
		u.Sees(&holder.Stdout, "holding")
	}
	for _, line := range []string{
		`free echo -n -w 5 --help -- -c`,
		`-x -w 5 ./free sh -c 'exit 7'`,
		`-- free echo ran`,
		`9 echo ran`,
		`--nb free -c 'echo a | tr a b; exit 3'`,
		`free --command 'echo $0'`,
		`free -c ''`,
		`free -c '--help' 2>/dev/null >&2`,
		`free -c`,
		`free -c true extra`,
		`-eno --close --exclusive free echo ran`,
		`-sn read echo ran`,
		`-sxn read echo ran`,
		`-xsn read echo ran`,
		`--shared -e -nE9 read echo ran`,
		`-snE 0 written echo ran`,
		`-w.01 -E 7 written echo ran`,
		`--timeout=1e-2 --conflict-exit-code 8 written echo ran`,
		`--wait 0 written echo ran`,
		`-n -w 600 written echo ran`,
		`--nonblocking written echo ran`,
		`--sh --nonb --conf=5 written echo ran`,
		`--excl --time 0.01 read echo ran`,
		`--ver free echo ran`,
		`-w soon free echo ran`,
		`-E 256 free echo ran`,
		`free`,
	} {
		outcome := func(program string) string {
			return u.Command("sh", "-c", "export SHELL=/bin/bash; "+program+" "+line+"; echo exit $?").Go().Exits(0).Stdout.String()
		}
		if got, want := outcome("anylock run"), outcome("flock"); got != want {
			t.Errorf("%s gave %q, and with flock %q", line, got, want)
		}
	}
}

func TestFlagsMayFollowTheName(t *testing.T) {
	u := cmdtest.NewUser(t, "")
	hold(u, "busy")
	u.Run(9, "run", "busy", "-n", "-E", "9", "--", "true")
	u.Run(9, "run", "-n", "busy", "-E9", "true")
	u.Run(0, "run", "busy", "--local", "-n", "--", "true")
	u.Run(0, "--local", "run", "-n", "busy", "true")
	u.Run(4, "run", "-c", "exit 4", "a")
	u.Sees(&u.Run(0, "run", "a", "--help").Stdout, "Usage:")
	u.Sees(&u.Run(0, "run", "-V").Stdout, "anylock version ")
	u.Sees(&u.Run(0, "run", "--", "-a", "printenv", "ANYLOCK_NAME").Stdout, "-a\n")
}

func TestWhatNeedsADescriptorIsRefusedWithTheWayHere(t *testing.T) {
	u := cmdtest.NewUser(t, "")
	for _, line := range []string{"9", "-n 200", "-u 9", "--unlock a touch ran", "-F a touch ran", "--no-fork a touch ran"} {
		stderr := &u.Run(64, strings.Fields("run "+line)...).Stderr
		u.Sees(stderr, "anylock acquire NAME")
		u.Sees(stderr, "anylock unlock HANDLE")
	}
	if _, err := os.Stat(filepath.Join(u.Dir, "ran")); err == nil {
		t.Error("a command ran")
	}
}

func TestVerboseLeavesStdoutToTheCommand(t *testing.T) {
	u := cmdtest.NewUser(t, "")
	p := u.Run(0, "run", "--verbose", "a", "echo", "ran")
	u.Sees(&p.Stderr, "got a after ")
	if out := p.Stdout.String(); out != "ran\n" {
		t.Errorf("stdout has %q", out)
	}
}

func TestBareNumbersAreSeconds(t *testing.T) {
	u := cmdtest.NewUser(t, "")
	u.Run(0, "run", "--ttl", "30", "--max-hold", "7200", "--min-hold", "3600.5", "--grace", ".5", "--once-per", "86400", "a", "true")
	u.Sees(&u.Run(64, "run", "--max-hold", "1.5", "--min-hold", "90", "a", "true").Stderr, "1m30s is above the maximum hold 1.5s")
}
